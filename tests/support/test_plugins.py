import json
import os
import subprocess
import sys

import pytest

from consortium.errors import NotFoundError
from consortium.support.plugins import load_plugins

GROUP = "consortium.test_plugins"


def write(folder, files):
    for name, source in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else source.encode())
    return folder


def distribution(entry_points):
    return {
        "extra-1.dist-info/METADATA": "Name: extra\nVersion: 1\n",
        "extra-1.dist-info/entry_points.txt": f"[{GROUP}]\n{entry_points}\n",
    }


def values(*folders):
    plugins, problems = load_plugins(folders, GROUP)
    assert problems == []
    return [plugin.values for plugin in plugins]


def test_files_shadow_nothing(tmp_path):
    one = write(tmp_path / "one", {"json.py": "x = 1", "user.py": "import json"})
    two = write(tmp_path / "two", {"json.py": "x = 2"})
    assert values(one, two, one) == [[1], [json], [2]]


def test_skipped_names(tmp_path):
    skipped = ["_a.py", "__init__.py", ".a.py", "test_a.py", "conftest.py", "a.txt", "d.py/a.py"]
    write(tmp_path, dict.fromkeys(skipped, "1 / 0") | {"my cap-1.2.py": "x = 1"})
    assert values(tmp_path) == [[1]]


def test_a_sibling_runs_once(tmp_path):
    write(
        tmp_path, {"a.py": "from .b import x", "b.py": "x = object()", "c.py": "from .b import x"}
    )
    first, second, third = values(tmp_path)
    assert first == second == third


def test_dataclasses_work(tmp_path):
    source = (
        "from __future__ import annotations\nimport dataclasses\n"
        "@dataclasses.dataclass\nclass Point:\n    x: int\n"
    )
    assert values(write(tmp_path, {"a.py": source}))[0][-1](3).x == 3


def test_a_second_load_reads_anew_and_no_bytecode_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    late = "def late():\n    from .lib.deep import z\n    return z"
    for n in (1, 2):
        files = {
            "a.py": f"x = {n}\nfrom ._b import y\n{late}",
            "_b.py": f"y = {n}",
            "lib/deep.py": f"z = {n}",
        }
        write(tmp_path, files)
        for name in files:
            os.utime(tmp_path / name, (1, 1))
        [[x, y, function]] = values(tmp_path)
        assert (x, y, function()) == (n, n, n)
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_file_saved_on_windows_loads(tmp_path):
    write(tmp_path, {"A.PY": b"\xef\xbb\xbf\r\nx = '\xc3\xa9'\r\n"})
    assert values(tmp_path) == [["é"]]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = 1\ndef (", ":2: SyntaxError: "),
        ("import json\n\njson.loads('')", ":3: JSONDecodeError: Expecting value"),
        ("import sys\nsys.exit(3)", ":2: SystemExit: 3"),
        ("\neval('(')", ":2: SyntaxError: "),
        ("\nimport not_installed", ":2: ModuleNotFoundError: "),
        ("raise ValueError('a\\n\\x1b')", r":1: ValueError: a\n\x1b"),
        (b"\nx = '\xff'", ":2: SyntaxError: "),
        ("x = 1".encode("utf-16"), ":1: "),
    ],
)
def test_a_broken_file_is_reported_and_the_others_load(tmp_path, source, expected):
    write(tmp_path, {"a.py": source, "b.py": "x = 1"})
    [plugin], [problem] = load_plugins([tmp_path], GROUP)
    assert (plugin.origin, plugin.values) == (str(tmp_path / "b.py"), [1])
    assert problem.startswith(f"{tmp_path / 'a.py'}{expected}")


def test_a_fault_in_a_sibling_names_both_files(tmp_path):
    write(tmp_path, {"a.py": "from . import _b", "_b.py": "\nraise KeyError(1)"})
    problem = f"{tmp_path / '_b.py'}:2: KeyError: 1 (while loading {tmp_path / 'a.py'})"
    assert load_plugins([tmp_path], GROUP) == ([], [problem])


def test_a_dangling_link_is_reported(tmp_path):
    (tmp_path / "a.py").symlink_to("gone")
    assert "a.py:1: FileNotFoundError" in load_plugins([tmp_path], GROUP)[1][0]


@pytest.mark.parametrize("name", ["missing", "file.py"])
def test_a_missing_folder(tmp_path, name):
    write(tmp_path, {"file.py": ""})
    with pytest.raises(NotFoundError, match=name):
        load_plugins([tmp_path / name], GROUP)


def test_entry_points(tmp_path, monkeypatch):
    points = "a = extra_bad:x\nb = extra_gone:x\nc = extra_good:x"
    write(tmp_path, distribution(points) | {"extra_good.py": "x = 1", "extra_bad.py": "\n1 / 0"})
    monkeypatch.syspath_prepend(tmp_path)
    [plugin], [bad, gone] = load_plugins([], GROUP)
    assert (plugin.origin, plugin.values) == ("entry point c = extra_good:x", [1])
    assert bad.startswith(f"{tmp_path / 'extra_bad.py'}:2: ZeroDivisionError")
    assert gone.startswith("entry point b = extra_gone:x: ModuleNotFoundError")


@pytest.mark.parametrize("how", ["-c", "-m"])
def test_nothing_is_loaded_from_the_current_directory(tmp_path, how):
    code = (
        "import pathlib, sys; from consortium.support.plugins import load_plugins;"
        f"path = sys.path[:]; plugins, problems = load_plugins([pathlib.Path('own')], {GROUP!r});"
        "print(plugins, len(problems), sys.path == path)"
    )
    files = {"stray.py": "x = 1", "own/a.py": "import stray", "main.py": code}
    write(tmp_path, distribution("a = stray:x") | files)
    command = [sys.executable, how, code if how == "-c" else "main"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[] 1 True\n"
