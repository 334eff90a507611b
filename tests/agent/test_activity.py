import pytest

from consortium.agent import activity
from consortium.agent.activity import ActivityLog, read_activity


@pytest.fixture
def log(tmp_path):
    log = ActivityLog(tmp_path)
    yield log
    log.close()


def write(log, task_id, **arguments):
    log.record("started", task_id=str(task_id), handler="exec", user="ana", arguments=arguments)
    log.flush()


def task_ids(folder, limit=1000):
    return [entry.task_id for entry in read_activity(folder, limit)]


def test_odd_values_are_recorded_readably(log, tmp_path):
    write(log, 1, argv=["a\n", "\udcff"], stdin=b"a\xff", env={"N": 1})
    (entry,) = read_activity(tmp_path, 5)
    assert (entry.event, entry.handler, entry.user) == ("started", "exec", "ana")
    assert entry.arguments == {"argv": ["a\n", "\\udcff"], "stdin": "a\\xff", "env": {"N": 1}}
    assert (tmp_path / "activity.jsonl").stat().st_mode & 0o777 == 0o600


def test_long_values_say_that_they_were_shortened(log, tmp_path):
    deep = []
    for _ in range(5000):
        deep = [deep]
    write(log, 1, text="x" * 10**6, raw=b"x" * 10**6, many=["x"] * 10**5, deep=deep, command="id")
    arguments = read_activity(tmp_path, 1)[0].arguments
    assert arguments.pop("command") == "id"
    assert all("[shortened: " in str(value) for value in arguments.values())
    assert (tmp_path / "activity.jsonl").stat().st_size < 4 * activity.MAX_VALUE_CHARACTERS


def test_rotation_bounds_the_total_and_keeps_the_newest(log, tmp_path, monkeypatch):
    monkeypatch.setattr(activity, "MAX_FILE_BYTES", 1000)
    for number in range(200):
        write(log, number)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1000 * activity.KEPT_FILES
    assert task_ids(tmp_path, 25) == [str(number) for number in range(175, 200)]


def test_a_torn_line_costs_only_itself(log, tmp_path):
    write(log, 1)
    log.close()
    with (tmp_path / "activity.jsonl").open("ab") as file:
        file.write(b'{"event":"\xc3')
    assert task_ids(tmp_path) == ["1"]
    write(log, 2)
    assert task_ids(tmp_path) == ["1", "2"]


def test_a_full_disk_is_survived_and_owned_up_to(log, tmp_path):
    (tmp_path / "activity.jsonl").symlink_to("/dev/full")
    write(log, 1)
    write(log, 2)
    (tmp_path / "activity.jsonl").unlink()
    write(log, 3)
    lost, kept = read_activity(tmp_path, 5)
    assert lost.message.startswith("2 earlier entries")
    assert kept.task_id == "3"


def test_a_deleted_log_starts_again(log, tmp_path):
    write(log, 1)
    (tmp_path / "activity.jsonl").unlink()
    write(log, 2)
    assert task_ids(tmp_path) == ["2"]
