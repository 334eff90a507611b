"""Promises broken on purpose, to show that the soak notices. The product's source is untouched."""

import itertools
import os
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path


def start_twice() -> None:
    """One submit in twenty makes a second task, as a retry that went unrecognised would."""
    from msgspec.structs import replace

    from consortium.server.tasks.submission import Submissions

    submit, count = Submissions.submit, itertools.count()

    async def twice(self, caller, call, *rest, **named):
        if call.capability == "mark" and next(count) % 20 == 0:
            await submit(self, caller, replace(call, key=None), *rest, **named)
        return await submit(self, caller, call, *rest, **named)

    Submissions.submit = twice


def lose_tasks() -> None:
    """Each start of the server drops some results, as if they had never reached the disk."""
    from consortium.server.store.database import DATABASE_FILE

    path = Path(sys.orig_argv[sys.orig_argv.index("--data") + 1], DATABASE_FILE)
    if path.exists():
        pings = "SELECT id FROM tasks WHERE capability = 'ping' AND state = 'succeeded' LIMIT 3"
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"DELETE FROM tasks WHERE id IN ({pings})")


def repeat_output() -> None:
    """One piece of output in five is written twice."""
    from consortium.server.tasks.output import TaskOutput

    write, count = TaskOutput.write, itertools.count()

    async def stutter(self, name, data):
        await write(self, name, data if next(count) % 5 else data * 2)

    TaskOutput.write = stutter


def corrupt_files() -> None:
    """A download's bytes change on their way to the disk, after they were hashed."""
    from consortium.server.artifacts.growing import GrowingArtifact

    append = GrowingArtifact.append

    def damage(self, data):
        start = self.record.size
        append(self, data)
        if self.record.task_id and self.record.name != "stdout":
            self._space.store.append(self.record.id, start, data[::-1])

    GrowingArtifact.append = damage


def ignore_batches() -> None:
    """A job starts on all its hosts at once."""
    from consortium.server.jobs import batches

    batches.batch_numbers = lambda _, total: [0] * total


def fork_audit() -> None:
    """Some audit records follow from another record than the one before them."""
    from consortium.protocol import audit

    chain = audit.chain

    def fork(head, record):
        return chain(head if head.seq % 500 else audit.Head(head.seq, audit.GENESIS), record)

    audit.chain = fork


def leak() -> None:
    """The server keeps memory and a descriptor for each task."""
    from consortium.server.tasks.run import TaskRun

    start, kept = TaskRun.start, []

    def hoard(self):
        kept.append((os.urandom(256 * 1024), os.open(os.devnull, os.O_RDONLY)))
        start(self)

    TaskRun.start = hoard


# The first two replace functions that the others' modules import by name.
_IN_ORDER = fork_audit, ignore_batches, start_twice, lose_tasks, repeat_output, corrupt_files, leak
BREAKS = {each.__name__.replace("_", "-"): each for each in _IN_ORDER}


def apply(names: Sequence[str]) -> None:
    if "server" in sys.orig_argv:
        for name, each in BREAKS.items():
            if name in names:
                each()


def environment(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """Variables under which a server applies these breaks as it starts."""
    if not names:
        return {}
    site = folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(f"import soak.breaks\nsoak.breaks.apply({names!r})\n")
    return {"PYTHONPATH": os.pathsep.join(map(str, (site, Path(__file__).parent.parent)))}
