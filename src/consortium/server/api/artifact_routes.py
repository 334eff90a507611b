"""The REST routes for artifacts."""

import re
import uuid
from typing import Annotated, Any
from urllib.parse import quote

from litestar import Response, delete, get, post
from litestar.params import FromPath, FromQuery, HeaderParameter
from litestar.response import Stream

from consortium.protocol import calls, records
from consortium.protocol.limits import MIB
from consortium.server.api.bridge import BYTES, Http, begun, perform

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


@get("/artifacts")
async def list_artifacts(
    request: Http,
    task_id: FromQuery[str | None] = None,
    owner: FromQuery[str | None] = None,
    before: FromQuery[str | None] = None,
    limit: FromQuery[int] = 100,
) -> list[records.Artifact]:
    """Newest first. For the next page, pass the last id as `before`."""
    return await perform(
        request, calls.ListArtifacts, task_id=task_id, limit=limit, owner=owner, before=before
    )


@post("/artifacts", request_max_body_size=None)
async def upload_artifact(request: Http, name: FromQuery[str]) -> records.Artifact:
    """Store the request's body."""
    artifact = await perform(request, calls.CreateArtifact, name=name, key=str(uuid.uuid4()))
    offset = 0
    async for data in request.stream():
        await perform(
            request, calls.AppendArtifact, artifact_id=artifact.id, offset=offset, data=data
        )
        offset += len(data)
    return await perform(request, calls.FinishArtifact, artifact_id=artifact.id)


@get("/artifacts/{artifact_id:str}")
async def get_artifact(request: Http, artifact_id: FromPath[str]) -> records.Artifact:
    """Its record: name, size, digest and whether it is complete."""
    return await perform(request, calls.GetArtifact, artifact_id=artifact_id)


@get("/artifacts/{artifact_id:str}/content", media_type=BYTES)
async def read_artifact(
    request: Http,
    artifact_id: FromPath[str],
    wanted: Annotated[str | None, HeaderParameter(name="Range")] = None,
) -> Response[Any]:
    """The bytes that it has now, as an attachment. One `Range` is honoured."""
    artifact = await perform(request, calls.GetArtifact, artifact_id=artifact_id)
    size, status = artifact.size, 200
    start, stop = 0, size
    headers = {
        "Accept-Ranges": "bytes",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(artifact.name, safe='')}",
    }
    if (asked := _RANGE.fullmatch(wanted or "")) and any(asked.groups()):
        first, last = asked.groups()
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= stop:
            return Response(b"", status_code=416, headers={"Content-Range": f"bytes */{size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
    headers["Content-Length"] = str(stop - start)

    async def read(offset: int) -> bytes:
        part = {"artifact_id": artifact_id, "offset": offset, "size": min(MIB, stop - offset)}
        return (await perform(request, calls.ReadArtifact, **part)).data

    chunks = (await read(offset) for offset in range(start, stop, MIB))
    return Stream(await begun(chunks), status_code=status, headers=headers, media_type=BYTES)


@delete("/artifacts/{artifact_id:str}")
async def delete_artifact(request: Http, artifact_id: FromPath[str]) -> None:
    """Remove its record and bytes. It is refused while the artifact's task runs."""
    await perform(request, calls.DeleteArtifact, artifact_id=artifact_id)
