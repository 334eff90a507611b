"""What both programs' command lines share: printing, errors as exit codes, and the log."""

import errno
import io
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from consortium.errors import ConsortiumError, InvalidRequestError, NotFoundError
from consortium.support.display import printable
from consortium.support.durations import parse_duration
from consortium.support.system.memory import keep_freed_memory

FAILED = 1
WRONG_CALL = 2
INTERRUPTED = 130

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.2.
    """A parameter that `parse` reads, or refuses with an InvalidRequestError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value))
        except InvalidRequestError as error:
            self.fail(f"{str(error).removesuffix('.')}.", param, ctx)


class _Folder(Parsed):
    shell_complete = click.Path(file_okay=False).shell_complete


def _parse_folder(text: str) -> Path:
    if not text:
        # Most likely an unset variable in a script, which must not mean the current folder.
        raise InvalidRequestError("it is empty")
    if Path(text).is_file():
        raise InvalidRequestError(f"{text!r} is a file, not a folder")
    return Path(text)


def split_names(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    """A callback for names that may be repeated, or joined by commas."""
    return ",".join(lists).replace(",", " ").split()


complete_file = click.Path().shell_complete
DURATION = Parsed("duration", parse_duration)
FOLDER = _Folder("dir", _parse_folder)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
allow_option = click.option(
    "--allow",
    metavar="NAME,...",
    multiple=True,
    callback=split_names,
    help="Handlers to allow besides ping and facts, like exec,download.",
)
handlers_option = click.option(
    "--handlers",
    "handler_folders",
    type=FOLDER,
    multiple=True,
    help="A folder of your own handlers. Repeatable.",
)


def run_program(command: click.Command, name: str) -> int:
    """Run a command line, and return its exit code: the one that the command returned, or 0."""
    keep_freed_memory()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        # click itself leaves quietly when the reader of a pipe has gone.
        code = command.main(prog_name=name, standalone_mode=False, windows_expand_args=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return WRONG_CALL
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else name
        report_error(f"{error.format_message().removesuffix('.')} (see `{path} --help`)")
        return WRONG_CALL
    except OSError as error:
        report_system_error(error)
        return FAILED
    except ConsortiumError as error:
        report_error(error)
        return WRONG_CALL if isinstance(error, InvalidRequestError | NotFoundError) else FAILED
    except click.Abort:
        return INTERRUPTED
    return int(code or 0)


def say(text: str = "") -> None:
    """A line on stdout. The caller escapes what came from a host or a user."""
    click.echo(text)


def notice(text: str) -> None:
    """A line on stderr, escaped."""
    # Not click.echo, which goes around the stderr that live progress bars put in place.
    print(printable(text), file=sys.stderr)


def report_error(error: object) -> None:
    click.echo(f"{styled('Error:', fg='red')} {printable(str(error))}", err=True)


def report_system_error(error: OSError) -> None:
    """For one that ends the program. Writes to files explain themselves, so most are stdout's."""
    if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        report_error(f"Cannot write the output: {error.strerror}.")
    else:
        subject = "" if error.filename is None else f"{error.filename}: "
        report_error(f"{subject}{error.strerror or error}.")
    # If stdout is what failed, Python would try its buffer again on the way out.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def styled(text: str, **style: Any) -> str:
    """`click.style`, unless NO_COLOR is set. Printing drops the style off a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **style)


def print_json(value: object) -> None:
    """One line, all ASCII, so that it is safe on a terminal too. Bytes become base64."""
    import json

    import msgspec

    say(json.dumps(msgspec.to_builtins(value)))


def set_up_logging(level: int = logging.INFO) -> None:
    """Log to stderr: our own loggers from `level` up, and libraries' from warnings up."""
    logging.basicConfig(
        format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%Y-%m-%d %H:%M:%S"
    )
    logging.getLogger("consortium").setLevel(level)
    # It logs each peer's fault with a traceback. Our own code says which agent was dropped.
    logging.getLogger("picows").setLevel(logging.CRITICAL)
