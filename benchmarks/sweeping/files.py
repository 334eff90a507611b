"""`cp`, and artifacts."""

import io
import random

from blake3 import blake3

from benchmarks.processes import MIB
from benchmarks.sides.consortium import HOST
from benchmarks.sweeping.work import Work, distinct, exactly, feature
from benchmarks.workspace import Source, log_lines

DEPTH = 40
RANGE = 4096
SHAPES = {
    "flat": lambda number: (f"{number}.txt", random.randbytes(100)),
    "deep": lambda number: (f"{number // DEPTH}/{'d/' * (number % DEPTH)}file", b"x" * 100),
    "logs": lambda number: (f"{number % 10}/{number}.log", LOG[number : number + 65536]),
}
LOG = log_lines(0, random.Random(0))


@feature("`cp` of a glob: files, down", 10, 1000, shape="flat", way="glob")
@feature("`cp` of named files, down", 2, 30, shape="flat", way="each")
@feature("`cp` of named files, up", 10, 1000, shape="flat", way="named")
@feature("`cp -r`: logs of 64 KiB, down", 10, 100, shape="logs", way="down")
@feature("`cp -r`: logs of 64 KiB, up", 10, 100, shape="logs", way="up")
@feature(f"`cp -r`: folders, {DEPTH} deep, down", 10, 500, shape="deep", way="down")
@feature(f"`cp -r`: folders, {DEPTH} deep, up", 10, 500, shape="deep", way="up")
@feature("`cp -r`: tiny files, down", 10, 2000, shape="flat", way="down")
@feature("`cp -r`: tiny files, up", 10, 2000, shape="flat", way="up")
def copy_tree(rig, count, shape, way):
    top, copy = rig.memory / f"{shape}-{count}", rig.memory / "copy"
    if not top.exists():
        for name, content in map(SHAPES[shape], range(count)):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(content)
    source = Source(top)
    words = {
        "up": ("-r", top, f"{HOST}:{copy}"),
        "down": ("-r", f"{HOST}:{top}", copy),
        "named": (*top.iterdir(), f"{HOST}:{copy}"),
        "each": (*(f"{HOST}:{path}" for path in top.iterdir()), copy),
        "glob": (f"{HOST}:{top}/*.txt", copy),
    }[way]
    work = Work(lambda _: source.check_and_remove(copy), lambda: rig.cli("cp", *words))
    if way in ("named", "each", "glob"):
        work.prepare = copy.mkdir
    return work


@feature("Artifact put, MiB", 1, 8)
def put(rig, size):
    (path := rig.memory / "content").write_bytes(content := random.randbytes(size * MIB))
    return Work(
        distinct(blake3(content).hexdigest(), 1),
        cli=lambda: rig.cli("artifacts", "put", path, "--json"),
        sdk=lambda client: client.put_artifact("content", content),
        rest=lambda: rig.rest("POST /artifacts?name=content", content),
    )


@feature("Artifact put from an open file: lines", 10, 10_000)
def put_lines(rig, count):
    content = b"a line of a log\n" * count
    check = distinct(blake3(content).hexdigest(), 1)
    return Work(check, sdk=lambda client: client.put_artifact("lines", io.BytesIO(content)))


@feature("Artifact get, MiB", 1, 8)
def get(rig, size):
    artifact = rig.sdk.put_artifact("content", content := random.randbytes(size * MIB)).id
    return Work(
        exactly(content),
        cli=lambda: rig.cli("artifacts", "get", artifact),
        sdk=lambda client: list(client.read_artifact(artifact)),
        rest=lambda: rig.rest(f"GET /artifacts/{artifact}/content"),
        page=f"/artifacts/{artifact}",
    )


@feature("Artifact's last 4 KiB, of MiB", 1, 8)
def ranged(rig, size):
    artifact = rig.sdk.put_artifact("content", content := random.randbytes(size * MIB)).id
    return Work(
        exactly(content[-RANGE:]),
        sdk=lambda client: list(client.read_artifact(artifact, len(content) - RANGE)),
        rest=lambda: rig.rest(f"GET /artifacts/{artifact}/content", Range=f"bytes=-{RANGE}"),
    )


@feature("Artifacts listed", 10, 100)
def listing(rig, count):
    task = rig.sdk.run(HOST, "repeat", {"what": "artifacts", "times": count}).id
    return Work(
        distinct(r"item-\d+", count),
        cli=lambda: rig.cli("artifacts", "list", "--task", task, "--limit", count),
        sdk=lambda client: client.list_artifacts(task, count),
        rest=lambda: rig.rest(f"GET /artifacts?task_id={task}&limit={count}"),
    )
