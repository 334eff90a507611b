"""Parts of a role that match nothing today. They may be meant for later, so they only warn."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from consortium.client import AsyncClient, Capability
from consortium.errors import NotFoundError
from consortium.protocol.access import Grant, Role
from consortium.support.toml_files import suggest


async def likely_typos(client: AsyncClient, role: Role) -> list[str]:
    capabilities = {each.name: each for each in await client.list_capabilities()}
    found = [doubt for grant in role.grants for doubt in _unknown_names(grant, capabilities)]
    for target in sorted({grant.target for grant in role.grants} - {"*"}):
        try:
            await client.count_agents(target)
        except NotFoundError as error:
            found.append(str(error))
    return list(dict.fromkeys(found))


def _unknown_names(grant: Grant, capabilities: Mapping[str, Capability]) -> Iterator[str]:
    options: set[str] = set()
    all_known = True
    for pattern in grant.capabilities:
        plain = pattern.removeprefix("builtin.")
        matched = [each for name, each in capabilities.items() if fnmatchcase(name, plain)]
        options.update(name for each in matched for name in each.options["properties"])
        if not matched:
            all_known = False
            yield f"No capability matches {pattern!r}.{suggest(pattern, capabilities)}"
    for name in grant.arguments or ():
        if all_known and name not in options:
            hint = suggest(name, options) or f" There are: {', '.join(sorted(options)) or 'none'}."
            yield f"{name!r} is no option of {', '.join(grant.capabilities)}.{hint}"
