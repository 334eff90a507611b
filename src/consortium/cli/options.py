"""Options and parameter types that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from consortium.support.command_line import DURATION, Parsed, complete_file
from consortium.support.pairs import parse_pair

F = TypeVar("F", bound=Callable[..., Any])

_PROFILE_KEY = "consortium.profile"


PAIR = Parsed("key=value", parse_pair)


def names_option(*declarations: str, **settings: Any) -> Callable[[F], F]:
    """A repeatable option whose values are comma lists. Its parameter is one list."""
    return click.option(
        *declarations,
        metavar="NAME,...",
        multiple=True,
        callback=lambda _, __, lists: [name.strip() for each in lists for name in each.split(",")],
        **settings,
    )


def _remember_profile(ctx: click.Context, _: click.Parameter, path: str | None) -> None:
    if path == "":
        # Most likely an unset variable in a script, which must not reach the default server.
        raise click.BadParameter("it is empty.")
    if path is not None:
        ctx.meta[_PROFILE_KEY] = path


profile_option = click.option(
    "--profile",
    metavar="FILE",
    shell_complete=complete_file,
    expose_value=False,
    callback=_remember_profile,
    help="The server to use. Default: $CONSORTIUM_PROFILE, else the local server.",
)


def chosen_profile() -> str | None:
    """The last `--profile` on the command line."""
    path: str | None = click.get_current_context().meta.get(_PROFILE_KEY)
    return path


timeout_option = click.option(
    "--timeout", type=DURATION, help="Stop a task that runs longer than this, like 30s."
)
queue_for_option = click.option(
    "--queue-for", type=DURATION, default=0, help="Wait this long for an offline agent, like 1h."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Print the tasks as stored, and leave them running."
)


def task_options(function: F) -> F:
    """Adds the parameters `timeout`, `queue_for` and `detach`."""
    return timeout_option(queue_for_option(detach_option(function)))
