"""The commands of `console` blocks are run. All others must at least parse."""

import asyncio
import os
import re
import shlex
from contextlib import suppress
from itertools import takewhile

import click
import pytest

from consortium import testing
from consortium.framework import agents
from consortium.support.command_line import Parsed
from consortium.support.profile import Profile
from scripts import dev
from scripts.reference import PROGRAMS
from tests.manual.pages import PAGES, blocks, outside_blocks
from tests.manual.reader import Reader, words_in

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")

# These pages assume a fleet. The others start their own.
HOSTS = {"docs/api.md": ["web1"], "docs/coming-from-salt-or-ssh.md": ["web1", "web2", "web3"]}
FOLLOWED = [page for page in PAGES if blocks(page, "console")]


@pytest.mark.parametrize("page", FOLLOWED)
def test_a_reader_gets_what_the_page_shows(fleet, page):
    for name in HOSTS.get(page, ()):
        allow = ["exec", "shell", "download", "upload"]
        fleet.add_agent(name, allow=allow, labels={"role": "web"})
    if fleet.server:
        profile = Profile.load(fleet.profile)
        fleet.env |= {"URL": profile.url, "CA": str(profile.ca), "TOKEN": profile.token}
        (fleet.folder / "srv").mkdir()
    Reader(fleet).follow(PAGES[page])


def test_the_pages_for_newcomers_are_followed():
    assert {"README.md", "docs/tutorial.md", "docs/how-to.md", *HOSTS} <= set(FOLLOWED)


@pytest.mark.parametrize(
    ("printed", "shown", "words"),
    [
        ("b\na  1\n", "a 1\nb\n", {}),
        ("Job 7f on web1\nmore\n", "Job <job> on ...\n...\n", {"job": "7f"}),
        ("a\nmore\n", "a\n", None),
        ("a\n", "a\na\n", None),
        ("ab\n", "a\n...\n", None),
        ("", "a\n", None),
    ],
)
def test_shown_output_is_compared(printed, shown, words):
    assert words_in(printed, shown) == words


@pytest.mark.parametrize("lines", ["$ false", "$ true  # exits 1", "$ echo a\nb"])
def test_a_wrong_page_fails(fleet, lines):
    with pytest.raises(AssertionError, match="The page shows"):
        Reader(fleet).follow(f"```console\n{lines}\n```\n")


def calls_in(script):
    """The words of each call of our two programs."""
    script = script.replace("\\\n", " ")
    inner = re.compile(r"[$<]\((consortium[^()]*)\)")
    for line in [*inner.findall(script), *inner.sub("$WORD", script).splitlines()]:
        if re.match(r"\s*consortium(-agent)? ", line):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            yield list(takewhile(lambda word: word.strip("<>|&;"), lexer))


def parse(words):
    """Raises a UsageError where the program would, and runs nothing."""
    command, (name, *words), context = PROGRAMS[words[0]], words, None
    while isinstance(command, click.Group) and words:
        context = click.Context(command, context, name)
        _, words, _ = command.make_parser(context).parse_args(words)
        name, command, words = command.resolve_command(context, words)
    if not isinstance(command, click.Group):
        # Not the command's own method: that of `exec` turns the error into an exit code.
        with click.Context(command, context, name, **command.context_settings) as context:
            click.Command.parse_args(command, context, words)


@pytest.fixture
def _without_files_or_a_shell(monkeypatch):
    """Any file may be named, and a word that the shell would compute fits anywhere."""
    convert = Parsed.convert
    monkeypatch.setattr(
        Parsed, "convert", lambda self, v, *rest: v if "$" in str(v) else convert(self, v, *rest)
    )
    for kind in (click.File, click.Path):
        monkeypatch.setattr(kind, "convert", lambda self, value, *_: value)


@pytest.mark.usefixtures("_without_files_or_a_shell")
@pytest.mark.parametrize("page", PAGES)
def test_the_other_commands_parse(page):
    for script in blocks(page, "sh"):
        for words in calls_in(script):
            parse(words)
    for span in re.findall(r"`(consortium(?:-agent)? [^`]+)`", outside_blocks(page)):
        for words in calls_in(span.replace("\n", " ").replace(r"\|", "|")):
            # In a sentence, a command may leave out its arguments or have placeholders for them.
            with suppress(click.BadParameter):
                parse(words)
    names = {command.__name__.replace("_", "-") for command in dev.COMMANDS}
    assert set(re.findall(r"scripts/dev\.py ([a-z-]+)", PAGES[page])) <= names


@pytest.mark.parametrize(
    "line",
    [
        "consortium agents lsit",
        "x=$(consortium invite --lable a=b)",
        "consortium exec web1 \\\n --timeout soon -- true",
        "consortium-agent pause now > log",
    ],
)
def test_a_wrong_command_does_not_parse(line):
    (words,) = calls_in(line)
    with pytest.raises(click.UsageError):
        parse(words)


async def test_the_examples_of_capabilities():
    names = {**vars(agents), **vars(testing)}
    for text in blocks("docs/capabilities.md", "python"):
        exec(text, names)
    await asyncio.to_thread(names["test_collect"])
    await names["test_collect_over_a_broken_link"]()
