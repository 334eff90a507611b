"""Commands that wait for a test's word, and leave evidence on the host."""

import os
import random
from contextlib import contextmanager
from shlex import quote

from consortium.protocol.limits import MIB
from tests.processes import wait_until
from tests.proxy import Proxy

BUILT_INS = ["exec", "download", "upload"]


class Held:
    """A command that runs `before`, waits for `release`, and runs `after`."""

    def __init__(self, folder, name, before="echo before", after="echo after"):
        self._starts, self._gate, self.finished = (
            folder / f"{name}.{suffix}" for suffix in ("starts", "gate", "finished")
        )
        os.mkfifo(self._gate)
        starts, gate, finished = (quote(str(p)) for p in (self._starts, self._gate, self.finished))
        self.command = f"{before}; echo >> {starts}; read _ < {gate}; {after}; : > {finished}"
        self.arguments = {"command": self.command}

    @property
    def starts(self):
        return len(self._starts.read_bytes()) if self._starts.exists() else 0

    def wait_started(self):
        wait_until(lambda: self.starts)

    def release(self):
        self._gate.write_text("\n")

    def finish(self):
        self.release()
        wait_until(self.finished.exists)


def start_held(fleet, agent, name, **options):
    held = Held(fleet.folder, name)
    task = fleet.client().submit(agent, "exec", held.arguments, **options)
    held.wait_started()
    return held, task


@contextmanager
def agent_behind_proxy(fleet, name, args=()):
    with Proxy(fleet.agent_address, http=True) as proxy:
        yield fleet.add_agent(name, BUILT_INS, args=args, proxy=proxy), proxy


def lines(count):
    return b"".join(b"%d\n" % number for number in range(1, count + 1))


def noise(mebibytes):
    """Nothing that compression can shrink, and no two chunks alike."""
    return random.Random(mebibytes).randbytes(mebibytes * MIB)


def output_of(client, task_id):
    return b"".join(each.data for update in client.watch(task_id) for each in update.output)


def content_of(client, artifact_id):
    return b"".join(client.read_artifact(artifact_id))


def spooled(agent):
    return list((agent.folder / "journal" / "spool").iterdir())


def wait_offline(fleet, name):
    wait_until(lambda: not fleet.client().get_agent(name).online)
