import re
from pathlib import Path

import pytest

from consortium.agent import policy as policy_module
from consortium.agent.policy import (
    PolicyDeniedError,
    PolicyFile,
    grants_full_control,
    install_policy,
    pause,
    resume,
    write_policy,
)
from consortium.errors import InvalidRequestError

EXEC = 'allow = ["ping", "exec"]\n'
DOWNLOAD = 'allow = ["ping", "download"]\n[download]\n'


def test_the_default_allows_ping_and_facts_only(tmp_path):
    write_policy(tmp_path, [])
    policy = PolicyFile(tmp_path)
    assert (policy.allowed(), policy.problem()) == (["ping", "facts"], None)
    assert (tmp_path / "policy.toml").stat().st_mode & 0o777 == 0o600
    with pytest.raises(PolicyDeniedError, match=f"'exec'.*'allow' in {tmp_path}/policy.toml"):
        policy.rules_for("exec")


@pytest.mark.parametrize("settle", [-1, 10**12])
def test_an_edit_applies_at_once(tmp_path, monkeypatch, settle):
    monkeypatch.setattr(policy_module, "_SETTLE_NANOSECONDS", settle)
    policy = PolicyFile(tmp_path)
    for names in (["ls"], ["tail"], []):
        (tmp_path / "policy.toml").write_text(f"allow = {names}")
        assert policy.allowed() == names
    (tmp_path / "policy.toml").unlink()
    with pytest.raises(PolicyDeniedError, match=r"policy\.toml: No such file"):
        policy.rules_for("ping")


def test_a_pause_denies_everything(tmp_path):
    write_policy(tmp_path, [])
    policy = PolicyFile(tmp_path)
    pause(tmp_path)
    assert policy.paused()
    with pytest.raises(PolicyDeniedError, match="paused"):
        policy.rules_for("ping")
    resume(tmp_path)
    assert not policy.paused()
    policy.rules_for("ping")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "'allow' is missing"),
        ("\nallow = [ping]", "line 2"),
        ('alow = ["ping"]', "Did you mean 'allow'?"),
        ('allow = "ping"', "at allow: Expected [list]"),
        ('allow = ["*"]', "not a handler's name"),
        ('allow = ["ping, exec"]', "not a handler's name"),
        ('allow = ["Exec"]', "as 'exec'"),
        (EXEC + "[exce]\nargv = []", "Did you mean 'exec'?"),
        (EXEC + "[upload]\npaths = []", "no allowed handler"),
        (EXEC + "[exec]", "narrows nothing"),
        (EXEC + "argv = []", "belongs under"),
        ("[exec]\n" + EXEC, "top of the file"),
        (EXEC + "[exec]\nuser = []", "Did you mean 'users'?"),
        (EXEC + "[exec]\npaths = []", "exec does not use 'paths'"),
        (EXEC + "[ping]\nusers = []", "cannot be narrowed"),
        (EXEC + '[exec]\nargv = ["ls", "-l"]', "at exec.argv[0]"),
        (EXEC + '[exec]\nargv = [["ls -l"]]', "word by word"),
        (DOWNLOAD + 'paths = ["~/logs"]', "not an absolute path"),
        (DOWNLOAD + 'paths = ["/a/../b"]', "without '..'"),
        (DOWNLOAD + 'paths = ["/a/**/b"]', "not supported"),
    ],
)
def test_a_mistake_denies_everything_and_is_named(tmp_path, text, words):
    write_policy(tmp_path, [])
    policy = PolicyFile(tmp_path)
    policy.rules_for("ping")
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(PolicyDeniedError, match=re.escape(words)):
        policy.rules_for("ping")
    assert policy.allowed() == []
    assert "policy.toml" in policy.problem()


def test_only_a_valid_policy_is_installed(tmp_path):
    source, folder = tmp_path / "mine.toml", tmp_path / "agent"
    source.write_bytes(b'\xef\xbb\xbfallow = ["ls"]\r\n\r\n')
    install_policy(folder, source)
    source.write_text("allow = 1")
    with pytest.raises(InvalidRequestError, match=r"mine\.toml"):
        install_policy(folder, source)
    with pytest.raises(InvalidRequestError):
        write_policy(folder, ['exec"]'])
    assert PolicyFile(folder).allowed() == ["ls"]


def test_full_control_is_reported(tmp_path):
    write_policy(tmp_path, ["exec", "shell", "download"])
    assert grants_full_control(tmp_path) == ["exec", "shell"]
    for table, expected in (('argv = [["id"]]', []), ('users = ["www"]', ["exec"])):
        (tmp_path / "policy.toml").write_text(f"{EXEC}[exec]\n{table}")
        assert grants_full_control(tmp_path) == expected


def test_the_documented_policy_is_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "policy.md").read_text()
    (tmp_path / "policy.toml").write_text(page.split("```toml")[1].split("```")[0])
    assert PolicyFile(tmp_path).problem() is None
