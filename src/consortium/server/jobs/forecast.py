"""Which agents a job would go to, and what would become of it on each."""

from consortium.errors import UnreachableError
from consortium.protocol.access import Action
from consortium.protocol.jobs import Forecast, Prospect, Rollout
from consortium.server.access.caller import Caller
from consortium.server.catalogue import BUILT_IN, Offering
from consortium.server.fleet.roster import Member, Roster
from consortium.server.jobs import batches
from consortium.server.jobs.share import paced
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.outcomes import platform_refusal
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import Request


def choose(roster: Roster, target: str, rollout: Rollout) -> tuple[list[Member], list[str]]:
    """The job's agents in the order they start, and the names of those that it skips."""
    batches.check(rollout)
    members = roster.select(target)
    if not rollout.online:
        return members, []
    if not (online := [member for member in members if member.online]):
        raise UnreachableError(f"Every agent that {target!r:.120} matches is offline.")
    return online, [member.name for member in members if not member.online]


async def forecast(
    resources: Resources, caller: Caller, request: Request, rollout: Rollout
) -> list[Forecast]:
    members, skipped = choose(resources.roster, request.target, rollout)
    offering = resources.catalogue.get(request.lookup)
    numbers = batches.batch_numbers(rollout, len(members))
    found = []
    async for member, number in paced(zip(members, numbers, strict=True)):
        obstacles = _obstacles(resources, caller, offering, request, member)
        would = obstacles[0][0] if obstacles else Prospect.RUN
        found.append(Forecast(member.name, number + 1, would, [why for _, why in obstacles]))
    return found + [Forecast(name, None, Prospect.SKIP, ["It is offline."]) for name in skipped]


def _obstacles(
    resources: Resources, caller: Caller, offering: Offering, request: Request, member: Member
) -> list[tuple[Prospect, str]]:
    """The gravest first."""
    found, name = [], offering.cls.name
    if why := permissions.objection(
        resources, caller, Action.RUN, offering.name, member.name, request
    ):
        found.append((Prospect.DENY, f"{caller} may not run it: {why}. That refuses the job."))
    # A host that has never linked has reported nothing to go by.
    reported = bool(member.report.instance)
    if reported and (why := platform_refusal(offering.cls, member)):
        found.append((Prospect.DENY, why))
    if member.report.paused:
        found.append((Prospect.DENY, "The host's owner has paused it."))
    unlisted = reported and name not in member.report.allowed
    keeps_its_handler = offering.launches_as_submitted or offering.origin == BUILT_IN
    if unlisted and keeps_its_handler:
        found.append((Prospect.DENY, f"The host's policy does not allow {name}."))
    if not member.online and not request.queue_for:
        found.append((Prospect.EXPIRE, "It is offline."))
    if rule := approval.rule_for(resources, caller.name, offering, member):
        found.append((Prospect.AWAIT_APPROVAL, f"The rule {rule} asks for approval."))
    if not member.online and request.queue_for:
        found.append((Prospect.QUEUE, "It is offline."))
    if unlisted and not keeps_its_handler:
        note = f"The host's policy does not allow {name}, but on_launch may pick another handler."
        found.append((Prospect.RUN, note))
    return found
