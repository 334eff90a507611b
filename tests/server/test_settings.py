import re
from typing import get_type_hints

import pytest

from consortium.errors import ConsortiumError
from consortium.server.settings import Configuration, read_configuration
from tests.manual.pages import PAGES, blocks

REFERENCE = PAGES["docs/reference/settings.md"]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "server.toml").write_bytes(text.encode())
        return read_configuration(tmp_path)

    return read


def test_values_as_people_write_them(read):
    found = read(
        '\ufeff[limits]\r\nartifact_space = "10 GiB"\r\nspill_per_task = 4096\r\n'
        'absence = "1h30m"\r\n'
        '\r\n[retention]\r\ntask_age = "30d"\r\nartifact_size = "5gb"\r\n'
    )
    limits, retention = found.limits, found.retention
    assert (limits.artifact_space, limits.spill_per_task, limits.absence) == (10 << 30, 4096, 5400)
    assert (retention.task_age, retention.artifact_size) == (30 * 86400, 5 * 10**9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[limit]", "unknown key 'limit'. Did you mean 'limits'?"),
        ("[retention]\ntask_ago = '1d'", "unknown key 'task_ago'. Did you mean 'task_age'?"),
        ("limits = 3", "at limits: Expected table"),
        ("limits.running_per_agent = 0", "running_per_agent: 0 is not between 1 and 2,048"),
        ("limits.running_per_agent = 1.5", "running_per_agent: Expected int"),
        ("limits.running_per_agent = true", "running_per_agent: Expected int"),
        ("limits.heartbeat = nan", "heartbeat: nan is not between"),
        ("limits.absence = inf", "absence: inf is not between"),
        ("limits.disk_reserve = -1", "disk_reserve: -1 is not between"),
        ("limits.artifact_space = 'lots'", "artifact_space: 'lots' is not a size"),
        ("limits.absence = '1 week'", "absence: '1 week' is not a duration"),
        ("retention.task_age = 3650", "task_age: 3650 needs a unit"),
        ("retention.task_size = '10'", "task_size: '10' needs a unit"),
        ("retention.task_age = '6m'", "task_age: '6m' is not between 1h and 3650d"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(ConsortiumError, match=r"server\.toml") as caught:
        read(text)
    assert message in str(caught.value)


def test_a_dangling_link_is_not_taken_for_no_file(tmp_path):
    (tmp_path / "server.toml").symlink_to("gone")
    with pytest.raises(ConsortiumError, match="does not exist"):
        read_configuration(tmp_path)


@pytest.mark.parametrize("table", ["limits", "retention", "certificates"])
def test_every_value_has_bounds_and_the_default_that_the_manual_states(read, table):
    kind = get_type_hints(Configuration)[table]
    for key, hint in get_type_hints(kind, include_extras=True).items():
        assert hint.__metadata__[0].most > hint.__metadata__[0].least
        if getattr(kind(), key) is not None:
            stated = re.search(rf"^\| `{key}` \| `(.+?)` \|", REFERENCE, re.MULTILINE)
            assert stated, key
            assert read(f"{table}.{key} = {stated[1]}") == Configuration()


def test_the_manuals_example(read):
    assert read(blocks("docs/server.md", "toml")[0]).retention.task_age == 2592000
