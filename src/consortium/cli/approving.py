"""What an approver is shown and asked."""

import json
import signal
import sys

import click
import msgspec

from consortium.cli.tables import field_lines
from consortium.client import Task, TaskState
from consortium.errors import ConflictError, ConsortiumError
from consortium.protocol.records import Approval
from consortium.support.display import format_size

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
revision_option = click.option(
    "--revision",
    type=click.IntRange(min=1),
    metavar="N",
    help="The revision that you have read. Needed for a changed message, unless you are asked.",
)


def pending_approval(task: Task) -> Approval:
    if task.approval is None or task.state is not TaskState.AWAITING_APPROVAL:
        raise ConflictError(f"Task {task.id} is not awaiting approval: it is {task.state}.")
    return task.approval


def approval_lines(approval: Approval, **first: str) -> list[str]:
    """`first` are fields that go above, in the same columns."""
    message = approval.message
    fields: dict[str, object] = {
        **first,
        "rule": approval.rule,
        "revision": f"{approval.revision}{', changed by the capability' * (approval.revision > 1)}",
        "approved by": approval.approved_by,
        "interactive": "yes: the submitter can send input that you will not see"
        if approval.interactive
        else "no",
        "handler": message.command,
    }
    # As ASCII JSON, so that no quoting, blank or look-alike letter can pass for something else.
    for kind, values in (("argument", message.arguments), ("data", message.data)):
        for name, value in values.items():
            fields[f"{kind} {name}"] = json.dumps(msgspec.to_builtins(value))
    if message.payload_size:
        digest = f", SHA-256 {message.payload_sha256}" if message.payload_sha256 else ""
        fields["payload"] = format_size(message.payload_size) + digest
    return field_lines(fields)


def show_request(task: Task, approval: Approval) -> None:
    """On stderr, with the question, so that it is seen wherever stdout goes."""
    asked = {"submitter": task.submitted_by, "host": task.agent, "capability": task.capability}
    click.echo("\n".join(approval_lines(approval, **asked)), err=True)


def confirm(question: str, yes: bool) -> bool:
    """Returns whether the user was asked. Raises if they said no."""
    if yes or not (sys.stdin and sys.stdin.isatty()):
        return False
    # asyncio's own handler would leave the prompt waiting after a Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if not click.confirm(question, err=True):
            raise ConsortiumError("Nothing was decided.")
    finally:
        signal.signal(signal.SIGINT, handler)
    return True


def agree_to(shown: int, revision: int | None, yes: bool) -> None:
    """Returns only if the user means the very revision that they have just been shown."""
    if revision not in (None, shown):
        raise ConflictError(f"The message is at revision {shown}, not {revision}. Read it again.")
    if not confirm("Approve this?", yes) and revision is None and shown > 1:
        raise ConflictError(
            f"The message has changed since it was submitted. To approve it as shown, "
            f"add --revision {shown}."
        )
