import subprocess
import sys

from soak.breaks import BREAKS
from soak.findings import Check


def test_the_soak_notices_each_broken_promise(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    sizes = ["--tasks=1000", "--cuts=2", "--server-kills=2", "--agent-kills=0", "--agents=2"]
    run = subprocess.run(
        [sys.executable, "-m", "soak", *sizes, *(f"--break={name}" for name in BREAKS)],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1, run.stderr
    broken = Check.TWICE, Check.LOST, Check.OUTPUT, Check.FILES, Check.JOBS, Check.AUDIT, Check.FLAT
    for check in broken:
        assert f"FAILED  {check}" in run.stdout, run.stdout + run.stderr
    assert "started 2 times" in run.stdout
    assert "nothing is stored" in run.stdout
