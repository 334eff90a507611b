from typing import Any

import msgspec

from consortium.errors import ConsortiumError, ProtocolError
from consortium.framework.agents import (
    ArtifactWriter,
    BaseAgentCapability,
    Failure,
    Success,
    TaskOutputMessageModel,
)
from consortium.framework.options import SingleValueOption
from consortium.support.display import format_size, printable
from consortium.support.transfer.chunks import Ending, Header, chunk_of, parse
from consortium.support.transfer.names import has_wildcard


class Download(BaseAgentCapability):
    name = "download"
    description = "Copy a file from the host into an artifact; a tree or a glob, as one tar."
    mitre_attack_techniques = {"T1005"}
    resumable = True
    options = {
        SingleValueOption(
            name="source", description="Path on the host.", required=True, minimum_length=1
        ),
        SingleValueOption(
            name="destination",
            description="Also keep it in this folder of the server's download area.",
        ),
        SingleValueOption(
            name="recursive",
            description="Allow folders, with all that they hold.",
            value_type=bool,
            default_value=False,
        ),
        SingleValueOption(
            name="glob",
            description="Read *, ? and [abc] in the source as wildcards.",
            value_type=bool,
            default_value=False,
        ),
        SingleValueOption(
            name="compress",
            description="Compress on the link what shrinks well. The artifact is the same.",
            value_type=bool,
            default_value=True,
        ),
    }

    async def on_execute(self) -> Success | Failure:
        try:
            return await self._download()
        except ConsortiumError as error:
            return Failure(message=str(error))

    async def _download(self) -> Success:
        if (folder := self.task.arguments.get("destination")) is not None:
            self.services.artifacts.check_export(folder)
        state = self.task.state
        if is_new := "header" not in state:
            state["header"] = (await self._next_message()).data
        header = parse(state["header"], Header)
        artifact = self.services.artifacts.create(_artifact_name(header))
        try:
            if is_new:
                # `cp` learns from this event what to read.
                about = {"artifact": artifact.id, **msgspec.structs.asdict(header)}
                self.event_logger.info(f"Downloading {printable(header.path)}.", about)
            return await self._finish(header, await self._receive(header, artifact), artifact)
        except BaseException:
            artifact.discard()
            raise

    async def _next_message(self) -> TaskOutputMessageModel:
        reply = await self.recv_from_agent()
        if not reply.success:
            raise ConsortiumError(reply.message)
        return reply

    async def _receive(self, header: Header, artifact: ArtifactWriter) -> Ending:
        while (reply := await self._next_message()).data.get("type") == "chunk":
            if reply.payload is None or reply.payload.is_streamed:
                raise ProtocolError("The host sent a chunk whose bytes are not in its message.")
            await artifact.write(chunk_of(reply.data, reply.payload.data))
            percent = 100 * artifact.size / header.size if header.size else None
            self.event_logger.update_progress(percent, format_size(artifact.size))
            self.checkpoint_if_due()
        return parse(reply.data, Ending)

    async def _finish(self, header: Header, end: Ending, artifact: ArtifactWriter) -> Success:
        if end.digest != artifact.digest:
            raise ProtocolError("What arrived differs from what the host read. Try again.")
        await artifact.close()
        data: dict[str, Any] = {
            "artifact": artifact.id,
            "path": header.path,
            "size": artifact.size,
            "digest": end.digest,
        }
        data |= {"files": end.files} if header.archive else {"changed": end.changed}
        if (folder := self.task.arguments.get("destination")) is not None:
            data["saved_as"] = await self.services.artifacts.export(artifact.id, folder)
        for warning in end.warnings:
            self.event_logger.warning(warning)
        summary = f"Downloaded {printable(header.path)} ({format_size(artifact.size)})."
        self.event_logger.update_progress(100, format_size(artifact.size))
        self.event_logger.artifact(summary, {"artifact": artifact.id})
        return Success(message=summary, data=data)


def _artifact_name(header: Header) -> str:
    if not header.archive:
        return header.name
    return ("files" if header.name == "." or has_wildcard(header.name) else header.name) + ".tar"
