import json
import os
import pwd
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from consortium.errors import ConsortiumError
from consortium.support.system.children import start_command

# An agent as `nohup`, a virtual environment and a careless parent might leave it.
UNTIDY_PARENT = """
import asyncio, os, resource, signal, sys
from consortium.support.system.children import start_command

for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
os.umask(0)
os.environ.update(SECRET="x", VIRTUAL_ENV="/venv", HOME="/elsewhere")
for _ in range(int(sys.argv[1])):
    os.set_inheritable(os.open("/dev/null", os.O_RDONLY), True)

async def main():
    child = await start_command(sys.argv[2:], cwd=None, env={}, user=None, takes_input=False)
    while not child.output_ended:
        await child.wait_for_output()
        for _, data in child.read():
            os.write(1, data)

asyncio.run(main())
"""
REPORT = """
import json, os, resource
print(json.dumps({
    "env": dict(os.environ), "cwd": os.getcwd(), "umask": os.umask(0),
    "limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    "fds": os.listdir("/proc/self/fd"), "leads": os.getsid(0) == os.getpid(),
}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("open_files", [1, 1500])
def test_a_child_starts_as_after_a_login(open_files):
    def run(*argv):
        parent = [sys.executable, "-c", UNTIDY_PARENT, str(open_files)]
        return subprocess.check_output([*parent, *argv], text=True)

    signals = run("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status")
    blocked, ignored = (int(line.split()[1], 16) for line in signals.splitlines())
    # glibc keeps two signals to itself, and its `posix_spawn` leaves them ignored.
    settable = sum(1 << (number - 1) for number in signal.valid_signals())
    assert (blocked, ignored & settable) == (0, 0)
    state = json.loads(run(sys.executable, "-c", REPORT))
    me, env = pwd.getpwuid(os.geteuid()), state.pop("env")
    assert state == {
        "cwd": os.path.realpath(me.pw_dir),
        "umask": 0o022,
        "limit": 1024,
        "fds": ["0", "1", "2", "3"],
        "leads": True,
    }
    assert (env["HOME"], env["USER"], env["LOGNAME"]) == (me.pw_dir, me.pw_name, me.pw_name)
    assert "/usr/bin" in env["PATH"].split(":")
    assert not {"SECRET", "VIRTUAL_ENV"} & env.keys()


@pytest.mark.parametrize("has_pidfd", [True, False])
async def test_an_exit_is_seen_and_no_descriptor_is_left(monkeypatch, has_pidfd):
    if not has_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    before = psutil.Process().num_fds()
    options = {"cwd": None, "env": {}, "user": None, "takes_input": True}
    child = await start_command("sleep 0.05; exit 3", **options)
    while child.exit_code is None:
        await child.wait_for_output()
        child.read()
    child.close()
    with pytest.raises(ConsortiumError, match="no-such-program"):
        await start_command(["no-such-program"], **options)
    assert (child.exit_code, psutil.Process().num_fds()) == (3, before)


async def test_one_read_after_the_exit_empties_the_pipe():
    script = "head -c 30000 /dev/zero; read _; head -c 50000 /dev/zero"
    child = await start_command(script, cwd=None, env={}, user=None, takes_input=True)
    with closing(child):
        size = 0
        while size < 30_000:
            await child.wait_for_output()
            size += sum(len(data) for _, data in child.read())
        await child.write(b"\n")
        while child.exit_code is None:
            await child.wait_for_exit(1)
        assert child.read() == [("stdout", bytes(50_000))]
