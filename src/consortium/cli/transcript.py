"""Prints submitted tasks as they go: output, events, results and a job's summary."""

import sys
from collections.abc import Sequence

from consortium.cli.lines import LinePrinter
from consortium.cli.results import (
    artifact_line,
    data_lines,
    event_line,
    outcome_lines,
    print_detached,
    tally,
)
from consortium.cli.watch import Watch, exit_code, print_if_ended
from consortium.client import Task, Update
from consortium.support.command_line import say


async def report(watch: Watch, detach: bool, as_json: bool) -> int:
    """Print what has just been submitted, and return the exit code."""
    if watch.job:
        watch.job.announce(always=detach)
    if detach and not watch.interrupted:
        await watch.follow_each(however_many=True)
        return print_detached(watch.tasks, as_json)
    if as_json:
        ended = await watch.to_end(print_if_ended, output=False)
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
