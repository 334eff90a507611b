"""What a task did past a watcher's cursor. The server keeps nothing for a watcher."""

from msgspec.structs import replace

from consortium.errors import NotFoundError
from consortium.protocol.records import Cursor, Output, Update
from consortium.server.artifacts.service import Artifacts
from consortium.server.tasks.output import STREAMS
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import StoredTask

MAX_EVENTS = 1000

Sources = dict[str, tuple[bytes | bytearray | str, int]]
"""For each stream: its bytes or an artifact's id, and its size."""


async def watch_running(run: TaskRun, cursor: Cursor, most: int) -> Update | None:
    """Waits for news. None means that the task has ended, or moved."""
    while run.final is None and not run.moved:
        sources: Sources = {
            **{name: (held, len(held)) for name, held in run.output.inline.items()},
            **{name: (writer.id, writer.size) for name, writer in run.output.overflowed.items()},
        }
        events = run.timeline.events[cursor.events : cursor.events + MAX_EVENTS]
        writers = list(run.artifacts.writers.values())[cursor.artifacts :]
        advanced = replace(
            cursor,
            events=cursor.events + len(events),
            artifacts=cursor.artifacts + len(writers),
            progress=run.timeline.published,
            state=run.heading.state,
        )
        output = await _read_output(run.resources.artifacts, sources, advanced, most)
        if advanced != cursor:
            begun = [writer.growing.snapshot() for writer in writers]
            return Update(events, output, begun, advanced, None, _sizes(sources))
        await run.changed.wait()
    return None


async def watch_ended(artifacts: Artifacts, task: StoredTask, cursor: Cursor, most: int) -> Update:
    sources: Sources = {}
    for name, stream in task.result.output.items():
        exact = stream.artifact_id or stream.text.encode()
        sources[name] = exact, stream.size if stream.artifact_id else len(exact)
    advanced = replace(
        cursor,
        events=len(task.events),
        artifacts=len(task.artifacts),
        progress=task.result.progress,
        state=task.heading.state,
    )
    output = await _read_output(artifacts, sources, advanced, most)
    more = most and any(getattr(advanced, name) < size for name, (_, size) in sources.items())
    record = None if more else task.record()
    events, begun = task.events[cursor.events :], task.artifacts[cursor.artifacts :]
    return Update(events, output, begun, advanced, record, _sizes(sources))


def _sizes(sources: Sources) -> dict[str, int]:
    return {name: size for name, (_, size) in sources.items()}


async def _read_output(
    artifacts: Artifacts, sources: Sources, cursor: Cursor, most: int
) -> list[Output]:
    """Moves `cursor` on."""
    output = []
    for name in STREAMS:
        source, size = sources.get(name, (b"", 0))
        offset = getattr(cursor, name)
        if most and (wanted := min(cursor.next_stop(name, most), size) - offset) > 0:
            if isinstance(source, str):
                try:
                    data = await artifacts.read(source, offset, wanted)
                except NotFoundError:
                    raise NotFoundError(
                        f"The artifact with this task's {name} was deleted. "
                        "Its start is still in the task's data."
                    ) from None
            else:
                data = bytes(source[offset : offset + wanted])
            output.append(Output(name, data))
            setattr(cursor, name, offset + len(data))
    return output
