"""`consortium artifacts`."""

import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial

import click

from consortium.cli.connect import connected
from consortium.cli.cp_upload import write_artifact
from consortium.cli.meter import Meter, terminal_meter
from consortium.cli.options import profile_option
from consortium.cli.paging import before_option, limit_option, up_to
from consortium.cli.tables import local_time, print_list
from consortium.client import Artifact, AsyncClient
from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.support.command_line import complete_file, json_option, notice, print_json, say
from consortium.support.display import format_size, printable
from consortium.support.transfer.guard import Unguarded
from consortium.support.transfer.landing import Landing
from consortium.support.transfer.names import copy_name, quote_path
from consortium.support.transfer.reading import Source
from consortium.support.transfer.threads import feed
from consortium.support.transfer.verifying import Item, Verified

_SAVED_MODE = 0o600


@click.group("artifacts")
@profile_option
def command() -> None:
    """List, fetch, store and delete the files that the server keeps."""


@command.command("list")
@click.option("--task", "task_id", metavar="ID", help="Only those of this task.")
@click.option("--owner", metavar="NAME", help="Only those of this user.")
@limit_option(100)
@before_option("one")
@json_option
@connected
async def list_artifacts(
    client: AsyncClient,
    task_id: str | None,
    owner: str | None,
    limit: int,
    before: str | None,
    as_json: bool,
) -> None:
    """List artifacts, newest first."""
    headers = ("ID", "NAME", "SIZE", "OWNER", "CREATED", "TASK")
    fetch = partial(client.list_artifacts, task_id, owner=owner, before=before)
    artifacts = await up_to(limit, fetch, "id", "--before")
    print_list(artifacts, as_json, headers, _row, if_empty="No artifacts.")


@command.command()
@click.argument("artifact_id", metavar="ID")
@click.option("-o", "--output", metavar="FILE", help="Save it here; - is stdout.")
@connected
async def get(client: AsyncClient, artifact_id: str, output: str | None) -> None:
    """Fetch an artifact, following it while it grows, and check its digest.

    With no --output it goes to stdout; or, if that is a terminal, to a file named ID.
    """
    artifact = await client.get_artifact(artifact_id)
    if output is None:
        output = artifact.id if sys.stdout.isatty() else "-"

    def write(items: Iterator[Item]) -> None:
        sys.stdout.buffer.writelines(Verified(items))
        sys.stdout.buffer.flush()

    def save(items: Iterator[Item]) -> str:
        with Landing(output, Unguarded()) as landing:
            # Never under its name, which a host may have chosen.
            landing.add_file(artifact.id, Verified(items), _SAVED_MODE, None)
            return landing.commit()

    if output == "-":
        await feed(write, _items(client, artifact, None))
        return
    with terminal_meter() as meter:
        path = await feed(save, _items(client, artifact, meter))
    notice(f"Saved {artifact.name} as {path}")


@command.command()
@click.argument("file", shell_complete=complete_file)
@click.option("--name", help="Default: the file's name.")
@json_option
@connected
async def put(client: AsyncClient, file: str, name: str | None, as_json: bool) -> None:
    """Store a file, and print its id for `upload artifact=ID`."""
    with Source.open(file, Unguarded()) as source:
        if source.is_folder:
            raise InvalidRequestError(f"{printable(file)} is a folder. Store a tar of it.")
        artifact = await client.create_artifact(quote_path(name or copy_name(file)))
        try:
            artifact = await write_artifact(client, artifact.id, source)
        except ConsortiumError:
            await client.delete_artifact(artifact.id)
            raise
    for warning in source.warnings:
        notice(f"Warning: {warning}")
    if as_json:
        print_json(artifact)
    else:
        say(artifact.id)


@command.command()
@click.argument("artifact_ids", nargs=-1, required=True, metavar="ID...")
@connected
async def delete(client: AsyncClient, artifact_ids: tuple[str, ...]) -> None:
    """Delete artifacts."""
    for artifact_id in artifact_ids:
        await client.delete_artifact(artifact_id)


def _row(artifact: Artifact) -> tuple[object, ...]:
    size = format_size(artifact.size) + ("" if artifact.complete else " (incomplete)")
    created = local_time(artifact.created_at)
    return artifact.id, artifact.name, size, artifact.owner, created, artifact.task_id


async def _items(
    client: AsyncClient, artifact: Artifact, meter: Meter | None
) -> AsyncIterator[Item]:
    done = 0
    async for chunk in client.read_artifact(artifact.id):
        yield chunk
        if meter:
            meter(artifact.id, done := done + len(chunk), artifact.size if artifact.complete else 0)
    # With none, the chunks are still written to stdout before `Verified` finds it missing.
    ended = await client.get_artifact(artifact.id)
    if ended.complete and ended.digest:
        yield ended.digest
