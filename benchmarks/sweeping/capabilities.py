"""A capability of one's own that does something very often, or with much data."""

from benchmarks.sides.consortium import HOST
from benchmarks.sweeping.commands import result, submit
from benchmarks.sweeping.work import Work, distinct, feature

ITEM = r"item-\d+"


@feature("Child tasks", 1, 30, what="children")
@feature("Checkpoints", 1, 50, what="checkpoints")
@feature("Turns", 1, 300, what="turns")
@feature("Progress updates", 10, 5000, what="progress")
def repeated(rig, times, what):
    check = distinct(rf"total={sum(range(times))}\.", 1)
    return result(rig, "repeat", {"what": what, "times": times}, check)


@feature("Artifacts of one task", 1, 50)
def artifacts(rig, times):
    return result(rig, "repeat", {"what": "artifacts", "times": times}, distinct(ITEM, times))


@feature("Events, followed", 10, 5000)
def events(rig, times):
    arguments = {"what": "events", "times": times}
    work = result(rig, "repeat", arguments, distinct(ITEM, times))
    work.sdk = lambda client: list(client.follow(client.submit(HOST, "repeat", arguments).id))
    work.rest = lambda: rig.rest(f"GET /tasks/{submit(rig, 'repeat', arguments)['id']}/events")
    return work


@feature("Events of an ended task, shown", 10, 5000)
def shown(rig, times):
    task = rig.sdk.run(HOST, "repeat", {"what": "events", "times": times}).id
    return Work(
        distinct(ITEM, times),
        cli=lambda: rig.cli("tasks", "show", task),
        sdk=lambda client: client.get_task(task),
        rest=lambda: rig.rest(f"GET /tasks/{task}"),
    )


@feature("Arguments in, and rows back", 10, 5000)
def large_data(rig, count):
    words = [f"item-{number}" for number in range(count)]
    command = "run", HOST, "mirror", *(f"words={word}" for word in words)
    return result(rig, "mirror", {"words": words}, distinct(ITEM, count), command)
