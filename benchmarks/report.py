"""The machine's description, and the results as a Markdown table."""

import os
import platform
import re
from pathlib import Path

import psutil

from benchmarks.rows import BULK_ROUNDS_FACTOR, FAR_ROUNDS
from benchmarks.workspace import filesystem

HEADINGS = ("Row", "Work", "Ours", "Peer", "Theirs", "Ratio", "Goal", "Met")
VERDICTS = {True: "yes", False: "NO", None: ""}


def describe_machine(workspace):
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "disk": filesystem(workspace.disk),
        "system": f"{platform.system()} {platform.release()}",
        "load average at start": round(os.getloadavg()[0], 2),
    }


def figure(value, unit):
    if value is None:
        return ""
    digits = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return digits + unit if unit in ("x", "/s") else f"{digits} {unit}"


def table_lines(result):
    unit = result["unit"]
    comparisons = [
        (
            peer["peer"],
            figure(peer["value"], unit),
            figure(peer["ratio"], "x"),
            figure(peer["goal"], "x"),
            VERDICTS[peer["met"]],
        )
        for peer in result["peers"]
    ]
    if result["limit"] is not None:
        goal = f"<= {figure(result['limit'], unit)}"
        comparisons.insert(0, ("", "", "", goal, VERDICTS[result["within_limit"]]))
    subject = (result["row"], result["title"], figure(result["ours"], unit))
    for comparison in comparisons or [("",) * 5]:
        yield subject + comparison
        subject = ("",) * 3


def as_text(report):
    lines = [HEADINGS, *(line for result in report["results"] for line in table_lines(result))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    text = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    usual = report["scale"]["rounds"]
    rounds = (
        f"{usual} rounds, {usual * BULK_ROUNDS_FACTOR} of a large copy, {FAR_ROUNDS} with delay"
    )
    text += ["", f"Medians of {rounds}. Above 1x, ours is the better."]
    for section in ("machine", "versions"):
        facts = "; ".join(f"{name} {value}" for name, value in report[section].items())
        text.append(f"{section.title()}: {facts}")
    text += [f"Not measured: {failure}" for failure in report["failures"]]
    return "\n".join(text)
