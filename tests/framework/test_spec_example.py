"""A capability file, loaded by a server process, downloads from a stock agent process."""

import random
from pathlib import Path

import pytest
from blake3 import blake3

from tests.stage import ended

SPECIFICATION = Path(__file__).parents[3] / "shared" / "capability-spec.txt"
SIZES = [0, 40 * 1024 * 1024]

TRANSCRIBING = """
from blake3 import blake3

from consortium.framework.agents import BaseAgentCapability, Failure, Success
from consortium.framework.options import SingleValueOption


class Transcribing(BaseAgentCapability):
    name = "transcribe"
    options = {SingleValueOption(name="source", required=True)}

    async def on_launch(self, message):
        message.command = "download"
        return message

    async def on_execute(self):
        header = await self.recv_from_agent()
        if not header.success:
            return Failure(header)
        digest = blake3()
        while (reply := await self.recv_from_agent()).data.get("type") == "chunk":
            digest.update(reply.payload.data)
        return Success(data={"header": header.data, "end": reply.data, "read": digest.hexdigest()})
"""


@pytest.fixture(scope="module")
def client(module_fleet):
    folder = module_fleet.folder / "capabilities"
    folder.mkdir()
    (folder / "transcribe.py").write_text(TRANSCRIBING)
    if SPECIFICATION.exists():
        text = SPECIFICATION.read_text(encoding="utf-8")
        example = text[text.index("import pathlib") : text.index("\non_launch¶")]
        (folder / "example.py").write_text(example, encoding="utf-8")
    module_fleet.start_server("--capabilities", folder)
    module_fleet.add_agent("web1", allow=["download"])
    return module_fleet.client()


@pytest.fixture(params=SIZES)
def source(request, tmp_path):
    path = tmp_path / "report.bin"
    path.write_bytes(random.Random(0).randbytes(request.param))
    yield path
    path.unlink()


def test_the_stock_handler_speaks_header_chunks_end(client, source):
    data = ended(client.run("web1", "transcribe", {"source": str(source)})).data
    content = source.read_bytes()
    assert (data["header"]["path"], data["header"]["size"]) == (str(source), len(content))
    assert data["end"]["type"] == "end_of_transfer"
    assert data["end"]["digest"] == data["read"] == blake3(content).hexdigest()


def test_a_missing_file_fails_in_the_header(client, tmp_path):
    task = client.run("web1", "transcribe", {"source": str(tmp_path / "missing")})
    assert "missing" in ended(task, "failed").message


@pytest.mark.skipif(
    not SPECIFICATION.exists(), reason="the specification is not beside the checkout"
)
def test_the_specifications_example_runs_unchanged(client, source):
    assert client.get_capability("download").origin.endswith("example.py")
    task = ended(client.run("web1", "download", {"source": str(source), "destination": "/unused"}))
    assert task.message == "Download of 'report.bin' complete."
    assert [(e.type, e.message) for e in task.events] == [("ARTIFACT", "Downloaded 'report.bin'")]
    if size := source.stat().st_size:
        assert task.progress.percent_complete == 100
        assert task.progress.message.endswith(f"{size}/{size} bytes")
