import json
import subprocess
import sys

import pytest


def test_list_names_the_file_that_did_not_load_on_stderr(web):
    done = web.cli("capabilities", "list", "--json")
    assert {"ping", "report"} <= {json.loads(line)["name"] for line in done.stdout.splitlines()}
    assert b"broken.py:2: ZeroDivisionError" in done.stderr


def test_show_has_arguments_and_techniques(web):
    text = web.cli("capabilities", "show", "download").stdout.decode()
    assert "source=TEXT" in text
    assert "T1005 Data from Local System" in text


def test_new_writes_a_test_that_passes_under_plain_pytest(fleet):
    assert fleet.cli("capabilities", "new", "disk-use", "--folder", "my work").returncode == 0
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "my work/test_disk_use.py"],
        cwd=fleet.folder,
        env=fleet.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout


def test_new_writes_nothing_if_one_file_exists(fleet):
    mine = fleet.folder / "test_count.py"
    mine.write_text("mine")
    assert fleet.cli("capabilities", "new", "count").returncode == 1
    assert list(fleet.folder.rglob("*.py")) == [mine]
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("name", ["../up", 'a"b', "9lives", "", "test_it", "conftest"])
def test_new_refuses_a_name_that_would_not_load(fleet, name):
    assert fleet.cli("capabilities", "new", name).returncode == 2
    assert not list(fleet.folder.rglob("*.py"))
