import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from consortium.agent.policy import PolicyDeniedError, PolicyFile
from consortium.support.system.host import account_name

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
COMMANDS = 'argv = [["systemctl", "restart", "*"], ["cat", "/var/log/*"], ["id", "-u"]]'


@pytest.fixture
def rules(tmp_path):
    def rules(handler, table=""):
        (tmp_path / "agent").mkdir(exist_ok=True)
        (tmp_path / "agent" / "identity.pem").touch()
        text = f'allow = ["{handler}"]\n' + (table and f"[{handler}]\n{table}")
        (tmp_path / "agent" / "policy.toml").write_text(text)
        return PolicyFile(tmp_path / "agent").rules_for(handler)

    return rules


def permits(check, *arguments, **keywords):
    try:
        check(*arguments, **keywords)
    except PolicyDeniedError:
        return False
    return True


@contextlib.contextmanager
def opened(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


def may_open(rules, path):
    with opened(path) as fd:
        return permits(rules.check_open, fd)


def may_create(rules, folder, name):
    with opened(folder) as fd:
        return permits(rules.check_entry, fd, name)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("systemctl restart nginx", True),
        ("cat /var/log/nginx/error.log", True),
        ("id -u", True),
        ("systemctl restart", False),
        ("systemctl restart nginx sshd", False),
        ("systemctl stop nginx", False),
        ("systemctl restart --all", False),
        ("./systemctl restart nginx", False),
        ("cat /var/log/../../etc/hosts", False),
        ("", False),
    ],
)
def test_commands_match_word_by_word(rules, line, expected):
    assert permits(rules("exec", COMMANDS).check_command, argv=line.split()) is expected


@pytest.mark.parametrize("extra", [{"command": "id -u"}, {"env": {"PATH": "."}}, {"cwd": "/"}])
def test_nothing_else_shapes_a_listed_command(rules, extra):
    assert permits(rules("exec").check_command, argv=["id", "-u"], **extra)
    assert not permits(rules("exec", COMMANDS).check_command, argv=["id", "-u"], **extra)


def test_an_empty_list_permits_nothing(rules, tmp_path):
    assert not permits(rules("exec", "argv = []").check_command, argv=["id"])
    assert not permits(rules("exec", "users = []").check_user, None)
    assert not may_open(rules("ls", "paths = []"), tmp_path)


@pytest.mark.parametrize(
    ("table", "own", "other"),
    [
        ("", True, True),
        (COMMANDS, True, False),
        ('users = ["www"]', False, True),
        (f'users = ["www", "{account_name()}"]', True, True),
    ],
)
def test_users(rules, table, own, other):
    check = rules("exec", table).check_user
    assert permits(check, None) is permits(check, account_name()) is own
    assert permits(check, "www") is other


def test_a_file_is_judged_by_where_it_really_is(rules, tmp_path):
    expected = {
        "log/a": True,
        "log/deep/\udcff\n": True,
        "logins/a": False,
        "etc/a.conf": True,
        "etc/a.key": False,
        "etc/deep/a.conf": False,
        "one": True,
    }
    for name in expected:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "log/out").symlink_to(tmp_path / "etc/a.key")
    (tmp_path / "alias").symlink_to(tmp_path / "log")
    expected |= {"log": True, "etc": False, "log/out": False, "log/../etc/a.key": False}
    listed = [str(tmp_path / name) for name in ("alias", "etc/*.conf", "one")]
    download = rules("download", f"paths = {listed}")
    assert {name: may_open(download, tmp_path / name) for name in expected} == expected


def test_a_new_name_is_judged_with_its_folder(rules, tmp_path):
    upload = rules("upload", f'paths = ["{tmp_path}/*.conf", "{tmp_path}/www"]')
    assert may_create(upload, tmp_path, b"\xff.conf")
    assert not may_create(upload, tmp_path, "a.key")
    (tmp_path / "www").mkdir()
    for name in ("", ".", "..", "../a.key", "a\0"):
        assert not may_create(upload, tmp_path / "www", name)


@pytest.mark.parametrize("table", ["", 'paths = ["/"]'])
def test_the_agents_own_files_are_always_refused(rules, tmp_path, table):
    upload = rules("upload", table)
    (tmp_path / "soft").symlink_to(tmp_path / "agent/identity.pem")
    (tmp_path / "hard").hardlink_to(tmp_path / "agent/identity.pem")
    (tmp_path / "agent2").touch()
    (tmp_path / "twin").hardlink_to(tmp_path / "agent2")
    for name in ("agent", "agent/policy.toml", "soft", "hard"):
        assert not may_open(upload, tmp_path / name)
    assert not may_create(upload, tmp_path / "agent", "paused")
    assert not may_create(upload, tmp_path, "agent")
    assert may_open(upload, tmp_path / "agent2")
    assert may_create(upload, tmp_path, "agent2")


def test_links_that_lead_to_the_policy_are_the_agents_own(rules, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "agent").symlink_to(tmp_path / "real")
    (tmp_path / "real/policy.toml").symlink_to(tmp_path / "shared.toml")
    upload = rules("upload")
    assert not may_create(upload, tmp_path, "shared.toml")
    assert not may_create(upload, tmp_path, "agent")


@linux_only
def test_proc_is_no_road_into_the_agent(rules, tmp_path):
    download = rules("download")
    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_native_id).result()
        for process in ("self", "thread-self", thread, f"self/task/{thread}"):
            for part in ("mem", "environ", "fd"):
                assert not may_open(download, f"/proc/{process}/{part}")
    assert not may_open(download, f"/proc/self/root{tmp_path}/agent/identity.pem")
    for fd in (*os.pipe(), os.memfd_create("spool")):
        assert not permits(download.check_open, fd)
        os.close(fd)
    for harmless in ("/proc/self/status", "/proc/mounts", "/proc/cpuinfo"):
        assert may_open(download, harmless)


@linux_only
def test_a_hard_link_removed_after_opening_is_still_refused(rules, tmp_path):
    download = rules("download")
    (tmp_path / "hard").hardlink_to(tmp_path / "agent/identity.pem")
    with opened(tmp_path / "hard") as fd:
        (tmp_path / "hard").unlink()
        assert not permits(download.check_open, fd)
    (tmp_path / "notes (deleted)").touch()
    assert may_open(download, tmp_path / "notes (deleted)")
