"""`consortium jobs`."""

import asyncio
import os
from contextlib import aclosing, suppress
from functools import partial

import click

from consortium.cli import approving
from consortium.cli.connect import connected
from consortium.cli.folding import Folds
from consortium.cli.job_watch import JobWatch, count_line
from consortium.cli.options import detach_option, profile_option
from consortium.cli.paging import before_option, limit_option, up_to
from consortium.cli.results import data_lines
from consortium.cli.secret_words import secret_words
from consortium.cli.status_line import CLEAR, status_text
from consortium.cli.tables import field_lines, local_time, print_list, section_lines, shortened
from consortium.cli.transcript import report
from consortium.cli.verbs import print_cancelled, print_decision, state_option, waiting_for
from consortium.cli.watch import Watch
from consortium.client import AsyncClient, Job, JobState, JobSummary, TaskState
from consortium.errors import ConflictError, PermissionDeniedError
from consortium.protocol.jobs import PendingApproval
from consortium.support.command_line import DURATION, json_option, print_json, say
from consortium.support.durations import format_duration

_LISTED_TARGET = 30

id_argument = click.argument("job_id", metavar="ID")


@click.group("jobs")
@profile_option
def command() -> None:
    """List, show, wait for, cancel, retry, approve and deny jobs."""


@command.command("list")
@click.option("--capability", metavar="NAME", help="Only this capability's.")
@click.option("--user", metavar="NAME", help="Only those that this user submitted.")
@state_option(JobState)
@limit_option(100)
@before_option("job")
@json_option
@connected
async def list_jobs(
    client: AsyncClient,
    capability: str | None,
    user: str | None,
    state: JobState | None,
    limit: int,
    before: str | None,
    as_json: bool,
) -> None:
    """List jobs, newest first."""
    fetch = partial(
        client.list_jobs,
        capability=capability,
        submitted_by=user,
        state=state,
        before=before,
    )
    jobs = await up_to(limit, fetch, "id", "--before")
    headers = ("ID", "CREATED", "USER", "CAPABILITY", "TARGET", "STATE", "SUCCEEDED")
    print_list(jobs, as_json, headers, _row, if_empty="No jobs.")


@command.command()
@id_argument
@json_option
@connected
async def show(client: AsyncClient, job_id: str, as_json: bool) -> None:
    """Show a job as it stands, with identical results folded together."""
    job, folds = await client.get_job(job_id), Folds()
    if not as_json:
        with suppress(PermissionDeniedError):  # An approver sees no results.
            async with aclosing(client.watch_job(job.id, every=0)) as updates:
                async for update in updates:
                    if not update.ended:
                        break
                    for task in update.ended:
                        folds.add(task)
    _print_job(job, folds, as_json)


@command.command()
@id_argument
@click.option("--timeout", type=DURATION, help="When to give up. The job goes on.")
@json_option
@connected
async def wait(client: AsyncClient, job_id: str, timeout: float | None, as_json: bool) -> int:
    """Wait for a job's end and show it. Exits 0 only if every task succeeded."""
    watch = JobWatch(client, await client.get_job(job_id))
    if os.isatty(2):
        watch.on_counts = lambda line: click.echo(status_text(line), nl=False, err=True)
    try:
        with waiting_for(f"Job {job_id}", timeout):
            async with asyncio.timeout(timeout):
                await watch.to_end(None, output=False)
    finally:
        if watch.on_counts:
            click.echo(CLEAR, nl=False, err=True)
    _print_job(job := await client.get_job(job_id), watch.folds, as_json)
    return int(job.state is not JobState.SUCCEEDED)


@command.command()
@id_argument
@json_option
@connected
async def cancel(client: AsyncClient, job_id: str, as_json: bool) -> None:
    """Cancel a job, and wait until it has stopped. Exits 1 if it ended in another way."""
    await client.cancel_job(job_id)
    job = await client.wait_job(job_id)
    print_cancelled(job, f"Cancelled. {count_line(job)}", as_json)


@command.command()
@id_argument
@click.argument("words", nargs=-1, metavar="[SECRET=VALUE]...")
@click.option("--failed", is_flag=True, help="On the hosts that did not succeed. The default.")
@click.option("--all", "everywhere", is_flag=True, help="On all its hosts.")
@detach_option
@secret_words
@json_option
@connected
async def retry(
    client: AsyncClient,
    job_id: str,
    words: tuple[str, ...],
    failed: bool,
    everywhere: bool,
    detach: bool,
    as_json: bool,
) -> int:
    """Run an ended job again as a new one. Its secrets must be given again."""
    if failed and everywhere:
        raise click.UsageError("Give --failed or --all, not both.")
    async with Watch(client) as watch:
        watch.add_job(await client.retry_job(job_id, failed=not everywhere, words=words))
        return await report(watch, detach, as_json)


@command.command()
@id_argument
@click.option(
    "--message",
    "message_id",
    metavar="ID",
    help="The message that you have read. Needed for a changed one, unless you are asked.",
)
@approving.yes_option
@json_option
@connected
async def approve(
    client: AsyncClient, job_id: str, message_id: str | None, yes: bool, as_json: bool
) -> None:
    """Show what another user's job will send and to which hosts, and let exactly that go ahead."""
    job = await client.get_job(job_id)
    pending = _show_request(job, message_id)
    asked = approving.confirm(f"Approve this on {len(pending.agents):,} host(s)?", yes)
    if pending.approval.revision > 1 and not (asked or message_id):
        raise ConflictError(
            "The message has changed since it was submitted. To approve it as shown, "
            f"add --message {pending.id}."
        )
    job = await client.approve_job(job.id, pending.id)
    _print_decision(f"Approved {job.capability} on {len(pending.agents):,} host(s).", job, as_json)


@command.command()
@id_argument
@click.option("--reason", default="", help="For the submitter and the audit log.")
@approving.yes_option
@json_option
@connected
async def deny(client: AsyncClient, job_id: str, reason: str, yes: bool, as_json: bool) -> None:
    """Stop a job that awaits approval. No more of its hosts start."""
    _show_request(await client.get_job(job_id), None)
    approving.confirm("Deny this job?", yes)
    job = await client.deny_job(job_id, reason)
    _print_decision(f"Denied {job.capability}.", job, as_json)


def _show_request(job: Job, message_id: str | None) -> PendingApproval:
    pending = next((each for each in job.approvals if message_id in (None, each.id)), None)
    if pending is None:
        what = "no such message" if job.approvals else "nothing"
        raise ConflictError(f"Job {job.id} has {what} that awaits approval: it is {job.state}.")
    lines = _approval_lines(pending, submitter=job.submitted_by, capability=job.capability)
    click.echo("\n".join(lines), err=True)
    return pending


def _approval_lines(pending: PendingApproval, **first: str) -> list[str]:
    hosts = ", ".join(pending.agents)
    return approving.approval_lines(pending.approval, **first, message=pending.id, hosts=hosts)


def _print_decision(text: str, job: Job, as_json: bool) -> None:
    print_decision(job, text + " Another message awaits approval." * bool(job.approvals), as_json)


def _row(job: JobSummary) -> tuple[object, ...]:
    target = shortened(job.target, _LISTED_TARGET)
    share = f"{job.counts.get(TaskState.SUCCEEDED, 0)}/{job.total}"
    created = local_time(job.created_at)
    return job.id, created, job.submitted_by, job.capability, target, job.state, share


def _print_job(job: Job, folds: Folds, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    rollout = job.rollout
    fields = {
        "id": job.id,
        "capability": job.capability,
        "target": job.target,
        "state": job.state,
        "stopped": job.message,
        "submitted": f"{local_time(job.created_at)} by {job.submitted_by}",
        "retry of": job.retry_of,
        "canary": job.agents[0] if rollout.canary else None,
        "batch": rollout.batch,
        "pause": format_duration(rollout.pause) if rollout.pause else None,
        "max fail": rollout.max_fail,
        "skipped": ", ".join(job.skipped),
    }
    sections = [
        ("arguments", data_lines(job.arguments)),
        *(("awaits approval", _approval_lines(pending)) for pending in job.approvals),
        ("results", folds.lines()),
    ]
    say("\n".join([*field_lines(fields), *section_lines(sections), count_line(job)]))
