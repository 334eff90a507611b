from types import SimpleNamespace

import click
import pytest

from consortium.cli.lines import MAX_LINE, LinePrinter
from consortium.client import Output

A, B = SimpleNamespace(id="1", agent="a"), SimpleNamespace(id="2", agent="b\n")


def printed(tasks, *steps):
    """Each step is a task and its next stdout; None is its end."""
    written = []
    printer = LinePrinter(
        [task.agent for task in tasks], lambda text, _: written.append(click.unstyle(text))
    )
    for task, data in steps:
        output = [Output("stdout", data)] if data else []
        printer.show(task, SimpleNamespace(output=output, task=None if data else task))
    return "".join(written)


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ("日本\n".encode(), "日本\n"),
        (b"a\r\n\r\n\tb", "a\n\n\tb\n"),
        (b"a\xff\x84b\x1b[2J\rc\n", "a\\xff\\x84b\\x1b[2J\\rc\n"),
        (b"cut \xe6\x97", "cut \\xe6\\x97\n"),
    ],
)
def test_lines_are_the_same_wherever_the_bytes_are_split(data, shown):
    for cut in range(1, len(data)):
        assert printed([A], (A, data[:cut]), (A, data[cut:]), (A, None)) == shown


def test_partial_lines_of_two_hosts_do_not_mix():
    text = printed([A, B], (A, b"on"), (B, b"tw"), (A, b"e\n"), (B, b"o\n"))
    assert text == "a   | one\nb\\n | two\n"


def test_each_of_many_lines_has_its_host():
    assert printed([A, B], (A, b"one\r\n\ntwo\r"), (A, None)) == "a   | one\na   | \na   | two\\r\n"


def test_a_line_without_end_is_not_held_for_ever():
    assert printed([A], (A, b"x" * MAX_LINE)) == ""
    assert printed([A], (A, b"x" * MAX_LINE), (A, b"y")) == "x" * MAX_LINE + "y\n"
