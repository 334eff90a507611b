"""Follows docs/tutorial.md: writes its files and runs its commands, in order."""

import asyncio
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from consortium import testing
from consortium.framework import agents
from tests.processes import SCRIPTS, AgentProcess

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def run_script(fleet, lines):
    done = subprocess.run(
        ["sh", "-ec", "\n".join(lines)],
        cwd=fleet.folder,
        env=fleet.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{lines}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.mark.skipif(os.name != "posix", reason="its commands are for a POSIX shell")
def test_the_tutorial(fleet):
    fleet.env["PATH"] = f"{SCRIPTS}{os.pathsep}{fleet.env['PATH']}"
    del fleet.env["CONSORTIUM_PROFILE"]
    # The tutorial promises to need no plugin.
    fleet.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    printed = ""
    for language, title, text in BLOCK.findall((DOCS / "tutorial.md").read_text()):
        if language == "python":
            (fleet.folder / title).write_text(text)
            continue
        *first, last = text.splitlines()
        program, *words = shlex.split(last)
        if last.startswith("consortium server "):
            fleet.start_server(*words[1:])
        elif last.startswith("consortium-agent start "):
            run_script(fleet, first)
            agent = AgentProcess(fleet, fleet.folder / "agent", [SCRIPTS / program, *words], "web1")
            fleet.start(agent)
        else:
            printed += run_script(fleet, [*first, last])
    for expected in ("2 passed", "6 passed", "max_bytes", "Collected"):
        assert expected in printed
    assert [task.state for task in fleet.client().list_tasks()] == ["succeeded"] * 2


async def test_the_references_examples():
    names = {**vars(agents), **vars(testing)}
    for _, _, text in BLOCK.findall((DOCS / "capabilities.md").read_text()):
        exec(text, names)
    await asyncio.to_thread(names["test_collect"])
    await names["test_collect_over_a_broken_link"]()
