"""The stock file handlers, held mid-transfer for as long as a test wants.

A path that ends in `.gated` stops at its Nth message, makes PATH.reached, and goes on once that is
removed. One that ends in `.script` is not read: the messages in that file are sent in its place.
"""

import ast
import asyncio
from pathlib import Path

from consortium.agent import handler
from consortium.handlers import download as stock_download
from consortium.handlers import upload as stock_upload

GATE_AT = 25


class _Gated:
    def __init__(self, task, path):
        self.arguments, self.policy = task.arguments, task.policy
        self._task, self._path, self._count = task, path, 0

    async def send(self, *args, **kwargs):
        await self._pass()
        await self._task.send(*args, **kwargs)

    async def recv(self):
        await self._pass()
        return await self._task.recv()

    async def _pass(self):
        self._count += 1
        if self._count == GATE_AT and self._path.endswith(".gated"):
            gate = gate_of(self._path)
            gate.touch()
            while gate.exists():
                await asyncio.sleep(0.01)


def gate_of(path):
    return Path(f"{path}.reached")


@handler("download")
async def download(task):
    source = task.arguments["source"]
    if source.endswith(".script"):
        for data, payload in ast.literal_eval(Path(source).read_text()):
            await task.send(data, payload=payload)
    else:
        await stock_download.download(_Gated(task, source))


@handler("upload")
async def upload(task):
    await stock_upload.upload(_Gated(task, task.arguments["destination"]))


def write_script(path, content, /, digest=None, **header):
    """What a host that is not honest might send."""
    from blake3 import blake3

    end = {"type": "end_of_transfer", "digest": digest or blake3(content).hexdigest()}
    header = {"path": "/x", "name": "x", "size": len(content), **header}
    path.write_text(repr([(header, None), ({"type": "chunk"}, content), (end, None)]))
    return path
