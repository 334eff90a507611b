"""The fleet, one agent, and invites."""

from contextlib import suppress

from consortium.errors import InvalidRequestError, LimitError, NotFoundError
from consortium.protocol import calls
from consortium.protocol.jobs import is_one_name
from consortium.protocol.records import AgentCount, Invite
from consortium.server.console.routing import Reply, action, page
from consortium.server.console.visit import Visit
from consortium.support.durations import parse_duration
from consortium.support.pairs import parse_pair

_RECENT = 10


@page("/")
async def fleet(visit: Visit) -> Reply:
    target = visit.text("target")
    online = {"online": True, "offline": False}.get(visit.raw("state"))
    try:
        if target and is_one_name(target):
            target = await _name_or_part(visit, target)
        count = await visit.call(calls.CountAgents, target=target)
        agents, last = await visit.listing(
            calls.ListAgents, target=target, online=online, after=visit.text("after")
        )
    except (NotFoundError, InvalidRequestError, LimitError) as error:
        count, agents, last = AgentCount(0, 0), [], None
        visit.error = None if isinstance(error, NotFoundError) else error
    return visit.render("fleet", agents=agents, last=last, count=count, target=target)


async def _name_or_part(visit: Visit, word: str) -> str:
    with suppress(NotFoundError):
        return (await visit.call(calls.GetAgent, name=word)).name
    return f"*{word}*"


@page("/agents/{name:str}")
async def agent(visit: Visit) -> Reply:
    found = await visit.call(calls.GetAgent, name=visit.path_params["name"])
    tasks = await visit.call(calls.ListTasks, agent=found.name, limit=_RECENT)
    return visit.render("agent", agent=found, tasks=tasks)


@action("/agents/{name:str}/labels", form_on=agent)
async def label(visit: Visit) -> Reply:
    name, changes = visit.path_params["name"], _labels(visit)
    found = await visit.call(calls.LabelAgent, name=name, set=changes, remove=visit.words("remove"))
    return visit.redirect(f"/agents/{found.name}")


@action("/agents/{name:str}/revoke")
async def revoke(visit: Visit) -> Reply:
    await visit.call(calls.RevokeAgent, name=visit.path_params["name"])
    return visit.redirect("/")


@page("/invites")
async def invites(visit: Visit) -> Reply:
    return await _invites_page(visit, None)


@action("/invites", form_on=invites)
async def invite(visit: Visit) -> Reply:
    uses = visit.number("uses")
    made = await visit.call(
        calls.CreateInvite,
        labels=_labels(visit),
        uses=1 if uses is None else uses,
        ttl=parse_duration(visit.text("ttl") or "1h"),
        replace=visit.text("replace"),
    )
    return await _invites_page(visit, made)


@action("/invites/{id:str}/revoke", form_on=invites)
async def revoke_invite(visit: Visit) -> Reply:
    await visit.call(calls.RevokeInvite, invite_id=visit.path_params["id"])
    return visit.redirect("/invites")


async def _invites_page(visit: Visit, made: Invite | None) -> Reply:
    found, last = await visit.listing(calls.ListInvites, after=visit.text("after"))
    return visit.render("invites", invite=made, invites=found, last=last)


def _labels(visit: Visit) -> dict[str, str]:
    return dict(parse_pair(pair.strip()) for pair in visit.raw("labels").split(",") if pair.strip())
