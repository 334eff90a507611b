"""Run a development command in .venv, setting that up first if need be.

usage: python3 scripts/dev.py COMMAND [ARGUMENT ...]

  demo    run real tasks on a throwaway server and agent
  test    run the tests on all cores; arguments go to pytest
  lint    check style, types and the direction of imports
  docs    rewrite docs/reference from the declarations
  bench   measure against Salt and OpenSSH; see `bench --help`
  fleet   measure one server under many agents; see `fleet --help`
  history measure queries on a million stored tasks; see `history --help`
  sweep   time every feature through every interface; see `sweep --help`
  soak    run real processes through cut links and kills; see `soak --help`
  cluster run three nodes, their services and some agents, until Ctrl-C
  bench-cluster
          measure what a task costs in a cluster; see `bench-cluster --help`
  lock    rewrite requirements-dev.txt from pyproject.toml; arguments go to `uv pip compile`
"""

# Standard library only, in syntax that an old Python can read as far as the version check.
import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements-dev.txt"
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = BIN / ("python.exe" if os.name == "nt" else "python")
# Says what the last set-up installed, or that it never finished.
STAMP = VENV / "consortium-setup"
UNFINISHED = "unfinished"

OLDEST_PYTHON = (3, 11)
PRODUCT = "."
EVERYTHING = ".[cluster,dev]"


def run(*command):
    """Run a command at the top of the checkout and return its exit code."""
    process = subprocess.Popen([str(word) for word in command], cwd=str(ROOT))
    # Ctrl-C reaches the command too: let it clean up, and report how it ended.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    code = process.wait()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return code if code >= 0 else 128 - code


def stamp_for(requirement):
    # The checkout's path counts, since a virtual environment does not survive a move.
    inputs = [LOCK.read_bytes(), (ROOT / "pyproject.toml").read_bytes(), bytes(ROOT)]
    return hashlib.sha256(b"\0".join(inputs)).hexdigest() + " " + requirement


def pip_works():
    try:
        return subprocess.call([str(BIN / "pip"), "--version"], stdout=subprocess.DEVNULL) == 0
    except OSError:
        return False


def create_environment():
    if VENV.exists():
        shutil.rmtree(VENV)
    VENV.mkdir()
    STAMP.write_text(UNFINISHED)
    if run(sys._base_executable, "-m", "venv", VENV):
        sys.exit("Could not create .venv. On Debian and Ubuntu, install python3-venv first.")


def install(*arguments):
    stamp = STAMP.read_text() if STAMP.exists() else None
    # An install that was cut can leave half a package, which pip would take for a whole one.
    if stamp == UNFINISHED or not pip_works():
        create_environment()
    STAMP.write_text(UNFINISHED)
    if run(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments):
        sys.exit(
            "pip did not finish; see above. Run this again, after `scripts/dev.py lock` "
            "if the dependencies in pyproject.toml have changed."
        )


def set_up(requirement):
    enough = (stamp_for(requirement), stamp_for(EVERYTHING))
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text() in enough:
        return
    print("Setting up .venv; this takes a minute or two, once.", file=sys.stderr, flush=True)
    install("--constraint", LOCK.name, "--editable", requirement)
    STAMP.write_text(stamp_for(requirement))


def demo(arguments):
    set_up(PRODUCT)
    return run(BIN / "consortium", "demo", *arguments)


def test(arguments):
    set_up(EVERYTHING)
    # The tests start hundreds of processes, which may not be allowed to write bytecode themselves.
    run(PYTHON, "-m", "compileall", "-q", "src")
    # One more than there are cores, since many tests wait for a lease or a timeout.
    workers = (os.cpu_count() or 1) + 1
    return run(PYTHON, "-m", "pytest", "-n", workers, "--dist", "loadfile", *arguments)


def lint(arguments):
    if arguments:
        sys.exit("lint takes no arguments.")
    set_up(EVERYTHING)
    checks = [["ruff", "check"], ["ruff", "format", "--check"], ["lint-imports"]]
    for platform in ("linux", "darwin", "win32"):
        checks.append(["mypy", "--platform", platform, "--cache-dir", ".mypy_cache/" + platform])
    failed = []
    for check in checks:
        name = " ".join(check[:3])
        print("==", name, flush=True)
        if run(BIN / check[0], *check[1:]):
            failed.append(name)
    return "Failed: " + "; ".join(failed) if failed else 0


def docs(arguments):
    if arguments:
        sys.exit("docs takes no arguments.")
    set_up(PRODUCT)
    return run(PYTHON, "-m", "scripts.reference")


def bench(arguments):
    set_up(EVERYTHING)
    return run(PYTHON, "-m", "benchmarks", *arguments)


def fleet(arguments):
    set_up(EVERYTHING)
    return run(PYTHON, "-m", "benchmarks.fleet", *arguments)


def history(arguments):
    set_up(EVERYTHING)
    return run(PYTHON, "-m", "benchmarks.history", *arguments)


def sweep(arguments):
    set_up(EVERYTHING)
    return run(PYTHON, "-m", "benchmarks.sweep", *arguments)


def soak(arguments):
    set_up(EVERYTHING)
    return run(PYTHON, "-m", "soak", *arguments)


def cluster(arguments):
    set_up(EVERYTHING)
    return run(PYTHON, "-m", "scripts.local_cluster", *arguments)


def bench_cluster(arguments):
    set_up(EVERYTHING)
    return run(PYTHON, "-m", "benchmarks.cluster", *arguments)


def lock(arguments):
    # No full set-up here: the old lock may contradict the new pyproject.toml.
    if not shutil.which("uv", path=str(BIN)):
        install("uv")
        STAMP.unlink()
    return run(
        *(BIN / "uv", "pip", "compile", "pyproject.toml", "--all-extras", "--universal"),
        *("--python-version", ".".join(map(str, OLDEST_PYTHON)), "--output-file", LOCK.name),
        *("--custom-compile-command", "python3 scripts/dev.py lock", "--quiet", *arguments),
    )


COMMANDS = (
    demo,
    test,
    lint,
    docs,
    bench,
    fleet,
    history,
    sweep,
    soak,
    cluster,
    bench_cluster,
    lock,
)


def main(arguments):
    if sys.version_info < OLDEST_PYTHON:
        return (
            "Consortium needs Python 3.11 or newer, and this is " + sys.version.split()[0] + ". "
            "Run the command again with a newer one, such as python3.11."
        )
    commands = {command.__name__.replace("_", "-"): command for command in COMMANDS}
    if not arguments or arguments[0] not in commands:
        print(__doc__, end="")
        return 0 if arguments in (["-h"], ["--help"]) else 2
    return commands[arguments[0]](arguments[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
