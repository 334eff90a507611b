"""The REST routes for the server, its agents and its capabilities."""

import msgspec
from litestar import delete, get, patch, post
from litestar.params import FromPath, FromQuery, JSONBody

from consortium.protocol import calls, records
from consortium.server.api.bridge import Http, perform


class NewInvite(msgspec.Struct, forbid_unknown_fields=True):
    labels: dict[str, str] = {}
    uses: int = 1
    ttl: calls.Seconds = 3600
    replace: calls.Text | None = None


@get("/server")
async def get_server(request: Http) -> records.ServerInfo:
    """The server's version, who the caller is, and the capability files that did not load."""
    return await perform(request, calls.GetServerInfo)


@get("/agents")
async def list_agents(
    request: Http,
    target: FromQuery[str | None] = None,
    online: FromQuery[bool | None] = None,
    after: FromQuery[str | None] = None,
    limit: FromQuery[int] = calls.DEFAULT_PAGE,
) -> list[records.Agent]:
    """By name. For the next page, pass the last name as `after`."""
    return await perform(
        request, calls.ListAgents, target=target, online=online, after=after, limit=limit
    )


@get("/agent-counts")
async def count_agents(request: Http, target: FromQuery[str | None] = None) -> records.AgentCount:
    """How many are online, and how many offline."""
    return await perform(request, calls.CountAgents, target=target)


@get("/agents/{name:str}")
async def get_agent(request: Http, name: FromPath[str]) -> records.Agent:
    """One agent, with its facts and the handlers that its host last said it allows."""
    return await perform(request, calls.GetAgent, name=name)


@patch("/agents/{name:str}/labels")
async def label_agent(
    request: Http, name: FromPath[str], data: JSONBody[dict[str, str | None]]
) -> records.Agent:
    """Set labels. A null value removes one."""
    kept = {key: value for key, value in data.items() if value is not None}
    removed = [key for key in data if key not in kept]
    return await perform(request, calls.LabelAgent, name=name, set=kept, remove=removed)


@delete("/agents/{name:str}")
async def revoke_agent(request: Http, name: FromPath[str]) -> None:
    """Drop the agent's link and refuse its certificate from now on."""
    await perform(request, calls.RevokeAgent, name=name)


@post("/invites")
async def create_invite(request: Http, data: JSONBody[NewInvite]) -> records.Invite:
    """A token that enrols `uses` hosts. `replace` names an agent whose place it gives."""
    return await perform(request, calls.CreateInvite, **msgspec.structs.asdict(data))


@get("/invites")
async def list_invites(
    request: Http, after: FromQuery[str | None] = None, limit: FromQuery[int] = calls.DEFAULT_PAGE
) -> list[records.OpenInvite]:
    """Those that can still enrol a host, by id. For the next page, pass the last id as `after`."""
    return await perform(request, calls.ListInvites, after=after, limit=limit)


@delete("/invites/{invite_id:str}")
async def revoke_invite(request: Http, invite_id: FromPath[str]) -> None:
    """The hosts that it has enrolled stay."""
    await perform(request, calls.RevokeInvite, invite_id=invite_id)


@get("/ca")
async def get_ca(request: Http) -> records.Authorities:
    """The CA and, during a rotation, the old one with the agents that still depend on it."""
    return await perform(request, calls.GetCa)


@post("/ca/rotate", status_code=200)
async def rotate_ca(request: Http) -> records.Authorities:
    """Make a new CA. Each agent moves to it as soon as it is online."""
    return await perform(request, calls.RotateCa)


@post("/ca/retire", status_code=200)
async def retire_ca(request: Http, force: FromQuery[bool] = False) -> records.Authorities:
    """End trust in the old CA. Without `force`, it is refused while agents depend on that."""
    return await perform(request, calls.RetireCa, force=force)


@get("/nodes")
async def list_nodes(request: Http) -> list[records.Node]:
    """The nodes of the cluster, oldest first. A lone server has none."""
    return await perform(request, calls.ListNodes)


@post("/nodes/{name:str}/drain", status_code=200)
async def drain_node(
    request: Http, name: FromPath[str], timeout: FromQuery[calls.Seconds] = 0
) -> records.Node:
    """Send a node's agents to the others. It waits up to `timeout` seconds for the last to go."""
    return await perform(request, calls.DrainNode, name=name, timeout=timeout)


@get("/capabilities")
async def list_capabilities(request: Http) -> list[records.Capability]:
    """Their declarations, with the JSON Schema of their arguments."""
    return await perform(request, calls.ListCapabilities)


@post("/capabilities/reload", status_code=200)
async def reload_capabilities(request: Http) -> list[str]:
    """Read the capability folders again. Answers with a line for each file that did not load."""
    return await perform(request, calls.ReloadCapabilities)


@get("/capabilities/{name:str}")
async def get_capability(request: Http, name: FromPath[str]) -> records.Capability:
    """One declaration, with the JSON Schema of its arguments."""
    return await perform(request, calls.GetCapability, name=name)
