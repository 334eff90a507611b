import asyncio
from contextlib import ExitStack, asynccontextmanager

import pytest

from consortium.errors import ConsortiumError, InvalidRequestError, UnavailableError
from consortium.protocol.limits import MIB
from consortium.server.artifacts import parts
from consortium.server.artifacts.opening import open_bucket
from consortium.server.artifacts.service import derive_id
from tests.processes import async_wait_until, free_address
from tests.server.artifacts.conftest import IN_S3, content_of, stored

ID = derive_id("one")


@pytest.mark.parametrize(
    "url",
    [
        "s3://",
        "s3:///prefix",
        "s3://key:hunter2@bucket/prefix",
        "s3://bucket:9000/prefix",
        "s3://bucket/a/../b",
        "s3://bucket/a//b",
        "s3://bucket/a#b",
        "s3://bucket?secret=hunter2",
        "s3://bucket?endpoint=localhost:9000",
        "s3://bucket?endpoint=http://a:hunter2@localhost",
        "s3://bucket?region=",
        "s3://[bucket",
        "gs://bucket",
        "/a/folder",
    ],
)
def test_a_wrong_url_is_refused_and_no_secret_is_repeated(bucket_url, url):
    with pytest.raises(InvalidRequestError) as refusal:
        open_bucket(url)
    assert "hunter2" not in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("endpoint", ["127.0.0.1:9", "http://", "http://127.0.0.1:99999"])
def test_a_wrong_endpoint_in_the_environment_is_refused(bucket_url, monkeypatch, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    with pytest.raises(InvalidRequestError, match="AWS_ENDPOINT_URL"):
        open_bucket(bucket_url)


@IN_S3
async def test_the_endpoint_in_the_url_comes_first(installation, seaweed, monkeypatch):
    with ExitStack() as cleanup:
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, f"http://{free_address(cleanup)}")
        monkeypatch.delenv("AWS_ALLOW_HTTP")
        installation.url += f"/a%20b/?endpoint=http://{seaweed.address}&region=eu-west-1"
        node = await installation.node()
    await stored(node, ID, b"abc")
    assert await content_of(node, ID) == b"abc"


@IN_S3
@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
async def test_wrong_keys_stop_the_start(installation, monkeypatch, name):
    monkeypatch.setenv(name, "wrong")
    with pytest.raises(ConsortiumError, match=r"^Cannot write to s3://\S+: 403 \w+\. Check AWS_"):
        await installation.node()


@asynccontextmanager
async def mock_s3(answer):
    """Yields a URL. `answer(method)` gives each response's status and S3's code."""

    async def serve(reader, writer):
        method = (await reader.readuntil(b"\r\n\r\n")).split()[0].decode()
        await reader.readexactly(1 if method == "PUT" else 0)
        status, code = answer(method)
        body = f"<Error><Code>{code}</Code></Error>" if code else ""
        headers = f"ETag: a\r\nConnection: close\r\nContent-Length: {len(body)}"
        writer.write(f"HTTP/1.1 {status} -\r\n{headers}\r\n\r\n{body}".encode())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"s3://bucket?endpoint=http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (404, "NoSuchBucket", "404 NoSuchBucket. Create the bucket"),
        (400, "ExpiredToken", "400 ExpiredToken. Check"),
        (301, "", "Check the endpoint, the region"),
    ],
)
async def test_a_refusal_is_not_waited_out(bucket_url, status, code, advice):
    async with mock_s3(lambda _: (status, code)) as url:
        with pytest.raises(ConsortiumError, match=advice):
            await open_bucket(url).put("key", b"x")


@pytest.mark.parametrize(
    "trouble",
    [
        [(503, "SlowDown")],
        [(400, "InvalidRequest")],
        [(400, "RequestTimeout")],
        [(500, ""), (403, "")],
        [(200, ""), (404, "")],
    ],
)
async def test_a_write_is_repeated_until_it_is_kept(bucket_url, trouble):
    answers, asked = iter(trouble), []

    def answer(method):
        asked.append(method)
        return next(answers, (200, ""))

    async with mock_s3(answer) as url:
        await open_bucket(url).put("key", b"x")
    assert asked[len(trouble) :] == ["PUT", "HEAD"]


@IN_S3
async def test_an_endpoint_that_does_not_answer_stops_the_start(installation, monkeypatch):
    monkeypatch.setattr(parts, "_START_SECONDS", 0.2)
    with ExitStack() as cleanup:
        installation.url += f"?endpoint=http://{free_address(cleanup)}"
        with pytest.raises(UnavailableError, match=r"^Cannot reach s3://.*refused.*\.$"):
            await installation.node()


@IN_S3
async def test_keys_that_stop_working_fail_the_artifact_clearly(installation, node, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    node.store.parts.bucket = open_bucket(installation.url)
    with pytest.raises(ConsortiumError, match=r"not safely stored.*403"):
        await stored(node, ID, b"abc")
    assert not list(node.data.glob("scratch/*"))


@IN_S3
async def test_writers_and_readers_wait_out_an_outage(node, seaweed, caplog):
    await stored(node, derive_id("before"), b"abc")
    content = bytes(range(256)) * (48 * MIB // 256)
    seaweed.kill()
    try:
        storing = asyncio.create_task(stored(node, ID, content))
        reading = asyncio.create_task(content_of(node, derive_id("before")))
        await async_wait_until(lambda: "wait until their store is back" in caplog.text)
        await async_wait_until(lambda: node.artifacts.space.used > 32 * MIB)
        assert node.artifacts.growing[ID].record.size <= 33 * MIB
    finally:
        await asyncio.to_thread(seaweed.start)
    await storing
    assert (await reading, await content_of(node, ID)) == (b"abc", content)
