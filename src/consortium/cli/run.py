"""`consortium run`."""

import click

from consortium.cli.connect import connected
from consortium.cli.options import task_options
from consortium.cli.secret_words import secret_words
from consortium.cli.starting import Start, rollout_options
from consortium.cli.suggestions import agent_names, capability_names
from consortium.cli.transcript import report
from consortium.cli.watch import Watch
from consortium.client import AsyncClient
from consortium.client.jobs import SubmitOptions
from consortium.support.command_line import json_option, say


class _RunCommand(click.Command):
    """Leaves `--help` to the body when a capability is named, since its help is on the server."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.MissingParameter:
            if ctx.params.get("wants_help"):
                say(ctx.get_help())
                ctx.exit()
            raise


@click.command("run", cls=_RunCommand, add_help_option=False)
@click.argument("target", shell_complete=agent_names)
@click.argument("capability", shell_complete=capability_names)
@click.argument("words", nargs=-1, metavar="[NAME=VALUE]...")
@task_options
@rollout_options
@secret_words
@json_option
@click.option(
    "-h", "--help", "wants_help", is_flag=True, is_eager=True, help="Show this message and exit."
)
@connected
async def command(
    client: AsyncClient,
    target: str,
    capability: str,
    words: tuple[str, ...],
    timeout: float | None,
    queue_for: float,
    detach: bool,
    start: Start,
    as_json: bool,
    wants_help: bool,
) -> int:
    """Run a capability on each agent that TARGET matches.

    TARGET is a name, a glob, a comma list, or a label selector like role=web,env!=prod.
    `consortium run TARGET CAPABILITY --help` lists that capability's arguments.
    """
    if wants_help:
        await _print_help(client, target, capability)
        return 0
    options: SubmitOptions = {"words": words, "timeout": timeout, "queue_for": queue_for}
    if start.dry_run:
        return await start.print_forecast(client, as_json, target, capability, **options)
    async with Watch(client) as watch:
        await start.begin(client, watch, target, capability, **options)
        return await report(watch, detach, as_json)


async def _print_help(client: AsyncClient, target: str, capability: str) -> None:
    from consortium.cli.schema_help import write_help

    ctx = click.get_current_context()
    formatter = ctx.make_formatter()
    write_help(formatter, await client.get_capability(capability), target)
    command.format_options(ctx, formatter)
    say(formatter.getvalue().rstrip())
