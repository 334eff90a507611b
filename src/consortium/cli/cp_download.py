"""`cp` from hosts: a task for each, whose artifact is read while it is being written.

The operator's words alone pick what lands. A host may fill in only what a wildcard or a tree
leaves open.
"""

import asyncio
import re
import stat
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from consortium.cli.copying import Copy, Remote, failure_of
from consortium.client import Agent, Task
from consortium.errors import ConsortiumError, InvalidRequestError, NotFoundError, UnreachableError
from consortium.support.display import printable
from consortium.support.files import explained
from consortium.support.futures import abandon
from consortium.support.transfer.chunks import Header, parse
from consortium.support.transfer.guard import Unguarded
from consortium.support.transfer.landing import Landing
from consortium.support.transfer.names import CONTENTS, clash, copy_name, has_wildcard, quote_path
from consortium.support.transfer.threads import feed
from consortium.support.transfer.verifying import Item, Verified

AT_ONCE = 8

_HOME = re.compile(r"~[^/\\]*[/\\]*")


async def download(copy: Copy, sources: Sequence[Remote], destination: str) -> None:
    wanted = [(agent, source) for source in sources for agent in await _agents(copy, source.target)]
    # By how it is written, so that a script finds its files however many hosts match today.
    by_agent = len({source.target for source in sources}) > 1 or any(
        agent.name != source.target for agent, source in wanted
    )
    if len(sources) > 1 and not by_agent and not Path(destination).is_dir():
        raise InvalidRequestError(f"{printable(destination)} is not a folder. Create it first.")
    landed = {agent.name: _Landed() for agent, _ in wanted}
    downloads = [
        _Download(copy, agent, source.path, landed[agent.name]) for agent, source in wanted
    ]
    _refuse_clashes(downloads)
    folders = {agent.name: Path(destination, agent.name) for agent, _ in wanted if by_agent}
    made = _make_folders([Path(destination), *folders.values()]) if by_agent else []
    waiting = iter(sorted(downloads, key=lambda each: not each.agent.online))

    async def work() -> None:
        for each in waiting:
            if copy.watch.interrupted:
                return
            try:
                await each.run(str(folders.get(each.agent.name, destination)))
            except ConsortiumError as error:
                copy.failures.append((each.agent.name, str(error)))

    try:
        await asyncio.gather(*(work() for _ in range(copy.parallel or AT_ONCE)))
    finally:
        for folder in reversed(made):
            with suppress(OSError):  # Only one in which nothing landed.
                folder.rmdir()


async def _agents(copy: Copy, target: str) -> list[Agent]:
    if agents := await copy.client.list_agents(target):
        return agents
    raise NotFoundError(f"No agent matches {target!r}. See `consortium agents list`.")


def _refuse_clashes(downloads: list["_Download"]) -> None:
    """They run at once, so chance would pick the one that stays."""
    paths: dict[tuple[str, str], str] = {}
    for each in downloads:
        other = paths.setdefault((each.agent.name, each.name), each.path)
        if other != each.path and each.name != CONTENTS and not has_wildcard(each.name):
            raise clash(other, each.path)


def _make_folders(folders: list[Path]) -> list[Path]:
    missing = [folder for folder in folders if not folder.is_dir()]
    for folder in missing:
        with explained(f"create the folder {printable(str(folder))}"):
            folder.mkdir()
    return missing


class _Landed:
    """What one host's sources have put in the destination. A pattern's names come late."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._origins: dict[str, str] = {}

    def commit(self, landing: Landing, origin: str) -> None:
        """`origin` is the source's folder. Two patterns in one folder may match the same file."""
        with self._turn:
            for name in landing.names:
                if (other := self._origins.get(name, origin)) != origin:
                    raise clash(other + name, origin + name)
            landing.commit()
            self._origins |= dict.fromkeys(landing.names, origin)


class _Download:
    def __init__(self, copy: Copy, agent: Agent, path: str, landed: _Landed) -> None:
        self._landed = landed
        self._copy, self._client, self.agent = copy, copy.client, agent
        self.path = f"{path}/{CONTENTS}" if _HOME.fullmatch(path) else path
        self._on_windows = agent.os == "WINDOWS"
        self.name = copy_name(self.path, "/\\" if self._on_windows else "/")
        self._ended: Task | None = None

    async def run(self, destination: str) -> None:
        copy = self._copy
        task = await self._client.submit(
            self.agent.name,
            "builtin.download",
            {"source": quote_path(self.path), "recursive": copy.recursive, "glob": True},
            timeout=copy.timeout,
            queue_for=copy.queue_for,
        )
        copy.watch.add([task])
        try:
            await self._fetch(task, destination)
        except ConsortiumError as error:
            if not isinstance(error, UnreachableError):
                await self._tidy(task)
            raise
        await self._tidy(task)

    async def _fetch(self, task: Task, destination: str) -> None:
        async def end() -> Task:
            return self._ended or await self._client.wait(task.id)

        artifact_id, header = await self._start(task)
        # Asked now, so that the answer does not cost a round trip after the last chunk.
        ending = asyncio.create_task(end())
        try:
            items = self._items(task, ending, artifact_id, header.size)
            await feed(partial(self._land, destination, header), items)
        finally:
            abandon(ending)

    async def _tidy(self, task: Task) -> None:
        if self._ended is None:
            await self._client.cancel(task.id)
            self._ended = await self._client.wait(task.id)
        self._copy.ended.append(self._ended)
        for artifact in self._ended.artifacts:
            await self._copy.delete(artifact.id)

    async def _start(self, task: Task) -> tuple[str, Header]:
        async for update in self._client.watch(task.id, max_output=0):
            self._ended = update.task
            if update.events:
                return update.events[0].data["artifact"], parse(update.events[0].data, Header)
        raise ConsortiumError(failure_of(self._ended or task))

    async def _items(
        self, task: Task, ending: Awaitable[Task], artifact_id: str, size: int
    ) -> AsyncIterator[Item]:
        done = 0

        async def rest() -> AsyncIterator[bytes]:
            nonlocal done
            async for chunk in self._client.read_artifact(artifact_id, done):
                # The task may have ended long before the last of its artifact is read.
                if self._copy.watch.interrupted:
                    raise ConsortiumError("cancelled.")
                yield chunk
                done += len(chunk)
                if self._copy.meter:
                    self._copy.meter(task.id, done, size)

        # It is gone if the task failed; or for a moment, if the server crashed as it began.
        with suppress(NotFoundError):
            async for chunk in rest():
                yield chunk
        self._ended = await ending
        if reason := failure_of(self._ended):
            raise ConsortiumError(reason)
        if done < self._ended.data["size"]:
            async for chunk in rest():
                yield chunk
        yield self._ended.data["digest"]

    def _land(self, destination: str, header: Header, items: Iterator[Item]) -> None:
        with Landing(destination, Unguarded()) as landing:
            if header.archive:
                landing.add_archive(iter(Verified(items)), self._was_asked_for)
            else:
                landing.add_file(self.name, Verified(items), header.mode & 0o777, header.mtime_ns)
            self._landed.commit(landing, self.path.rstrip("/").removesuffix(self.name))

    def _was_asked_for(self, name: str, kind: int) -> bool:
        if kind != stat.S_IFREG and not (kind == stat.S_IFDIR and self._copy.recursive):
            return False
        asked = self.name
        if name == asked:
            return True
        if name == CONTENTS or (name.startswith(".") and not asked.startswith(".")):
            return False
        if self._on_windows:
            name, asked = name.lower(), asked.lower()
        return fnmatchcase(name, asked)
