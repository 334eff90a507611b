"""Output that no capability is left to read. It is attached to its task, whose state stays."""

import asyncio
import itertools
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from consortium.errors import ConsortiumError
from consortium.protocol.data import MASK, DataError, decode_data
from consortium.protocol.limits import KIB
from consortium.protocol.messages import Cancel, End, Ending, Item, Message, OpenTask
from consortium.protocol.records import EventType
from consortium.server.artifacts.growing import GrowingArtifact
from consortium.server.artifacts.service import derive_id
from consortium.server.store import schema, statements
from consortium.server.tasks.lane import Lane
from consortium.server.tasks.line import CapabilityLine
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import StoredTask, read_tasks
from consortium.server.tasks.timeline import append_event

MAX_EVENTS = 100
"""The first messages are also events; the artifacts hold them all."""
_MAX_EVENT = 16 * KIB


def open_late_line(lane: Lane, task: OpenTask, read: int, stop: str | None) -> CapabilityLine:
    """Let the handler run on to its end, unless it was told to stop, with no further input."""
    assert lane.link
    number = task.input.number
    line = lane.open_line(number, task.task_id, replayable=True)
    line.restore(read, task.input.received)
    if task.forgotten > line.inbox.received:
        line.inbox.received = line.inbox.acked = task.forgotten
    line.confirmed = True
    line.late = True
    line.attach(lane.link, task.input)
    if stop:
        line.stop = Ending(stop)
        lane.link.send(Cancel(number, line.stop))
    return line


async def collect_late(resources: Resources, lane: Lane, line: CapabilityLine) -> None:
    """Read the line to its end, or to the spill's quota, and attach what came."""
    start = line.taken
    while (item := line.take()) or line.closed_error() is None:
        await (asyncio.sleep(0) if item else line.changed.wait())
    await line.stop_spilling()
    spill = line.spill
    last = spill.last if spill else 0
    items = itertools.chain(
        spill.read(after=start) if spill and last else (),
        (item for item in line.unacked if item.seq > last),
        [end] if (end := line.inbox.end) and end.seq else [],
    )
    found = await resources.database.read(
        lambda connection: read_tasks(connection, schema.tasks.c.id == line.task_id)
    )
    for task, _ in found:
        await attach_items(resources, task, items, start + 1)
    row = {"where": line.task_id, "late_from": line.taken if line.out_of_reach else None}
    resources.database.writer.write(statements.MOVE_LATE_OUTPUT, row)
    await resources.database.writer.synced()
    lane.close_line(line)


async def attach_items(
    resources: Resources, task: StoredTask, items: Iterable[Item], first: int
) -> None:
    """Messages go to one artifact, a JSON line each, and their payloads to another, end to end."""
    heading, writer = task.heading, resources.database.writer
    files: dict[str, GrowingArtifact] = {}

    async def write(name: str, data: bytes) -> None:
        if name not in files:
            artifact_id = derive_id(heading.id, "late", name, str(first))
            files[name] = resources.artifacts.create(
                artifact_id, name, heading.submitted_by, heading.id
            )
        await files[name].write(data)

    def note(kind: EventType, text: str, data: dict[str, object]) -> None:
        append_event(writer, heading.id, task.events, kind, text, data)

    if MASK in decode_data(task.request.arguments).values():
        # The task's secrets were erased at its end, so they could not be masked in this.
        items = map(_without_content, items)
    complete = True
    try:
        for count, item in enumerate(items):
            if isinstance(item, End):
                note(
                    EventType.INFO,
                    f"Late output: the handler ended ({item.ending}). {item.text}".strip(),
                    {},
                )
                continue
            if isinstance(item, Message):
                data = _readable(item.data)
                offset = files["late-payloads"].record.size if "late-payloads" in files else 0
                entry = {"success": item.success, "message": item.text, "data": data}
                line = msgspec.json.encode({**entry, "payload_offset": offset}) + b"\n"
                await write("late-messages.jsonl", line)
                if count < MAX_EVENTS and len(line) <= _MAX_EVENT:
                    kind = EventType.INFO if item.success else EventType.FAILURE
                    note(kind, f"Late output: {item.text}".removesuffix(": "), data)
            if item.payload:
                await write("late-payloads", item.payload)
            await asyncio.sleep(0)
    except ConsortiumError as error:
        complete = False
        note(EventType.ERROR, f"Late output could not all be kept: {error}", {})
    for file in files.values():
        await file.close(complete=complete)
    await writer.synced()
    for file in files.values():
        resources.artifacts.retire(file)


def _without_content(item: Item) -> Item:
    if isinstance(item, Message):
        return replace(item, text="withheld, as the task had a secret", data=b"", payload=None)
    return replace(item, text="") if isinstance(item, End) else replace(item, payload=b"")


def _readable(data: bytes) -> dict[str, object]:
    try:
        return decode_data(data)
    except DataError as error:
        return {"unreadable": str(error)}
