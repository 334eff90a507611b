import os
import subprocess
import sys

from consortium.support.system.host import account_name
from consortium.testing import Harness


async def test_lists_filters_and_limits(tmp_path):
    argv = [sys.executable, "-c", "input()", f"{tmp_path}/Marker", b"\xff"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE) as child:
        async with Harness(allow=["processes"]) as harness:
            found = await harness.run("processes", {"match": f"{tmp_path}/marker"})
            nobodys = await harness.run("processes", {"user": "no-such-user"})
            first = await harness.run("processes", {"limit": 1})
        child.communicate(b"\n")
    (row,) = found.data["processes"]
    assert (row["pid"], row["ppid"], row["user"]) == (child.pid, os.getpid(), account_name())
    assert row["command"].endswith("Marker \ufffd")
    assert row["memory"] > 0
    assert nobodys.data == {"processes": [], "total": 0}
    assert len(first.data["processes"]) == 1
    assert first.message == f"Only the first 1 of {first.data['total']} are listed."
