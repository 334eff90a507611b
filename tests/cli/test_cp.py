import json
import os
import resource
import shutil
import signal

import psutil
import pytest

from tests import gates, trees
from tests.processes import wait_until
from tests.terminal import Terminal
from tests.trees import MIB, ODD_NAMES, contents, make_tree, names, noise, snapshot

LARGE = noise(32 * MIB)
both_ways = pytest.mark.parametrize("up", [True, False], ids=["up", "down"])


@pytest.fixture(scope="module")
def hosts(module_fleet):
    (handlers := module_fleet.folder / "handlers").mkdir()
    shutil.copy(gates.__file__, handlers)
    module_fleet.add_agent("web1", ["download", "upload"], handlers)
    module_fleet.add_agent("web2", ["download", "upload"])
    module_fleet.add_agent("closed")
    return module_fleet


@pytest.fixture
def out(hosts, tmp_path):
    (out := tmp_path / "out").mkdir()
    yield out
    assert hosts.client().list_artifacts() == []


def words(up, *paths):
    *sources, destination = paths
    if up:
        return [*sources, f"web1:{destination}"]
    return [*(f"web1:{source}" for source in sources), destination]


def cp(hosts, *args, code=0, **options):
    done = hosts.cli("cp", *args, **options)
    assert done.returncode == code, done.stderr
    assert b"Traceback" not in done.stderr
    return done.stderr.decode()


def gated(tmp_path, out, up):
    (source := tmp_path / "large.gated").write_bytes(LARGE)
    (copy := out / source.name).write_bytes(b"old")
    return words(up, source, copy), copy, gates.gate_of(copy if up else source)


@both_ways
def test_a_file_keeps_its_mode_and_time_but_no_setuid(hosts, tmp_path, out, up):
    (source := tmp_path / "file").write_bytes(noise(3 * MIB))
    source.chmod(0o4750)
    assert cp(hosts, *words(up, source, out)) == ""
    cp(hosts, *words(up, source, out / "renamed"))
    source.chmod(0o750)
    assert contents(out) == {"file": snapshot(source), "renamed": snapshot(source)}
    assert (out / "file").stat().st_mtime_ns == source.stat().st_mtime_ns


@both_ways
def test_two_sources_of_one_name_are_refused(hosts, tmp_path, out, up):
    sources = [tmp_path / folder / "x" for folder in "ab"]
    for source in sources:
        source.parent.mkdir()
        source.touch()
    assert "under one name" in cp(hosts, *words(up, *sources, out), code=1)
    assert names(out) == []


@pytest.mark.parametrize("ends", [("*", "*"), (".", "."), ("x", "*"), ("?", ".")])
def test_sources_whose_names_come_late_never_share_one(hosts, tmp_path, out, ends):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        for name in ("x", folder):
            (tmp_path / folder / name).write_text(folder)
    sources = [f"web1:{tmp_path}/{folder}/{end}" for folder, end in zip("ab", ends, strict=True)]
    assert "/x would land under one name" in cp(hosts, "-r", *sources, out, code=1)
    assert len({path.read_text() for path in out.iterdir()}) == 1


def test_two_patterns_may_match_one_file_and_p_is_accepted(hosts, tmp_path, out):
    (tmp_path / "ab").touch()
    cp(hosts, "-p", f"web1:{tmp_path}/a*", f"web1:{tmp_path}/*b", out)
    assert names(out) == ["ab"]


@both_ways
def test_a_tree_is_one_task_and_keeps_everything(hosts, tmp_path, out, up):
    tree = make_tree(tmp_path / "tree")
    assert "cp -r" in cp(hosts, *words(up, tree, out), code=1)
    done = hosts.cli("cp", "-r", "--json", *words(up, tree, out / "new"))
    assert json.loads(done.stdout)["state"] == "succeeded"
    expected = snapshot(tree)
    os.mkfifo(tree / "pi\npe")
    os.utime(tree, (trees.THEN, trees.THEN))
    assert f"Left out {tree}/pi\\npe, a FIFO" in cp(hosts, "-r", *words(up, tree, out))
    assert contents(out) == {"new": expected, "tree": expected}


@both_ways
def test_odd_names_round_trip_and_are_shown_escaped(hosts, tmp_path, out, up):
    sources = [make_tree(tmp_path / "tree").joinpath(ODD_NAMES[0])]
    sources += [tmp_path / "tree" / name for name in ODD_NAMES[1:]]
    cp(hosts, *words(up, *sources, out))
    cp(hosts, *words(up, sources[0], out / "to\udcfe:\n"))
    expected = {source.name: snapshot(source) for source in sources}
    assert contents(out) == expected | {"to\udcfe:\n": snapshot(sources[0])}
    assert r"no\xff\n\x1b:" in cp(hosts, *words(up, tmp_path / "no\udcff\n\x1b", out), code=1)


@both_ways
def test_a_source_that_cannot_be_read_leaves_the_destination(hosts, out, up):
    (out / "old").write_bytes(b"old")
    before = contents(out)
    for source in ("/proc/sys/vm/drop_caches", "/proc/1/mem"):  # At its opening; at its reading.
        assert f"Cannot read {source}" in cp(hosts, *words(up, source, out / "old"), code=1)
    wait_until(lambda: names(out) == ["old"])
    assert contents(out) == before


@both_ways
def test_a_destination_that_cannot_be_written(hosts, tmp_path, out, up):
    (source := tmp_path / "large").write_bytes(LARGE)
    assert "No such file" in cp(hosts, *words(up, source, out / "missing/file"), code=1)


def test_a_write_that_fails_midway_leaves_the_destination(hosts, tmp_path, out):
    args, copy, _ = gated(tmp_path, out, up=False)
    error = cp(
        hosts,
        *args,
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)),
    )
    assert "File too large" in error
    assert (names(out), copy.read_bytes()) == ([copy.name], b"old")


def test_many_hosts_land_apart_and_fail_apart(hosts, tmp_path, out):
    for name in ("a.log", "b.log", "c.txt"):
        (tmp_path / name).write_text(name)
    error = cp(hosts, f"*:{tmp_path}/*.log", out / "logs", code=1)
    assert error.startswith("Error: closed: denied") and error.count("\n") == 1
    found = {name: names(out / "logs" / name) for name in names(out / "logs")}
    assert found == {"web1": ["a.log", "b.log"], "web2": ["a.log", "b.log"]}


def test_one_upload_serves_many_hosts(hosts, tmp_path, out):
    (tmp_path / "file").write_text("x")
    done = hosts.cli("cp", "--json", tmp_path / "file", f"*:{out}")
    tasks = [json.loads(line) for line in done.stdout.splitlines()]
    states = {task["agent"]: task["state"] for task in tasks}
    assert states == {"web1": "succeeded", "web2": "succeeded", "closed": "denied"}
    assert (done.returncode, len({task["arguments"]["artifact"] for task in tasks})) == (1, 1)


def test_a_relative_path_starts_at_the_host_s_home(hosts, tmp_path, out):
    (tmp_path / "a:b").write_text("x")
    cp(hosts, "./a:b", "web1:", cwd=tmp_path)
    cp(hosts, "web1:~/a:b", ".", cwd=out)
    assert (hosts.folder / "home/a:b").read_text() == (out / "a:b").read_text() == "x"


def test_a_wrong_call(hosts, out):
    for args in (["a", "b"], ["web1:a", "web2:b"], ["web1:a", "b", "c"], ["web1:a", ""]):
        cp(hosts, *args, code=2)
    cp(hosts, "nobody:/a", out, code=2)
    cp(hosts, __file__, "nobody:/a", code=2)
    cp(hosts, "web1:/a", "web1:/b", out / "missing", code=2)


def test_a_host_never_names_the_file(hosts, tmp_path, out):
    script = gates.write_script(tmp_path / "x.script", b"x", path="/..", name="../y", mode=0o6755)
    cp(hosts, f"web1:{script}", out)
    assert {name: entry[0] for name, entry in contents(out).items()} == {"x.script": "0o100755"}


@pytest.mark.parametrize(
    ("asked", "member", "flags"),
    [
        ("x.script", trees.file(".bashrc"), ["-r"]),
        ("x.script", trees.file("x.script/../../y"), ["-r"]),
        ("x.script", trees.link("x.script", "/"), ["-r"]),
        ("x.script", trees.file("x.script/y"), []),
        ("*.script", trees.file("y.sh"), ["-r"]),
        ("*.script", trees.file(".y.script"), ["-r"]),
        ("*.script", trees.file("./y.script"), ["-r"]),
    ],
)
def test_a_host_sends_only_what_was_asked_for(hosts, tmp_path, out, asked, member, flags):
    script = gates.write_script(tmp_path / asked, trees.tar_of(member), archive=True)
    assert "Refused the archive" in cp(hosts, *flags, f"web1:{script}", out, code=1)
    assert (names(out), names(tmp_path)) == ([], sorted([asked, "out"]))


@both_ways
def test_ctrl_c_leaves_the_destination(hosts, tmp_path, out, up):
    args, copy, gate = gated(tmp_path, out, up)
    process = hosts.spawn("consortium", "cp", *args)
    wait_until(gate.exists)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    gate.unlink()
    assert (names(out), copy.read_bytes()) == ([copy.name], b"old")


@both_ways
def test_a_server_that_is_killed_mid_transfer(hosts, tmp_path, out, up):
    args, copy, gate = gated(tmp_path, out, up)
    process = hosts.spawn("consortium", "cp", *args)
    wait_until(lambda: gate.exists() and any(p.stat().st_size for p in out.glob("*.part/*")))
    hosts.server.kill()
    gate.unlink()
    hosts.server.start()
    assert process.wait() == 0, process.stderr.read()
    assert copy.read_bytes() == LARGE


@both_ways
def test_a_terminal_shows_rate_and_time_left(hosts, tmp_path, out, up):
    args, _, gate = gated(tmp_path, out, up)
    with Terminal(hosts, "cp", *args) as terminal:
        for text in (b"/32.0 MiB", b"B/s", b"0:00:"):
            terminal.expect(text)
        wait_until(gate.exists)
        gate.unlink()
        assert terminal.exit_code() == 0


@both_ways
def test_memory_does_not_grow_with_the_file(hosts, tmp_path, out, up):
    with (source := tmp_path / "huge").open("wb") as file:
        file.writelines([LARGE] * 8)
    process = hosts.spawn("consortium", "cp", *words(up, source, out))
    watched = [psutil.Process(each.pid) for each in (process, hosts.server, hosts.agents["web1"])]
    first = [each.memory_info().rss for each in watched]
    growth = []

    def has_ended():
        growth.extend(
            each.memory_info().rss - rss for each, rss in zip(watched, first, strict=True)
        )
        return process.poll() is not None

    wait_until(has_ended)
    assert (process.returncode, (out / "huge").stat().st_size) == (0, 256 * MIB)
    assert max(growth) < 110 * MIB
    for path in (source, out / "huge"):
        path.unlink()
