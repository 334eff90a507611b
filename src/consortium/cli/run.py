"""`consortium run`."""

import sys
from collections.abc import Sequence

import click

from consortium.cli.connect import connected
from consortium.cli.lines import LinePrinter
from consortium.cli.options import task_options
from consortium.cli.results import (
    artifact_line,
    data_lines,
    event_line,
    outcome_lines,
    print_detached,
    tally,
)
from consortium.cli.secret_words import secret_words
from consortium.cli.starting import Start, rollout_options
from consortium.cli.suggestions import agent_names, capability_names
from consortium.cli.watch import Watch, exit_code
from consortium.client import AsyncClient, Task, Update
from consortium.client.jobs import SubmitOptions
from consortium.support.command_line import json_option, print_json, say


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


async def report(watch: Watch, detach: bool, as_json: bool) -> int:
    """Print what has just been submitted, and return the exit code."""
    if watch.job:
        watch.job.announce(always=detach)
    if detach and not watch.interrupted:
        await watch.follow_each(however_many=True)
        return print_detached(watch.tasks, as_json)
    if as_json:
        ended = await watch.to_end(_print_if_ended, output=False)
    else:
        await watch.follow_each()
        ended = await show_to_end(watch)
    if watch.job:
        watch.job.print_summary(folded=not as_json)
        if len(ended) > 1 and not as_json:
            say(tally(watch.job.latest.counts))
    return exit_code(ended)


async def show_to_end(watch: Watch) -> list[Task]:
    """Print the tasks' output, events and results as they come; on a terminal, progress too."""
    if sys.stdout.isatty() and sys.stderr.isatty():
        from consortium.cli.progress import ProgressBars

        with ProgressBars(watch.tasks) as bars:
            transcript = _Transcript(LinePrinter(watch.agents, bars.write_above))
            if watch.job:
                watch.job.on_counts = bars.show_counts

            def show(task: Task, update: Update) -> None:
                bars.show(task, update)
                transcript.show(task, update)

            return await watch.to_end(show)
    return await watch.to_end(_Transcript(LinePrinter(watch.agents)).show)


class _Transcript:
    def __init__(self, printer: LinePrinter) -> None:
        self._printer = printer

    def show(self, task: Task, update: Update) -> None:
        self._printer.show(task, update)
        self._printer.print(task, [event_line(event, brief=True) for event in update.events])
        if ended := update.task:
            streamed = {"stdout": update.cursor.stdout, "stderr": update.cursor.stderr}
            self._printer.print(task, _result_lines(ended, streamed))


def _result_lines(task: Task, streamed: dict[str, int]) -> Sequence[str]:
    data = {
        name: value
        for name, value in task.data.items()
        if name not in streamed or (value and not streamed[name])
    }
    artifacts = [artifact_line(artifact) for artifact in task.artifacts]
    return [*data_lines(data), *artifacts, *outcome_lines(task)]


def _print_if_ended(_: Task, update: Update) -> None:
    if update.task:
        print_json(update.task)


async def _print_help(client: AsyncClient, target: str, capability: str) -> None:
    from consortium.cli.schema_help import write_help

    ctx = click.get_current_context()
    formatter = ctx.make_formatter()
    write_help(formatter, await client.get_capability(capability), target)
    command.format_options(ctx, formatter)
    say(formatter.getvalue().rstrip())
