"""The `completion` command of both programs."""

import click

from consortium.support.command_line import say


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete this program's words. It installs nothing."""
    from click.shell_completion import get_completion_class

    root, kind = ctx.find_root(), get_completion_class(shell)
    assert kind and root.info_name
    variable = f"_{root.info_name}_COMPLETE".replace("-", "_").upper()
    say(kind(root.command, {}, root.info_name, variable).source())
