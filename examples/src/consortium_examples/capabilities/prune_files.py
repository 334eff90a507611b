"""Several turns: the host says what it found, and the server decides how far to go."""

from consortium.framework.agents import BaseAgentCapability, Failure, Success, SupportedOS
from consortium.framework.options import SingleValueOption

BATCH = 100


class PruneFiles(BaseAgentCapability):
    name = "prune_files"
    description = "Remove the old files directly in a folder, unless there are too many."
    supported_oses = {SupportedOS.LINUX, SupportedOS.MACOS}
    options = [
        SingleValueOption(name="folder", description="An absolute path.", required=True),
        SingleValueOption(
            name="days",
            description="How long a file must have gone unchanged.",
            value_type=float,
            default_value=30,
            greater_than=0,
        ),
        SingleValueOption(
            name="at_most",
            description="If more files than this are old, remove none.",
            value_type=int,
            default_value=1000,
            greater_than_or_equal_to=0,
        ),
    ]

    async def on_execute(self) -> Success | Failure:
        reply = await self.recv_from_agent()
        if not reply.success:
            return Failure(reply)
        found, at_most = reply.data["found"], self.task.arguments["at_most"]
        self.event_logger.info(f"Found {found} old files.")
        if found > at_most:
            # Returning ends the conversation, and with it the handler's wait.
            return Failure(message=f"{found} files are old, over at_most={at_most}. All are kept.")
        removed = 0
        for done in range(0, found, BATCH):
            self.event_logger.update_progress(100 * done / found)
            reply = await self.send_and_recv_from_agent({"remove": BATCH})
            if not reply.success:
                return Failure(reply, data={"removed_at_least": removed})
            removed += reply.data["removed"]
        return Success(message=f"Removed {removed} files.", data={"removed": removed})
