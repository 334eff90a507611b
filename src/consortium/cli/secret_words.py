"""Arguments whose values stay off the command line, where any user of the machine can read them."""

import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from consortium.cli.options import PAIR
from consortium.errors import InvalidRequestError
from consortium.support.toml_files import read_text

Pairs = tuple[tuple[str, str], ...]


def secret_words(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds three options, whose values join the command's parameter `words`."""

    @click.option(
        "--from-file",
        type=PAIR,
        metavar="NAME=PATH",
        multiple=True,
        help="Read a value from a file.",
    )
    @click.option(
        "--from-env", type=PAIR, metavar="NAME=VAR", multiple=True, help="Read it from a variable."
    )
    @click.option("--prompt", metavar="NAME", multiple=True, help="Ask for it, without echo.")
    @functools.wraps(function)
    def command(from_file: Pairs, from_env: Pairs, prompt: tuple[str, ...], **others: Any) -> Any:
        values = [
            *((name, _from_file(path)) for name, path in from_file),
            *((name, _from_variable(variable)) for name, variable in from_env),
            *((name, _from_prompt(name)) for name in prompt),
        ]
        others["words"] += tuple(f"{name}={value}" for name, value in values)
        return function(**others)

    return command


def _from_file(path: str) -> str:
    """Without the one line ending that an editor or `echo` adds."""
    if value := re.sub(r"\r?\n\Z", "", read_text(Path(path).expanduser())):
        return value
    raise InvalidRequestError(f"{path} is empty.")


def _from_variable(variable: str) -> str:
    if value := os.environ.get(variable):
        return value
    # Not named: `NAME=$VAR` for `NAME=VAR` puts the secret itself here.
    raise InvalidRequestError(
        "A variable named in --from-env is not set. Write its name, with no $."
    )


def _from_prompt(name: str) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InvalidRequestError("--prompt needs a terminal. Use --from-file or --from-env.")
    return str(click.prompt(name, hide_input=True, err=True))
