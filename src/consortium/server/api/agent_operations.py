"""The calls about agents."""

from consortium.protocol import calls, records
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.paging import page
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.resources import Resources


class AgentOperations:
    def __init__(self, resources: Resources, dispatcher: Dispatcher) -> None:
        self._roster = resources.roster
        self._writer = resources.database.writer
        self._dispatcher = dispatcher

    async def select(self, _: Caller, call: calls.ListAgents) -> list[records.Agent]:
        members = [m for m in self._roster.select(call.target) if call.online in (None, m.online)]
        return [each.record() for each in page(members, lambda m: m.name, call.after, call.limit)]

    async def count(self, _: Caller, call: calls.CountAgents) -> records.AgentCount:
        online = [member.online for member in self._roster.select(call.target)]
        return records.AgentCount(online.count(True), online.count(False))

    async def get(self, _: Caller, call: calls.GetAgent) -> records.Agent:
        return self._roster.get(call.name).record()

    async def wait(self, _: Caller, call: calls.WaitAgents) -> list[records.Agent]:
        members = await self._roster.wait_online(call.target, call.timeout)
        return [member.record() for member in members]

    async def label(self, caller: Caller, call: calls.LabelAgent) -> records.Agent:
        member = self._roster.get(call.name)
        await self._roster.label(caller.name, member, call.set, call.remove)
        return member.record()

    async def revoke(self, caller: Caller, call: calls.RevokeAgent) -> None:
        member = self._roster.get(call.name)
        self._writer.write(*member.revocation())
        self._writer.write(*audit.entry(caller.name, "agent.revoked", agent=member.name))
        # Out of service before the commit: a revocation must hold even while the disk is full.
        self._dispatcher.dismiss(member)
        await self._writer.synced()
