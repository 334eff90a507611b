"""What each route does. Who may call it is tested with the roles."""

import json
import logging
import os

import pytest
import pytest_asyncio

from consortium.framework.agents import Success
from consortium.protocol.limits import MAX_FRAME, MIB
from tests.processes import async_wait_until
from tests.server.rig import Rig, held

pytestmark = pytest.mark.asyncio(loop_scope="module")
PING = {"target": "test-agent", "capability": "ping", "wait": True}
JSON = {"Content-Type": "application/json"}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rig():
    async with Rig() as rig:
        yield rig


@pytest_asyncio.fixture(loop_scope="module")
async def http(rig, caplog):
    async with rig.http() as http:
        yield http
    assert not [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]


def body(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refused(response, status=400, code="invalid"):
    error = body(response, status)
    assert error["error"] == code and 0 < len(error["message"]) < 5000
    return error["message"]


async def test_server_capabilities_and_description(http):
    assert body(await http.get("/server"))["user"] == "admin"
    ping = body(await http.get("/capabilities/ping"))
    assert ping in body(await http.get("/capabilities"))
    assert "Did you mean 'ping'" in refused(await http.get("/capabilities/pign"), 404, "not_found")
    assert "/api/v1/tasks/{task_id}" in body(await http.get("/openapi.json"))["paths"]
    refused(await http.get("/nothing"), 404, "not_found")
    refused(await http.put("/tasks"), 405)


async def test_submitting_listing_and_paging(http):
    ids = [body(await http.post("/tasks", json=PING), 201)[0]["id"] for _ in range(3)]
    assert body(await http.get(f"/tasks/{ids[0]}"))["state"] == "succeeded"
    query = {"agent": "test-agent", "capability": "ping", "state": "succeeded", "limit": 1}
    for more, expected in (({}, ids[2]), ({"before": ids[2]}, ids[1])):
        (task,) = body(await http.get("/tasks", params=query | more))
        assert task["id"] == expected
    assert body(await http.get("/tasks?agent=nobody")) == []


async def test_an_idempotency_key_makes_one_task(http):
    key = {"Idempotency-Key": "once"}
    first, again = [body(await http.post("/tasks", json=PING, headers=key), 201) for _ in range(2)]
    assert first == again
    other = PING | {"capability": "facts"}
    refused(await http.post("/tasks", json=other, headers=key), 409, "conflict")


async def test_waiting_and_cancelling(rig, http):
    _, wait = held()
    path = f"/tasks/{(await rig.start(wait, wait)).id}"
    assert body(await http.get(f"{path}?wait=0.05"))["state"] in ("queued", "running")
    body(await http.post(f"{path}/cancel"))
    assert body(await http.get(f"{path}?wait=20"))["state"] == "cancelled"
    assert body(await http.post(f"{path}/cancel"))["state"] == "cancelled"


async def test_events_are_live_and_output_is_exact(rig, http):
    release, wait = held()

    async def execute(self):
        self.event_logger.info("first")
        await wait(self)
        self.event_logger.info("second", {"bytes": b"\xff"})
        await self.write_output(b"a\xffb")
        await self.write_output(b"oops", "stderr")
        return Success(data={"bytes": b"\xff"})

    path = f"/tasks/{(await rig.start(execute)).id}"
    async with http.stream("GET", f"{path}/events") as response:
        lines = response.aiter_lines()
        assert json.loads(await anext(lines))["message"] == "first"
        release.set()
        assert [json.loads(line)["message"] async for line in lines] == ["second"]
    assert body(await http.get(f"{path}/events?after=1"))["data"] == {"bytes": "/w=="}
    for query, expected in (("", b"a\xffb"), ("offset=2", b"b"), ("stream=stderr", b"oops")):
        assert (await http.get(f"{path}/output?{query}")).content == expected
    (artifact,) = body(await http.get(path))["artifacts"]
    await http.delete(f"/artifacts/{artifact['id']}")
    assert "stdout" in refused(await http.get(f"{path}/output"), 404, "not_found")
    assert (await http.get(f"{path}/output?stream=stderr")).content == b"oops"


async def test_invites_agents_labels_and_revocation(rig, http):
    invite = body(await http.post("/invites", json={"labels": {"a": "1", "b": "2"}}), 201)
    await rig.enrol("0777", invite["token"])
    agent = body(await http.patch("/agents/0777/labels", json={"a": None, "c": "3"}))
    assert agent["labels"] == {"b": "2", "c": "3"}
    assert body(await http.get("/agents?target=c=3")) == [body(await http.get("/agents/0777"))]
    assert len(body(await http.get("/agents"))) == 2
    assert (await http.delete("/agents/0777")).status_code == 204
    refused(await http.get("/agents/0777"), 404, "not_found")


async def test_an_artifact_is_an_attachment_whatever_its_name(http):
    data, name = os.urandom(MAX_FRAME + 5), '../a"\r\nb.html'
    artifact = body(await http.post("/artifacts", params={"name": name}, content=data), 201)
    path = f"/artifacts/{artifact['id']}"
    assert (artifact["name"], artifact["size"], artifact["complete"]) == (name, len(data), True)
    assert body(await http.get("/artifacts?limit=1")) == [body(await http.get(path))] == [artifact]
    response = await http.get(f"{path}/content")
    assert response.content == data
    headers = response.headers
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''..%2Fa%22%0D%0Ab.html"
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert (await http.delete(path)).status_code == 204
    refused(await http.get(f"{path}/content"), 404, "not_found")


async def test_a_body_that_ends_just_past_one_read_is_not_left_waiting(http):
    for size in [MIB // 4, MIB // 2, MIB, MIB + 1] * 10:
        response = await http.post("/artifacts?name=a", content=bytes(size), timeout=10)
        assert body(response, 201)["size"] == size


async def test_a_client_that_leaves_during_an_upload_is_no_fault_of_the_servers(rig, http):
    async def chunks():
        yield b"some"
        await async_wait_until(arrived)
        raise InterruptedError

    async def arrived():
        return [each for each in await rig.client.list_artifacts() if each.size == 4]

    with pytest.raises(InterruptedError):
        await http.post("/artifacts?name=left", content=chunks())
    assert not (await arrived())[0].complete


async def test_an_empty_artifact_and_a_damaged_one(rig, http):
    empty, damaged = [await rig.client.put_artifact("a", data) for data in (b"", b"abc")]
    assert (await http.get(f"/artifacts/{empty.id}/content")).content == b""
    os.truncate(rig.server_folder / "artifacts" / damaged.id, 1)
    assert "damaged" in refused(await http.get(f"/artifacts/{damaged.id}/content"), 409, "conflict")


@pytest.mark.parametrize(
    ("wanted", "status", "content", "stated"),
    [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=10-", 416, b"", "bytes */10"),
        ("bytes=-0", 416, b"", "bytes */10"),
        *[(text, 200, b"0123456789", None) for text in ("bytes=-", "bytes=0-1,4-5", "lines=1-2")],
    ],
)
async def test_ranges(rig, http, wanted, status, content, stated):
    artifact = await rig.client.put_artifact("digits", b"0123456789")
    response = await http.get(f"/artifacts/{artifact.id}/content", headers={"Range": wanted})
    assert (response.status_code, response.content) == (status, content)
    assert response.headers.get("Content-Range") == stated


def with_arguments(text):
    return b'{"target": "test-agent", "capability": "ping", "arguments": {"a": %s}}' % text


BAD_BODIES = {
    "empty": b"",
    "cut": b'{"target": ',
    "null": b"null",
    "a list": b"[]",
    "not UTF-8": b'{"\xff": "\xff"}',
    "a lone surrogate": b'{"\\ud800": "1"}',
    "a wrong type": b'{"target": 1, "uses": "x"}',
    "a long key": b'{"%s": 1}' % (b"k" * 100_000),
    "deep": b"[" * 100_000 + b"]" * 100_000,
    "deep arguments": with_arguments(b"[" * 100_000 + b"]" * 100_000),
    "fairly deep arguments": with_arguments(b"[" * 500 + b"]" * 500),
    "a huge number": with_arguments(b"9" * 5000),
    "out of bounds": b'{"uses": 0, "ttl": -1}',
}
BODY_ROUTES = [("POST", "/tasks"), ("POST", "/invites"), ("PATCH", "/agents/test-agent/labels")]


@pytest.mark.parametrize("case", BAD_BODIES)
async def test_a_bad_body(http, case):
    for method, path in BODY_ROUTES:
        refused(await http.request(method, path, content=BAD_BODIES[case], headers=JSON))


async def test_an_oversized_body_with_and_without_a_stated_length(http):
    async def unstated():
        yield bytes(MAX_FRAME + 1)

    for method, path in BODY_ROUTES:
        for content in (bytes(MAX_FRAME + 1), unstated()):
            response = await http.request(method, path, content=content, headers=JSON)
            assert "16 MiB" in refused(response, 413, "limit")


@pytest.mark.parametrize(
    "query",
    [
        *("tasks?limit=0", "tasks?limit=x", f"tasks?limit={10**30}", "tasks?state=odd"),
        *("tasks/x?wait=nan", "tasks/x?wait=-1", "artifacts?limit=-1", "agents?target=a,"),
        *("tasks/{}/output?stream=x", f"tasks/{{}}/output?offset={10**30}"),
        *("tasks/{}/events?after=-1", f"tasks/{'x' * 300}"),
    ],
)
async def test_a_bad_query(rig, http, query):
    refused(await http.get("/" + query.format((await rig.run("ping")).id)))


@pytest.mark.parametrize(
    "odd", ["nothing", "%00", "%ff", "%27%20OR%201", "%ED%A0%80", "..%2F..%2Fx"]
)
async def test_no_described_route_fails_on_an_odd_name_or_body(http, odd):
    for path, methods in body(await http.get("/openapi.json"))["paths"].items():
        if "{" in path:
            url = "/".join(odd if "{" in part else part for part in path.split("/")[3:])
            for method in methods:
                response = await http.request(method, f"/{url}", json={})
                assert response.status_code < 500, (method, path, response.text)
