"""Reading the capability folders again, for a call or a signal."""

import logging

from consortium.server.access import audit
from consortium.server.cluster import errands
from consortium.server.tasks.resources import Resources

log = logging.getLogger("consortium.capabilities")


async def reload_capabilities(resources: Resources, actor: str) -> list[str]:
    """On every node. Returns the problems."""
    if resources.node is None:
        return await reload_here(resources, actor)
    answers = await resources.node.peers.ask_all(errands.Reload(actor))
    return list(dict.fromkeys(problem for problems in answers for problem in problems))


async def reload_here(resources: Resources, actor: str) -> list[str]:
    catalogue, writer = resources.catalogue, resources.database.writer
    catalogue.load()
    names, problems = [offering.name for offering in catalogue.all()], catalogue.problems
    log.info("Reloaded: %d capabilities, %d problem(s).", len(names), len(problems))
    writer.write(*audit.entry(actor, "capabilities.reloaded", names=names, problems=problems))
    await writer.synced()
    return problems
