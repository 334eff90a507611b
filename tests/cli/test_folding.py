from types import SimpleNamespace

import click

from consortium.cli.folding import Folds
from consortium.client import TaskState


def folded(results):
    folds = Folds()
    for agent, (state, message, stdout) in results.items():
        folds.add(
            SimpleNamespace(
                agent=agent,
                state=TaskState(state),
                message=message,
                data={"stdout": stdout},
                artifacts=[],
            )
        )
    return [click.unstyle(line) for line in folds.lines()]


def test_three_odd_hosts_in_300_come_last():
    results = {f"h{n:03}": ("succeeded", "", "1.2\n") for n in range(300)}
    results["h150"] = "succeeded", "", "\x1b[2J0.9\n"
    for name in ("h001", "h200"):
        results[name] = "expired", f"The agent {name} is offline.", ""
    assert folded(results) == [
        "297 hosts succeeded: h000, h002, h003, h004, h005, h006, h007, h008 and 289 more",
        "    1.2",
        "1 host succeeded: h150",
        r"    \x1b[2J0.9",
        "2 hosts expired: h001, h200",
        "    The agent HOST is offline.",
    ]


def test_results_that_all_differ_stay_short_and_hide_no_failure():
    results = {f"h{n:03}": ("succeeded", "", f"{n}\n" * 99) for n in range(300)}
    lines = folded(results | {"z": ("failed", "x" * 999, "")})
    assert len(lines) == 43
    assert lines[-3].startswith("292 more succeeded with other results")
    assert lines[-2:] == ["1 host failed: z", f"    {'x' * 160}..."]


def test_a_message_that_repeats_stderr_is_shown_once():
    folds = Folds()
    result = {"message": "Cannot run it.", "data": {"stderr": "Cannot run it.\n"}, "artifacts": []}
    folds.add(SimpleNamespace(agent="a", state=TaskState.FAILED, **result))
    assert folds.lines()[1:] == ["    Cannot run it."]
