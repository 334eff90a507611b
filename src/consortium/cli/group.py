"""The table of commands. Only the module of the one that is run is imported."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

import click

from consortium import __version__
from consortium.cli.options import profile_option
from consortium.cli.without_socks import skip_socks_import
from consortium.support.command_line import CONTEXT_SETTINGS

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMMANDS = {
    "demo": ("local.demo", "Run real tasks on a throwaway server and agent."),
    "up": ("local.up", "Run a server and one agent on this machine."),
    "server": ("local.server", "Run the server."),
    "backup": ("local.backup", "Copy the server's data to a file, while it runs."),
    "restore": ("local.restore", "Make a server's folder from a backup."),
    "move": ("local.move", "Move a server's data to PostgreSQL and S3."),
    "invite": ("cli.invite", "Print a token that lets a host enrol."),
    "invites": ("cli.invites", "List and revoke the invites that are still good."),
    "agents": ("cli.agents", "List, label, wait for and revoke agents."),
    "nodes": ("cli.nodes", "List and drain the nodes of a cluster."),
    "ca": ("cli.ca", "Show or replace the certificate authority."),
    "capabilities": ("cli.capabilities", "List or reload capabilities, or start a new one."),
    "run": ("cli.run", "Run a capability on one agent or many."),
    "exec": ("cli.exec", "Run a command on one agent or many."),
    "shell": ("cli.shell", "Open a terminal on an agent."),
    "cp": ("cli.cp", "Copy files to or from agents."),
    "tasks": ("cli.tasks", "List, show, wait for, cancel and approve tasks."),
    "jobs": ("cli.jobs", "Follow, cancel, retry and approve work on many agents."),
    "schedules": ("cli.schedules", "Start jobs by the calendar."),
    "artifacts": ("cli.artifacts", "List and fetch the files that tasks stored."),
    "console": ("cli.console", "Print a link that signs you in to the web console."),
    "whoami": ("cli.whoami", "Show your user, role and server."),
    "users": ("cli.users", "Add, list and remove users."),
    "tokens": ("cli.tokens", "List, create and revoke tokens."),
    "roles": ("cli.roles", "Say what users may do."),
    "approvals": ("cli.approvals", "Say which tasks wait for a second person."),
    "audit": ("cli.audit", "List, export and verify the audit log."),
    "service-file": ("local.service_file", "Print a systemd unit or launchd job for the server."),
    "completion": ("support.completion", "Print the script for Tab in bash, zsh or fish."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            from consortium.support.toml_files import suggest

            ctx.fail(f"No such command {cmd_name!r}.{suggest(cmd_name, COMMANDS)}")
        module = COMMANDS[cmd_name][0]
        if module.startswith("cli."):
            skip_socks_import()
        command: click.Command = import_module(f"consortium.{module}").command
        gc.freeze()
        gc.enable()
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        # From the table: click would import every command for its summary.
        return [
            CompletionItem(name, help=summary)
            for name, (_, summary) in COMMANDS.items()
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings=CONTEXT_SETTINGS)
@click.version_option(__version__, message="%(prog)s %(version)s")
@profile_option
def consortium() -> None:
    """Run tasks on a fleet of machines. To see it work: consortium demo"""
