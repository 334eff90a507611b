"""A harness with several users."""

from contextlib import AsyncExitStack
from itertools import count

import msgspec
from msgspec.structs import replace

from consortium.client import AsyncClient
from consortium.protocol.access import ApprovalRule, RoleDefinition
from tests.processes import async_wait_until
from tests.server.rig import Rig


class Office(Rig):
    async def __aenter__(self):
        self._clients, self._numbers = AsyncExitStack(), count(1)
        return await super().__aenter__()

    async def __aexit__(self, *error):
        await self._clients.aclose()
        await super().__aexit__(*error)

    async def signed_in(self, token):
        client = AsyncClient(replace(self.client.profile, token=token))
        return await self._clients.enter_async_context(client)

    async def user(self, *grants, role=None, rights=(), **options):
        """A new user's client, with a stock role or one made of `grants`. It has `.name`."""
        name = f"user{next(self._numbers)}"
        if role is None:
            made = msgspec.convert({"grants": grants, "rights": rights}, RoleDefinition)
            role = (await self.client.save_role(f"role-of-{name}", made.grants, made.rights)).name
        issued = await self.client.add_user(name, role, **options)
        client = await self.signed_in(issued.token)
        client.name, client.token_id = name, issued.id
        return client

    def http_as(self, token):
        http = self.http()
        del http.headers["Authorization"]
        http.headers.update({"Authorization": f"Bearer {token}"} if token else {})
        return http

    async def require_approval(self, *capabilities, **narrowing):
        rule = ApprovalRule(f"rule{next(self._numbers)}", list(capabilities), **narrowing)
        await self.client.save_approval_rule(rule)

    async def held(self, task, revision=1):
        """The task, once it awaits approval of that revision."""

        async def found():
            now = await self.client.get_task(task.id)
            assert not now.state.is_final, now.message
            return (now.state, now.approval.revision) == ("awaiting_approval", revision) and now

        return await async_wait_until(found)

    async def audit_lines(self, **filters):
        await self.server.resources.database.writer.synced()
        return await self.client.read_audit(limit=10_000, **filters)

    async def audit(self, **filters):
        return [msgspec.json.decode(line) for line in await self.audit_lines(**filters)]


def grant(actions, capabilities, target="*", **arguments):
    listed = {"actions": actions.split(), "capabilities": capabilities.split()}
    return {**listed, "target": target, "arguments": arguments or None}
