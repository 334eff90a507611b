"""`consortium-agent`: the commands of the host's owner. Only `enroll` needs the server."""

import json
import shlex
import socket
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import click

from consortium import __version__
from consortium.agent import certificate, policy
from consortium.agent.activity import Entry, read_activity
from consortium.agent.identity import (
    Identity,
    change_record,
    is_enrolled,
)
from consortium.agent.leaving import end_enrolment, left_running
from consortium.agent.policy_format import STOCK_KEYS
from consortium.agent.registry import HandlerRegistry
from consortium.agent.service import DRAIN_SECONDS, AgentService
from consortium.agent.status import read_status
from consortium.errors import ConflictError, NotFoundError
from consortium.link.socket import HEARTBEAT_SECONDS
from consortium.protocol.invites import MAX_TOKEN_LENGTH, Invite, fingerprint
from consortium.support import completion, eventloop
from consortium.support.addresses import parse_address
from consortium.support.command_line import (
    CONTEXT_SETTINGS,
    DURATION,
    FOLDER,
    allow_option,
    handlers_option,
    json_option,
    notice,
    print_json,
    run_program,
    say,
    set_up_logging,
    split_names,
)
from consortium.support.display import printable
from consortium.support.files import lock_folder
from consortium.support.folders import default_agent_folder
from consortium.support.service_files import installed_program, service_file, service_options
from consortium.support.toml_files import suggest

_data_option = click.option(
    "--data",
    "folder",
    type=FOLDER,
    default=default_agent_folder,
    help="The agent's folder. Default: consortium/agent in the user's data folder.",
)
_names_argument = click.argument(
    "names", nargs=-1, required=True, metavar="NAME...", callback=split_names
)


def main() -> None:
    sys.exit(run_program(agent, "consortium-agent"))


@click.group(context_settings=CONTEXT_SETTINGS)
@click.version_option(__version__, message="%(prog)s %(version)s")
def agent() -> None:
    """Let a Consortium server run tasks on this host, as far as the host's policy allows."""


@agent.command()
@click.argument("token", required=False)
@click.option("--token-file", type=click.File("rb"), help="Read the token from a file; - is stdin.")
@_data_option
@click.option("--name", default=socket.gethostname, help="The agent's name. Default: the host's.")
@allow_option
@click.option(
    "--policy",
    "source",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Install this policy.",
)
@click.option("--proxy", metavar="URL", help="Reach the server through an HTTP or SOCKS proxy.")
def enroll(
    token: str | None,
    token_file: BinaryIO | None,
    folder: Path,
    name: str,
    allow: list[str],
    source: Path | None,
    proxy: str | None,
) -> None:
    """Join a server, with a token from `consortium invite`."""
    from consortium.agent.enrolment import enrol, rejoin

    if (token is None) == (token_file is None):
        raise click.UsageError("Give either TOKEN or --token-file.")
    if allow and source:
        raise click.UsageError("Give either --allow or --policy.")
    token_file = sys.stdin.buffer if token == "-" else token_file
    if token_file:
        token = token_file.read(2 * MAX_TOKEN_LENGTH).decode("utf-8-sig", "replace")
    invite = Invite.decode(token or "")
    if is_enrolled(folder):
        if invite.replaces == (old := Identity.as_recorded(folder)).agent_id:
            eventloop.run(rejoin(old, invite, proxy))
            say(printable(f"Rejoined as {old.name}. The policy and the activity log are kept."))
            say("An agent that is running connects by itself, within seconds.")
        else:
            _report_enrolled(folder, invite)
        if allow:
            words = ["consortium-agent", "allow", *allow, "--data", str(folder)]
            notice(f"--allow was not applied. To add to the policy: {shlex.join(words)}")
        elif source:
            notice(f"--policy was not applied. Edit {folder / policy.POLICY_FILE} instead.")
        return
    path = folder / policy.POLICY_FILE
    if not (allow or source) and path.exists():
        source = path
    # Staged, so that a bad policy spends no invite and a failed enrolment leaves no policy.
    with tempfile.TemporaryDirectory() as staging:
        staged = Path(staging, policy.POLICY_FILE)
        if source:
            policy.install_policy(staged.parent, source)
        else:
            policy.write_policy(staged.parent, allow)
        with lock_folder(folder, "agent"):
            identity = eventloop.run(enrol(folder, invite, name, proxy))
            if source != path:
                if path.exists() and path.read_bytes() != staged.read_bytes():
                    notice(f"The earlier policy is now {path.replace(f'{path}.old')}.")
                policy.install_policy(folder, staged)
    say(printable(f"Enrolled as {identity.name} with {', '.join(identity.addresses)}."))
    _report_allowed(folder, allow)
    say(printable(f"Start it with: consortium-agent start --data {shlex.quote(str(folder))}"))


def _report_enrolled(folder: Path, invite: Invite) -> None:
    identity = Identity.load(folder)
    if fingerprint(identity.ca_pem) != invite.ca_fingerprint:
        raise ConflictError(
            f"{folder} is enrolled with another server or another CA, as {identity.name}. "
            "Nothing was changed. "
            "Run `consortium-agent leave` first, or choose another --data."
        )
    say(printable(f"Already enrolled as {identity.name}. Nothing was changed."))
    if invite.replaces:
        notice("To use this invite here all the same, run `consortium-agent leave` first.")


def _report_allowed(folder: Path, added: Sequence[str] = ()) -> None:
    allowed = ", ".join(policy.PolicyFile(folder).allowed()) or "nothing"
    say(printable(f"Allowed: {allowed} (in {folder / policy.POLICY_FILE})"))
    for name in added:
        if name not in STOCK_KEYS:
            notice(
                f"{name} is not built in, so its handler must come from `start --handlers DIR` "
                f"or a package.{suggest(name, STOCK_KEYS)}"
            )
    warn_of_full_control(folder)


def warn_of_full_control(folder: Path) -> None:
    if handlers := policy.grants_full_control(folder):
        notice(
            f"Warning: unrestricted {' or '.join(handlers)} gives the server's operators full "
            "control of this account."
        )


@agent.command()
@_data_option
@handlers_option
@click.option(
    "--drain",
    type=DURATION,
    default=f"{DRAIN_SECONDS:g}s",
    show_default=True,
    help="How long running tasks may go on after a signal to stop.",
)
@click.option(
    "--heartbeat",
    type=DURATION,
    default=f"{HEARTBEAT_SECONDS:g}s",
    show_default=True,
    help="Ping a server that is silent this long; dial again after as long again. "
    "A server with a shorter one sets the pace.",
)
@click.option(
    "--keep-commands",
    is_flag=True,
    help="After SIGTERM, leave running the commands that outlast --drain, such as an upgrade.",
)
def start(
    folder: Path,
    handler_folders: tuple[Path, ...],
    drain: float,
    heartbeat: float,
    keep_commands: bool,
) -> None:
    """Run the agent in the foreground, until Ctrl-C or SIGTERM."""
    if heartbeat <= 0:
        raise click.UsageError("--heartbeat must be more than 0.")

    async def serve() -> None:
        # The loop calls back only once we wait, and by then the service exists.
        eventloop.on_stop_signal(
            lambda: service.stop(), lambda: service.stop(keep_commands=keep_commands)
        )
        handlers = HandlerRegistry.load(handler_folders)
        service = AgentService(folder, handlers, drain=drain, heartbeat=heartbeat)
        await service.run()

    set_up_logging()
    eventloop.run(serve())


@agent.command("service-file")
@service_options
@_data_option
@handlers_option
def print_service_file(
    manager: str, user: str, folder: Path, handler_folders: tuple[Path, ...]
) -> None:
    """Print a systemd unit or a launchd job for this agent. It installs nothing."""
    words = [installed_program("consortium-agent"), "start", "--data", folder.absolute()]
    words += [word for each in handler_folders for word in ("--handlers", each.absolute())]
    say(service_file(manager, "agent", [*words, "--keep-commands"], user).rstrip())


agent.add_command(completion.command)


@agent.command()
@_data_option
@json_option
def status(folder: Path, as_json: bool) -> None:
    """Show the agent's state and what it allows."""
    identity = Identity.load(folder)
    link = read_status(folder)
    rules = policy.PolicyFile(folder)
    paused, commands = rules.paused(), left_running(folder)
    if as_json:
        print_json(
            {
                "name": identity.name,
                "id": identity.agent_id,
                "addresses": identity.addresses,
                "running": link is not None,
                "pid": link and link.pid,
                "connected": bool(link and link.connected),
                "detail": link and link.detail,
                "certificate": certificate.describe(identity),
                "paused": paused,
                "allowed": rules.allowed(),
                "policy_problem": rules.problem(),
                "left_running": [{"pid": pid, "log": log} for pid, log in commands.items()],
            }
        )
        return
    fields = {
        "name": identity.name,
        "server": ", ".join(identity.addresses),
        "state": f"running as process {link.pid}, {link.detail}" if link else "not running",
        "cert": certificate.describe(identity),
        "paused": "yes; `consortium-agent resume` ends it" if paused else "no",
        "allows": ", ".join(rules.allowed()) or "nothing",
        "policy": rules.problem() or str(folder / policy.POLICY_FILE),
    }
    for name, value in fields.items():
        say(f"{name}:".ljust(9) + printable(value))
    for pid, log in commands.items():
        say(printable(f"A command was left running, as process {pid}. Its log is {log}."))


@agent.command()
@_data_option
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    default=50,
    show_default=True,
    help="How many of the last entries to show.",
)
@json_option
def log(folder: Path, limit: int, as_json: bool) -> None:
    """Show what ran on this host, and for whom."""
    if not folder.is_dir():
        raise NotFoundError(f"There is no agent's folder at {folder}. Name it with --data.")
    entries = read_activity(folder, limit)
    for entry in entries:
        if as_json:
            print_json(entry)
        else:
            say(_entry_line(entry))
    if not entries:
        notice("Nothing has run here.")


def _entry_line(entry: Entry) -> str:
    time = f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S}"
    what = entry.handler and f"{entry.handler} for {entry.user}"
    arguments = json.dumps(entry.arguments, ensure_ascii=False) if entry.arguments else ""
    parts = (time, entry.task_id, f"{entry.event:<8}", what, arguments, entry.message)
    return printable("  ".join(filter(None, parts)))


@agent.command()
@click.argument("given", nargs=-1, metavar="[HOST:PORT]...")
@_data_option
def addresses(given: tuple[str, ...], folder: Path) -> None:
    """Show the server's addresses, or replace them. The enrolment stays."""
    known = Identity.load(folder).addresses
    if given:
        parsed = [parse_address(each) for word in given for each in word.split(",")]
        if any(each.port == 0 for each in parsed):
            raise click.UsageError("No server is at port 0. Give the port that agents dial.")
        known = list(dict.fromkeys(map(str, parsed)))
        change_record(folder, addresses=known)
        notice("An agent that is running keeps its link, and uses these from its next dial.")
    for address in known:
        say(printable(address))


@agent.command("allow")
@_names_argument
@_data_option
def allow_handlers(names: list[str], folder: Path) -> None:
    """Add handlers to the policy, from the next task on."""
    from consortium.agent import policy_editing

    policy_editing.allow(folder, names)
    _report_allowed(folder, names)


@agent.command("disallow")
@_names_argument
@_data_option
def disallow_handlers(names: list[str], folder: Path) -> None:
    """Take handlers out of the policy. Running tasks go on."""
    from consortium.agent import policy_editing

    policy_editing.disallow(folder, names)
    _report_allowed(folder)


@agent.command()
@_data_option
def pause(folder: Path) -> None:
    """Deny every new task, until `resume`."""
    name = Identity.load(folder).name
    policy.pause(folder)
    say(f"Paused {printable(name)}: new tasks are denied, and running ones go on.")


@agent.command()
@_data_option
def resume(folder: Path) -> None:
    """End a pause."""
    name = Identity.load(folder).name
    policy.resume(folder)
    say(f"Resumed {printable(name)}.")


@agent.command()
@_data_option
def leave(folder: Path) -> None:
    """Stop the agent and its commands, and end this host's enrolment."""
    end_enrolment(folder)
    say("Left: the agent's identity and journal are removed.")
    say(printable(f"The activity log and the policy are kept in {folder}."))
    say("The server lists this agent as offline until `consortium agents revoke`.")
