import asyncio
from contextlib import suppress

from consortium.errors import ConsortiumError
from consortium.framework.agents import BaseAgentCapability, Failure, Success, TaskStreamClosedError
from consortium.framework.options import SingleValueOption
from consortium.support.display import format_size
from consortium.support.transfer.chunks import chunk_message, is_compressible


class Upload(BaseAgentCapability):
    name = "upload"
    description = "Copy an artifact to the host, as a file or, if it is a tar, as a tree."
    mitre_attack_techniques = {"T1105"}
    resumable = True
    options = {
        SingleValueOption(name="artifact", description="The artifact's id.", required=True),
        SingleValueOption(
            name="destination",
            description="Path on the host: a folder to land in, or the name to take.",
            required=True,
            minimum_length=1,
        ),
        SingleValueOption(
            name="mode",
            description="Octal, like 0640. Default: that of the file it replaces, else 0644.",
            validating_regex="0?[0-7]{3,4}",
        ),
        SingleValueOption(
            name="owner", description="The user to give it to, with that user's group."
        ),
        SingleValueOption(
            name="mtime_ns",
            description="Its modification time, in nanoseconds since 1970. Default: now.",
            value_type=int,
        ),
        SingleValueOption(
            name="unpack",
            description="The artifact is a tar: land its members, with their own modes and times.",
            value_type=bool,
            default_value=False,
        ),
        SingleValueOption(
            name="compress",
            description="Compress on the link what shrinks well.",
            value_type=bool,
            default_value=True,
        ),
    }

    async def on_execute(self) -> Success | Failure:
        arguments = self.task.arguments
        if arguments["unpack"] and arguments.keys() & {"mode", "mtime_ns"}:
            return Failure(message="A tar holds its own modes and times: give none with unpack.")
        # The host may refuse at any moment, also while the artifact's writer is idle.
        sending = asyncio.create_task(self._send())
        answer = asyncio.create_task(self.recv_from_agent())
        try:
            await asyncio.wait([sending, answer], return_when=asyncio.FIRST_COMPLETED)
            if sending.done() and (problem := sending.result()) and not answer.done():
                return Failure(message=f"Cannot upload the artifact: {problem}")
            reply = await answer
        finally:
            sending.cancel()
            answer.cancel()
        if not reply.success:
            return Failure(reply)
        self.event_logger.update_progress(100, format_size(self.task.state.get("sent", 0)))
        return Success(reply)

    async def _send(self) -> str | None:
        """Returns why the artifact cannot be read, if it cannot."""
        try:
            # A host that has stopped reading says why in its answer.
            with suppress(TaskStreamClosedError):
                await self._send_artifact()
        except ConsortiumError as error:
            return str(error)
        return None

    async def _send_artifact(self) -> None:
        arguments, state, artifacts = self.task.arguments, self.task.state, self.services.artifacts
        artifact = await artifacts.get(arguments["artifact"])
        if "sent" not in state:
            await self.send_to_agent({"name": artifact.name})
            state["sent"] = 0
        async for chunk in artifacts.read(artifact.id, state["sent"]):
            if arguments["compress"] and is_compressible(chunk):
                message = await asyncio.to_thread(chunk_message, chunk, compress=True)
            else:
                message = chunk_message(chunk, compress=False)
            await self.send_to_agent(*message)
            state["sent"] = sent = state["sent"] + len(chunk)
            percent = 100 * sent / artifact.size if artifact.complete else None
            self.event_logger.update_progress(percent, format_size(sent), {"bytes": sent})
            self.checkpoint_if_due()
        digest = (await artifacts.get(artifact.id)).digest
        await self.send_to_agent({"type": "end_of_transfer", "digest": digest})
