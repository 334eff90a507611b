"""`consortium approvals`."""

from collections.abc import Sequence

import click

from consortium.cli.connect import connected
from consortium.cli.options import names_option, profile_option
from consortium.cli.tables import print_list
from consortium.client import AsyncClient
from consortium.protocol.access import ApprovalRule
from consortium.support.command_line import json_option, notice


class _Rules(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # click would offer `remove` as the nearest to `approve`.
        if cmd_name in ("approve", "deny"):
            ctx.fail(
                f"These commands manage rules. Use `consortium tasks {cmd_name} ID`, or "
                f"`consortium jobs {cmd_name} ID`."
            )
        return super().get_command(ctx, cmd_name)


@click.group("approvals", cls=_Rules)
@profile_option
def command() -> None:
    """List, add and remove the rules that make tasks wait for a second person.

    To see the tasks that wait: consortium tasks list --state awaiting_approval
    """


@command.command("list")
@json_option
@connected
async def list_rules(client: AsyncClient, as_json: bool) -> None:
    """List the rules."""
    _print(await client.list_approval_rules(), as_json)


@command.command()
@click.argument("name")
@names_option("--capability", "capabilities", required=True, help="Names or globs.")
@click.option("--target", default="*", help="The agents that it covers. Default: all.")
@names_option("--role", "roles", help="Whose tasks wait. Default: everyone's.")
@json_option
@connected
async def add(
    client: AsyncClient,
    name: str,
    capabilities: list[str],
    target: str,
    roles: list[str],
    as_json: bool,
) -> None:
    """Add a rule, or replace the one of that name."""
    rule = ApprovalRule(name, capabilities, target, roles)
    _print([await client.save_approval_rule(rule)], as_json)


@command.command()
@click.argument("name")
@connected
async def remove(client: AsyncClient, name: str) -> None:
    """Remove a rule. Tasks that already wait under it go on waiting."""
    await client.remove_approval_rule(name)
    notice(f"Removed the rule {name}.")


def _print(rules: Sequence[ApprovalRule], as_json: bool) -> None:
    print_list(
        rules,
        as_json,
        ("NAME", "CAPABILITIES", "TARGET", "ROLES"),
        lambda r: (r.name, ",".join(r.capabilities), r.target, ",".join(r.roles) or "(all)"),
        if_empty="No rules, so no task waits for approval.",
    )
