from consortium.framework.agents import BaseAgentCapability, Failure, Success
from consortium.framework.options import SingleValueOption


class Tail(BaseAgentCapability):
    name = "tail"
    description = "Print a file's last lines, and optionally follow it."
    mitre_attack_techniques = {"T1005"}
    resumable = True
    options = {
        SingleValueOption(
            name="path", description="Path on the host.", required=True, minimum_length=1
        ),
        SingleValueOption(
            name="lines",
            description="How many lines to start with.",
            value_type=int,
            default_value=10,
            greater_than_or_equal_to=0,
        ),
        SingleValueOption(
            name="follow",
            description="Go on until cancelled, through rotation and truncation.",
            value_type=bool,
            default_value=False,
        ),
    }

    async def on_execute(self) -> Success | Failure:
        while (reply := await self.recv_from_agent()).success:
            if reply.payload:
                async for chunk in reply.payload:
                    await self.write_output(chunk)
            elif reply.message:
                self.event_logger.info(reply.message)
            else:
                return Success()
            self.checkpoint_if_due()
        return Failure(reply)
