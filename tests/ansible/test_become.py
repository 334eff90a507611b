"""Real sudo and su. The accounts and rules exist only in the agent's own mount namespace."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.ansible.playing import Project, files_holding

PASSWORD = "pässword of 'all'"
# As `openssl passwd -6 -salt consortium` gives it.
HASH = (
    "$6$consortium$JyNgik8eqh7RuWejWskUtk..ZsU.8STk6xkeYrw1IgaTTo"
    "2zg/LrVPXCoKCLZ7RNHownwS1gAD6J3iq7fBYbs1"
)
USERS = ("free", "asked", "barred")
SUDOERS = """
Defaults !fqdn, !syslog, timestamp_timeout=0
root ALL=(ALL) ALL
free ALL=(ALL) NOPASSWD: ALL
asked ALL=(ALL) ALL
barred ALL=(ALL) NOPASSWD: /bin/true
"""
PAM = "auth required pam_unix.so nodelay\naccount required pam_permit.so\n"
PAM += "session required pam_permit.so\n"
# Arguments: a folder of replacements for /etc, then the command to run.
WITH_PRIVATE_ACCOUNTS = """
for name in passwd shadow sudoers pam.d; do mount --bind "$1/$name" "/etc/$name" || exit; done
mount -t tmpfs none /run && mount -t tmpfs none /var/lib && shift && exec "$@"
"""
SYSTEM_PYTHON = "/usr/bin/python3"


def write_accounts(etc, homes):
    taken = {user.pw_uid for user in pwd.getpwall()}
    uids = (uid for uid in range(58000, 59000) if uid not in taken)
    passwd = "root:x:0:0::/root:/bin/sh\n"
    for name, uid in zip(USERS, uids, strict=False):
        (homes / name).mkdir()
        os.chown(homes / name, uid, uid)
        passwd += f"{name}:x:{uid}:{uid}::{homes / name}:/bin/sh\n"
    (etc / "pam.d").mkdir(parents=True)
    (etc / "pam.d" / "other").write_text(PAM)
    (etc / "passwd").write_text(passwd)
    (etc / "shadow").write_text("".join(f"{name}:{HASH}:::::::\n" for name in ("root", *USERS)))
    (etc / "sudoers").write_text(SUDOERS)
    for name, mode in {"passwd": 0o644, "shadow": 0o600, "sudoers": 0o440}.items():
        (etc / name).chmod(mode)


@pytest.fixture(scope="module")
def fleet(module_fleet):
    if missing := [n for n in ("sudo", "su", "unshare", SYSTEM_PYTHON) if not shutil.which(n)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("private accounts need root and a mount namespace")
    # Other users cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory() as homes:
        Path(homes).chmod(0o755)
        etc = module_fleet.folder / "etc"
        write_accounts(etc, Path(homes))
        agent = module_fleet.add_agent("web1", allow=["exec"])
        agent.stop()
        agent.args[:0] = ["unshare", "--mount", "sh", "-c", WITH_PRIVATE_ACCOUNTS, "sh", str(etc)]
        agent.start()
        yield module_fleet


def play(fleet, tasks, user, code=0, **variables):
    project = Project(fleet, ANSIBLE_PYTHON_INTERPRETER=SYSTEM_PYTHON, ANSIBLE_REMOTE_TMP="~/tmp")
    return project.play(tasks, code=code, remote_user=user, become=True, vars=variables)


@pytest.mark.parametrize(
    ("user", "variables"),
    [
        ("free", {}),
        ("free", {"ansible_become_password": PASSWORD}),
        ("asked", {"ansible_become_password": PASSWORD}),
        ("asked", {"ansible_become_password": PASSWORD, "ansible_pipelining": False}),
        ("barred", {"ansible_become_password": PASSWORD, "ansible_become_method": "su"}),
    ],
    ids=["no password", "not asked for", "password", "no pipelining", "su"],
)
def test_become(fleet, user, variables):
    tasks = """
    - {command: id -un, register: module}
    - {command: id -un, register: unlogged, no_log: true}
    - {raw: cat; id -un, register: raw}
    - {raw: id -un, register: plain, become: false}
    - assert:
        that:
          - module.stdout == unlogged.stdout == "root"
          - raw.stdout_lines == ["root"] and not raw.stderr.strip()
          - plain.stdout_lines == [expected]
    """
    play(fleet, tasks, user, expected=user, **variables)
    assert files_holding(fleet, "BECOME-SUCCESS")
    assert not files_holding(fleet, "ssword of")


@pytest.mark.parametrize(
    ("user", "variables", "complaint"),
    [
        ("asked", {}, "Missing sudo password"),
        ("asked", {"ansible_become_password": "a-wrong-guess"}, "Incorrect sudo password"),
        ("asked", {"ansible_become_password": "a\na-wrong-guess"}, "cannot hold a line break"),
        ("barred", {"ansible_become_password": PASSWORD}, "is not allowed to execute"),
        ("asked", {"ansible_become_method": "su"}, "Missing su password"),
    ],
)
def test_a_refusal_says_why(fleet, user, variables, complaint):
    assert complaint in play(fleet, "- ping:", user, code=2, **variables)
    assert not files_holding(fleet, "a-wrong-guess")


def test_a_prompt_that_is_not_expected_times_out(fleet):
    output = play(fleet, "- ping:", "asked", 4, ansible_become_flags="-S", ansible_timeout=1)
    assert "neither asked for a password nor started the command within 1 s" in output
    client = fleet.client()
    assert client.wait(client.list_tasks(limit=1)[0].id, 30).state == "cancelled"
