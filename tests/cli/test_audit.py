import json
import re
import sqlite3
from contextlib import closing

import pytest

from consortium.protocol.access import Grant
from consortium.protocol.audit import GENESIS, Head, chain

ODD = "caf\u00e9\u2028\x9b\x1b[2J\n"


@pytest.fixture(scope="module")
def log(module_fleet):
    fleet = module_fleet
    fleet.start_server()
    for number in range(4):
        fleet.client().save_role(f"role{number}", [Grant(["run"], [ODD])])
    fleet.exported = fleet.cli("audit", "export").stdout
    fleet.head = fleet.cli("audit", "verify").stdout.decode().strip()
    return fleet


def verify_file(fleet, content, *options):
    (fleet.folder / "export").write_bytes(content)
    return fleet.cli("audit", "verify", "--file", "export", "--profile", "none", *options)


def rewritten(lines):
    head = Head(0, GENESIS)
    for line in lines:
        record = json.loads(line.replace(b"role1", b"other"))
        kept = {key: record[key] for key in record if key not in ("seq", "previous", "hash")}
        head, text = chain(head, json.dumps(kept))
        yield text.encode()


def test_an_export_is_exact_and_verifies_however_it_was_saved(log):
    assert log.exported.decode().split("\n")[:6] == log.client().read_audit(limit=6)
    for content in (log.exported, b"\xef\xbb\xbf" + log.exported.replace(b"\n", b"\r\n\r\n")):
        run = verify_file(log, content, "--head", log.head, "--json")
        assert json.loads(run.stdout) == {"records": 6, "head": log.head}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda x: [each.replace(b"role1", b"other") for each in x], "number 3 was changed"),
        (lambda x: x[:2] + x[3:], "after number 2 is number 4"),
        (lambda x: [*x[:2], x[3], x[2], *x[4:]], "removed or reordered"),
        (lambda x: x[2:], "before number 3 were removed"),
        (lambda x: x[:-1], "was cut"),
        (lambda x: [*x[:-1], x[-1][:50]], "not an audit record"),
        (rewritten, "rewritten"),
        (lambda x: [], "empty"),
    ],
)
def test_verify_names_the_fault(log, damage, words):
    run = verify_file(log, b"\n".join(damage(log.exported.splitlines())), "--head", log.head)
    assert (run.returncode, run.stdout) == (1, b"")
    assert words in run.stderr.decode()


def test_syslog_carries_each_line_whole(log):
    messages = log.cli("audit", "export", "--format", "syslog", "--after", "1").stdout.splitlines()
    header = rb"<109>1 \d{4}-[\d-]+T[\d:.]+Z 127\.0\.0\.1 consortium - [a-z_.]+ - (?:\xef\xbb\xbf)?"
    lines = [re.fullmatch(header + rb"(\{.*)", message)[1] for message in messages[:5]]
    assert lines == log.exported.splitlines()[1:]


def test_list_filters_and_escapes(log):
    table = log.cli("audit", "list", "--action", "role.", "--before", "5").stdout.decode()
    assert [line.split()[0] for line in table.splitlines()] == ["N", "4", "3"]
    assert table.replace("\n", "").isprintable()


def test_follow_prints_new_records_and_verify_sees_a_changed_database(fleet):
    fleet.start_server()
    follower = fleet.spawn("consortium", "audit", "export", "--follow", "--after", "1")
    assert json.loads(follower.stdout.readline())["seq"] == 2
    fleet.client().save_role("later", [])
    assert json.loads(follower.stdout.readline())["role"] == "later"
    (path,) = fleet.server.folder.glob("*.db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE audit SET line = replace(line, 'later', 'other')")
    run = fleet.cli("audit", "verify")
    assert (run.returncode, b"was changed" in run.stderr) == (1, True)
