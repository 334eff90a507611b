"""`consortium audit`."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from consortium.cli.connect import connected, run_connected
from consortium.cli.options import profile_option
from consortium.cli.syslog import syslog_line
from consortium.cli.tables import local_time, print_list, shortened
from consortium.client import AsyncClient
from consortium.protocol.audit import Head, Verifier, number_of
from consortium.protocol.limits import MAX_REPLY
from consortium.support.command_line import Parsed, json_option, notice, print_json, say
from consortium.support.display import printable
from consortium.support.files import explained

_FOLLOW_SECONDS = 1.0
_LISTED_DETAILS = 100
_NOT_DETAILS = {"seq", "previous", "hash", "time", "actor", "action", "agent"}


@click.group("audit")
@profile_option
def command() -> None:
    """List, export and verify the audit log."""


@command.command("list")
@click.option("--actor", metavar="USER", help="Only what this user did.")
@click.option("--action", metavar="PREFIX", help="Only such actions, like task. or access.denied.")
@click.option("--agent", metavar="NAME", help="Only what concerns this agent.")
@click.option("--task", metavar="ID", help="Only what concerns this task.")
@click.option(
    "--limit", type=click.IntRange(min=1), default=100, show_default=True, help="The most to list."
)
@click.option("--before", type=click.IntRange(min=0), metavar="N", help="The next page.")
@json_option
@connected
async def list_records(
    client: AsyncClient,
    actor: str | None,
    action: str | None,
    agent: str | None,
    task: str | None,
    limit: int,
    before: int | None,
    as_json: bool,
) -> None:
    """List records, newest first. --json gives each in full."""
    lines = await client.read_audit(
        before=before,
        limit=limit,
        newest_first=True,
        actor=actor,
        action=action,
        agent=agent,
        task_id=task,
    )
    headers = ("N", "TIME", "ACTOR", "ACTION", "AGENT", "DETAILS")
    print_list([*map(json.loads, lines)], as_json, headers, _row, if_empty="No records.")


@command.command()
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "syslog"]),
    default="jsonl",
    show_default=True,
    help="JSON Lines exactly as hashed, or RFC 5424.",
)
@click.option(
    "--after", type=click.IntRange(min=0), default=0, metavar="N", help="Start past this record."
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing records as they are written.")
@connected
async def export(client: AsyncClient, form: str, after: int, follow: bool) -> None:
    """Print the log, oldest first."""
    host = urlsplit(client.profile.urls[0]).hostname or ""
    async for page in _pages(client, after, follow):
        lines = [syslog_line(line, host) for line in page] if form == "syslog" else page
        if sys.stdout.isatty():
            lines = [printable(line) for line in lines]
        click.echo("\n".join(lines).encode())


@command.command()
@click.option("--file", type=click.Path(path_type=Path), help="Check this export, with no server.")
@click.option(
    "--head",
    type=Parsed("number:hash", Head.parse),
    help="What an earlier check printed. Only this shows a cut or rewritten log.",
)
@json_option
@profile_option
def verify(file: Path | None, head: Head | None, as_json: bool) -> None:
    """Check the chain of hashes on this machine, and print the head to keep."""
    verifier = Verifier(head)

    async def read_server(client: AsyncClient) -> None:
        async for page in _pages(client, 0, follow=False):
            for line in page:
                verifier.feed(line)

    if file:
        for line in _lines_of(file):
            verifier.feed(line)
    else:
        run_connected(read_server)
    latest = verifier.finish()
    if as_json:
        print_json({"records": verifier.count, "head": str(latest)})
    else:
        notice(f"{verifier.count:,} records are intact. Keep this head away from the server:")
        say(str(latest))


async def _pages(client: AsyncClient, after: int, follow: bool) -> AsyncIterator[list[str]]:
    while True:
        if page := await client.read_audit(after=after):
            yield page
            after = number_of(page[-1], after)
        elif follow:
            await asyncio.sleep(_FOLLOW_SECONDS)
        else:
            return


def _lines_of(path: Path) -> Iterator[str]:
    with explained(f"read {path}"), path.open(encoding="utf-8-sig", errors="replace") as file:
        while line := file.readline(MAX_REPLY):
            if line := line.strip():
                yield line


def _row(record: dict[str, Any]) -> tuple[object, ...]:
    details = " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in record.items()
        if name not in _NOT_DETAILS and value not in (None, "", [], {})
    )
    details = shortened(details, _LISTED_DETAILS)
    time = local_time(datetime.fromisoformat(record["time"]))
    return record["seq"], time, record["actor"], record["action"], record.get("agent"), details
