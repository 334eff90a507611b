import json

import pytest
from blake3 import blake3

from consortium.errors import InvalidRequestError
from tests.trees import MIB, names, noise


def test_put_list_get_and_delete(web, tmp_path):
    (tmp_path / "file").write_bytes(content := noise(2 * MIB + 1))
    put = web.cli("artifacts", "put", tmp_path / "file", "--name", "../a\x1b")
    artifact_id = put.stdout.decode().strip()
    listed = [
        json.loads(line) for line in web.cli("artifacts", "list", "--json").stdout.splitlines()
    ]
    assert {each["id"]: each["digest"] for each in listed}[artifact_id] == blake3(
        content
    ).hexdigest()
    assert rb"../a\x1b" in web.cli("artifacts", "list").stdout

    assert web.cli("artifacts", "get", artifact_id).stdout == content
    (out := tmp_path / "out").mkdir()
    for output in (out, out / "named"):
        assert web.cli("artifacts", "get", artifact_id, "-o", output).returncode == 0
    assert {path.name: path.read_bytes() for path in out.iterdir()} == {
        artifact_id: content,
        "named": content,
    }

    assert web.cli("artifacts", "delete", artifact_id).returncode == 0
    assert web.cli("artifacts", "get", artifact_id, "-o", tmp_path / "gone").returncode == 2
    assert names(tmp_path) == ["file", "out"]


def test_a_put_that_fails_stores_nothing(web, tmp_path):
    before = web.client().list_artifacts()
    for path in (tmp_path, tmp_path / "missing", "/proc/1/mem"):
        done = web.cli("artifacts", "put", path)
        assert done.returncode != 0 and done.stderr.startswith(b"Error: ")
    assert web.client().list_artifacts() == before


def test_an_incomplete_artifact_is_never_fetched_as_whole(web, tmp_path):
    client = web.client()
    artifact = client.create_artifact("half")
    with pytest.raises(InvalidRequestError, match="incomplete"):
        client.write_artifact(artifact.id, [b"the start"], digest=lambda: "0" * 64)
    shown = web.cli("artifacts", "get", artifact.id)
    assert (shown.returncode, shown.stdout) == (1, b"the start")
    assert b"incomplete" in shown.stderr
    assert web.cli("artifacts", "get", artifact.id, "-o", tmp_path / "half").returncode == 1
    assert names(tmp_path) == []
