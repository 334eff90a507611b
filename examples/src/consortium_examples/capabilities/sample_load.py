"""A stream that outlasts the server: all that must survive is in `state` or in the artifact."""

from consortium.framework.agents import BaseAgentCapability, Failure, Success, SupportedOS
from consortium.framework.options import SingleValueOption

SAMPLES_PER_CHECKPOINT = 20


class SampleLoad(BaseAgentCapability):
    name = "sample_load"
    description = "Record the host's load average in load.csv."
    supported_oses = {SupportedOS.LINUX, SupportedOS.MACOS}
    resumable = True
    options = [
        SingleValueOption(
            name="samples",
            description="How many to take.",
            value_type=int,
            default_value=60,
            greater_than=0,
        ),
        SingleValueOption(
            name="interval",
            description="Seconds between them.",
            value_type=float,
            default_value=1,
            greater_than_or_equal_to=0.01,
        ),
    ]

    async def on_execute(self) -> Success | Failure:
        # After a restart this runs again, with `state` and the artifact as at the last checkpoint.
        state = self.task.state
        table = self.services.artifacts.create("load.csv")
        if not state:
            state.update(samples=0, peak=0.0)
            await table.write(b"number,time,load\n")
        else:
            self.event_logger.info(f"Resumed after {state['samples']} samples.")
        while state["samples"] < self.task.arguments["samples"]:
            reply = await self.recv_from_agent()
            if not reply.success:
                return Failure(reply)
            await table.write("{number:d},{time:.3f},{load:.2f}\n".format(**reply.data).encode())
            state["samples"] += 1
            state["peak"] = max(state["peak"], reply.data["load"])
            # Here, where `state` and the artifact account for every message read.
            if state["samples"] % SAMPLES_PER_CHECKPOINT == 0:
                await self.checkpoint()
            self.event_logger.update_progress(
                100 * state["samples"] / self.task.arguments["samples"]
            )
        return Success(message=f"The load peaked at {state['peak']:.2f}.", data=state)
