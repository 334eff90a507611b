import subprocess
import sys

from consortium.support.system.open_folder import Folder
from consortium.support.transfer.staging import staging_folder
from tests.trees import names

COPIER = """
import sys
from consortium.support.system.open_folder import Folder
from consortium.support.transfer.staging import staging_folder
with staging_folder(Folder(sys.argv[1])) as stage:
    stage.create_file("half")
    print(flush=True)
    input()
"""


def test_the_next_copy_removes_what_a_killed_one_left_and_nothing_else(tmp_path):
    def copy():
        with Folder(str(tmp_path)) as home, staging_folder(home):
            pass

    (foreign := tmp_path / ".consortium-elsewhere-0.part").mkdir()
    (foreign / "half").touch()
    command = [sys.executable, "-c", COPIER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as copier:
        copier.stdout.readline()
        copy()
        assert len(list(tmp_path.glob("*.part/half"))) == 2
        copier.kill()
    copy()
    assert names(tmp_path) == [foreign.name]
