"""Each shell runs the printed script itself."""

import os
import subprocess
from types import SimpleNamespace

import click
import pytest

from consortium.cli.suggestions import agent_names, capability_names
from consortium.client import AsyncClient
from tests.processes import SCRIPTS

# Each gets the program and the line so far. Outside its line editor, zsh has no `compadd`.
DRIVERS = {
    "bash": """
        source <("$0" completion bash); read -ra COMP_WORDS <<<"$1"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); registered=($(complete -p "$0"))
        "${registered[-2]}" "$0"; printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "zsh": """
        compdef() { registered=$1 }; compadd() { print -l -- ${(P)@[-1]} }
        _describe() { print -l -- ${${(P)3}%%:*} }
        source <($0 completion zsh); words=(${=1}); CURRENT=$#words; $registered; true
    """,
    "fish": "$argv[1] completion fish | source; complete --do-complete $argv[2]",
}


@pytest.fixture(scope="module")
def fleet(module_fleet):
    for name in ("web1", "db1"):
        module_fleet.add_agent(name).stop()
    return module_fleet


def offered(fleet, shell, line, **env):
    env = fleet.env | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"} | env
    driver = DRIVERS[os.path.basename(shell)]  # noqa: PTH119
    command = [shell, "-c", driver, line.split()[0], line]
    done = subprocess.run(command, env=env, capture_output=True, text=True, cwd=fleet.folder)
    assert not done.stderr
    return sorted(each.split("\t")[0] for each in done.stdout.splitlines() if each)


@pytest.mark.parametrize("shell", DRIVERS)
def test_commands_options_and_names_from_the_server(fleet, tool, shell):
    for line, words in {
        "consortium in": ["invite", "invites"],
        "consortium-agent enroll --tok": ["--token-file"],
        "consortium exec w": ["web1"],
        "consortium run web1 pi": ["ping"],
    }.items():
        assert offered(fleet, tool(shell), line) == words


def test_the_profile_on_the_line_counts_and_a_missing_one_is_silent(fleet, tool):
    env = {"CONSORTIUM_PROFILE": "none.toml"}
    assert offered(fleet, tool("bash"), "consortium shell w", **env) == []
    line = "consortium --profile server/admin.toml exec db1,w"
    assert offered(fleet, tool("bash"), line, **env) == ["db1,web1"]


@pytest.mark.parametrize("complete", [agent_names, capability_names])
def test_only_plain_names_from_a_server_reach_the_shell(fleet, monkeypatch, complete):
    names = ["web1", "$(id)", "`id`", "a b", "a\nfile,", "*", "a;b", "\x1b[2J", "--user"]

    async def listing(*_, **__):
        return [SimpleNamespace(name=name) for name in names]

    monkeypatch.setenv("CONSORTIUM_PROFILE", str(fleet.profile))
    monkeypatch.setattr(AsyncClient, "list_agents", listing)
    monkeypatch.setattr(AsyncClient, "list_capabilities", listing)
    assert complete(click.Context(click.Command("any")), None, "") == ["web1"]
