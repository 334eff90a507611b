"""The server's half of the soak's own tasks."""

from consortium.framework.agents import BaseAgentCapability, Success, TaskLaunchMessageModel
from consortium.framework.options import SingleValueOption

_LEDGER = [
    SingleValueOption(name="ledger", description="The file that starts are noted in."),
    SingleValueOption(name="token", description="What to note."),
]


class Mark(BaseAgentCapability):
    name = "mark"
    resumable = True
    options = _LEDGER


class Turns(BaseAgentCapability):
    name = "turns"
    resumable = True
    options = [
        *_LEDGER,
        SingleValueOption(name="turns", description="How many exchanges.", value_type=int),
    ]

    async def on_execute(self) -> Success:
        state = self.task.state
        replies = state.setdefault("replies", [])
        while len(replies) < self.task.arguments["turns"]:
            self.event_logger.info(str(len(replies)))
            reply = await self.send_and_recv_from_agent({"turn": len(replies)})
            replies.append(reply.data["heard"])
            if self.resumable and len(replies) % 3 == 0:
                await self.checkpoint()
        return Success(data=state)


class FragileTurns(Turns):
    name = "fragile_turns"
    resumable = False

    async def on_launch(self, message: TaskLaunchMessageModel) -> TaskLaunchMessageModel:
        message.command = Turns.name
        return message


class Step(BaseAgentCapability):
    name = "step"
    resumable = True
    options = _LEDGER
