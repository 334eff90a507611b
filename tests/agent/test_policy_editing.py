import os
import stat

import pytest

from consortium.agent.policy import PolicyFile
from consortium.agent.policy_editing import allow, disallow
from consortium.errors import ConsortiumError

POLICY = """# Ask Ann first.
allow = [
    "ping",  # For monitoring.
    "tail",
]

# Logs only.
[tail]
paths = ['/var/log']
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    return tmp_path / "policy.toml"


def test_only_the_list_changes(tmp_path, path):
    allow(tmp_path, ["ls", "ping", "count", "ls"])
    assert path.read_text() == POLICY.replace('"tail",\n', '"tail",\n    "ls",\n    "count",\n')
    disallow(tmp_path, ["count", "ls"])
    assert path.read_text() == POLICY


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + POLICY.replace("\n", "\r\n"),
        'allow = ["ping", "tail", "ping"]',
        "'allow'=['ping' # One.\n,'tail' # Two.\n]",
        '# allow = ["exec"]\ntail.paths = ["/a"]\nallow = ["ping","tail",] # ]\n',
    ],
)
def test_a_file_saved_in_another_way(tmp_path, path, text):
    path.write_bytes(text.encode())
    allow(tmp_path, ["ls"])
    disallow(tmp_path, ["ping"])
    assert PolicyFile(tmp_path).allowed() == ["tail", "ls"]


@pytest.mark.parametrize(
    ("change", "names", "text", "reason"),
    [
        (allow, ["ls", "*"], POLICY, "not a handler's name"),
        (allow, ["ls"], "allow = [", "not valid TOML"),
        (disallow, ["ping", "tial"], POLICY, "Did you mean 'tail'"),
        (disallow, ["ping", "tail"], POLICY, "Take both the table and the name out"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, path, change, names, text, reason):
    path.write_text(text)
    with pytest.raises(ConsortiumError, match=reason):
        change(tmp_path, names)
    assert path.read_text() == text


@pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
def test_a_link_the_owner_and_the_mode_are_kept(tmp_path, path):
    real = path.rename(tmp_path / "managed.toml")
    path.symlink_to(real)
    owner = os.geteuid() or 12345
    os.chown(real, owner, -1)
    real.chmod(0o640)
    allow(tmp_path, ["ls"])
    assert path.is_symlink()
    assert '"ls"' in real.read_text()
    assert (real.stat().st_uid, stat.S_IMODE(real.stat().st_mode)) == (owner, 0o640)
