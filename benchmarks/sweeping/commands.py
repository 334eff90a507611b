"""Commands, terminals and the other built-ins that answer from one host."""

import asyncio
import contextlib
import os
import pty
import random
import subprocess
import tty

from benchmarks.errors import expect
from benchmarks.processes import MIB, stop
from benchmarks.sides.consortium import CLI, HOST
from benchmarks.sweeping.work import Work, distinct, exactly, feature


def submit(rig, capability, arguments, **options):
    body = {"target": HOST, "capability": capability, "arguments": arguments, **options}
    return rig.json("POST /tasks", body)[0]


def run_words(capability, arguments):
    return "run", HOST, capability, *(f"{name}={value}" for name, value in arguments.items())


def result(rig, capability, arguments, check, words=None):
    """A task, whose whole result is read. The console shows one that has ended."""
    body = {"target": HOST, "capability": capability, "arguments": arguments, "wait": True}
    return Work(
        check,
        cli=lambda: rig.cli(*(words or run_words(capability, arguments))),
        sdk=lambda client: client.run(HOST, capability, arguments),
        rest=lambda: rig.rest("POST /tasks", body),
        page=f"/tasks/{rig.sdk.run(HOST, capability, arguments).id}",
    )


def output(rig, capability, arguments, wanted, words, stream="stdout"):
    """A task, whose output is read while it comes."""

    def sdk(client):
        updates = client.watch(client.submit(HOST, capability, arguments).id)
        return [piece.data for update in updates for piece in update.output]

    def rest():
        task = submit(rig, capability, arguments)
        return rig.rest(f"GET /tasks/{task['id']}/output?stream={stream}")

    return Work(exactly(wanted), lambda: rig.cli(*words, stream=stream), sdk, rest)


def command(rig, line, wanted, stream="stdout"):
    return output(rig, "exec", {"command": line}, wanted, ("exec", HOST, "--", line), stream)


def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1)).encode()


@feature("`ping`s, one at a time", 1, 30)
def ping(rig, count):
    body = {"target": HOST, "capability": "ping", "wait": True}
    return Work(
        lambda states: expect("The states", states, ["succeeded"] * count),
        sdk=lambda client: [client.run(HOST, "ping").state for _ in range(count)],
        rest=lambda: [rig.json("POST /tasks", body)[0]["state"] for _ in range(count)],
    )


@feature("`exec`: tiny writes", 10, 20_000)
def tiny_writes(rig, count):
    return command(rig, f"for n in $(seq {count}); do echo $n; done", numbers(count))


@feature("`exec`: one line, MiB", 1, 8, text=True, stream="stdout")
@feature("`exec`: binary output, MiB", 1, 8, text=False, stream="stdout")
@feature("`exec`: stderr, MiB", 1, 8, text=True, stream="stderr")
def bulk_output(rig, size, text, stream):
    content = b"x" * size * MIB if text else random.randbytes(size * MIB)
    (path := rig.memory / "output").write_bytes(content)
    return command(rig, f"cat {path}{' >&2' * (stream == 'stderr')}", content, stream)


@feature("`exec`: stdin, MiB", 1, 8)
def stdin(rig, size):
    content = random.randbytes(size * MIB)

    def sdk(client):
        task = client.submit(HOST, "exec", {"command": "wc -c", "interactive": True})
        client.send_input(task.id, [content, {"end": True}])
        return client.wait(task.id).data["stdout"].encode()

    check = exactly(f"{len(content)}\n".encode())
    return Work(check, lambda: rig.cli("exec", HOST, "--", "wc -c", stdin=content), sdk)


@feature("`shell`: keys echoed", 1, 20)
def shell_echo(rig, count):
    start, ready = (
        b"stty raw -echo; echo re''ady; exec dd bs=1 count=%d status=none\n" % count,
        b"ready\n",
    )

    def cli():
        ours, theirs = pty.openpty()
        tty.setraw(theirs)
        terminal = {"stdin": theirs, "stdout": theirs, "env": rig.environment}
        with subprocess.Popen([CLI, "shell", HOST], **terminal), os.fdopen(ours, "r+b", 0) as keys:
            os.close(theirs)
            seen = keys.read(1)
            keys.write(start)
            while not seen.endswith(ready):
                seen += keys.read(4096)
            echoes = [keys.write(b"k") and keys.read(1) for _ in range(count)]
            with contextlib.suppress(OSError):  # How a terminal says that it was closed.
                keys.read()
        return echoes

    async def typing(client):
        task, keys, seen = await client.submit(HOST, "shell"), asyncio.Queue(), b""

        async def typed():
            yield start
            for _ in range(count):
                yield await keys.get()

        sending = asyncio.create_task(client.send_input(task.id, typed()))
        async for update in client.watch(task.id):
            seen += b"".join(piece.data for piece in update.output)
            if update.output and ready in seen:
                keys.put_nowait(b"k")
        await sending
        return seen.partition(ready)[2]

    return Work(exactly(b"k" * count), cli, only_async=typing)


@feature("`shell`: lines shown", 10, 20_000)
def shell_bulk(rig, count):
    line = b"exec seq -f item-%%.0f %d\n" % count

    def sdk(client):
        client.send_input(task := client.submit(HOST, "shell").id, [line])
        return b"".join(piece.data for update in client.watch(task) for piece in update.output)

    return Work(distinct(r"item-\d+", count), lambda: rig.cli("shell", HOST, stdin=line), sdk)


@feature("`tail`: lines", 10, 100_000)
def tail(rig, count):
    (path := rig.memory / "tail").write_bytes(b"older\n" * count + numbers(count))
    arguments = {"path": str(path), "lines": count}
    work = output(rig, "tail", arguments, numbers(count), run_words("tail", arguments))
    shown = work.cli
    work.cli = lambda: shown()[: len(numbers(count))]  # The outcome follows.
    return work


@feature("`ls`: entries, 20,000 shown at most", 10, 10_000)
def ls(rig, count):
    (folder := rig.memory / f"ls-{count}").mkdir()
    for number in range(count):
        (folder / f"item-{number}").touch()
    check = distinct(r'(?<!after=)(?<!"next":")(?<!next:  )item-\d+', min(count, 20_000))
    return result(rig, "ls", {"path": str(folder), "limit": 20_000}, check)


@feature("`processes`", 1, 100)
def processes(rig, count):
    for number in range(count):
        sleeper = subprocess.Popen(["sleep", f"600.{count}0{number:04}"])
        rig.row_cleanup.callback(stop, sleeper)
    return result(rig, "processes", {}, distinct(rf"sleep 600\.{count}0\d{{4}}", count))
