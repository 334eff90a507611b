"""The product works as a user installs it: outside the checkout, with no development package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

CHECKOUT = Path(__file__).parent.parent

# With an empty cache, the first install downloads every dependency.
pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "CONSORTIUM_", "GIT_DIR", "GIT_INDEX", "GIT_WORK"))
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of what the package is built from, uncommitted changes included."""
    copy = tmp_path / "source"
    shutil.copytree(CHECKOUT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def as_wheel(source):
    run(find_uv_bin(), "build", "--wheel", "--python", sys.executable, cwd=source)
    (wheel,) = (source / "dist").glob("*.whl")
    return shutil.move(wheel, source.parent)


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"]
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    run(*git, "init", cwd=source)
    run(*git, "add", "--all", cwd=source)
    run(*git, "commit", "--message", "Snapshot", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_demo_runs_from_a_fresh_install(package, source, tmp_path):
    environment = tmp_path / "environment"
    scripts = environment / ("Scripts" if os.name == "nt" else "bin")
    run(find_uv_bin(), "venv", "--python", sys.executable, environment, cwd=tmp_path)
    install = [find_uv_bin(), "pip", "install", "--python", environment, package(source)]
    # uv splits a constraints path at spaces, so the lock is named relative to the checkout.
    run(*install, "--constraints", "requirements-dev.txt", cwd=CHECKOUT)
    shutil.rmtree(source / "src")

    assert run(scripts / "consortium", "demo", cwd=tmp_path).strip()
    assert "enroll" in run(scripts / "consortium-agent", "--help", cwd=tmp_path)
    for data in ("py.typed", "server/console/assets/console.js", "server/console/templates"):
        assert list(environment.glob(f"**/site-packages/consortium/{data}"))
    collection = "**/site-packages/ansible_collections/consortium/fleet"
    for data in ("meta/runtime.yml", "plugins/connection/agent.py"):
        assert list(environment.glob(f"{collection}/{data}"))
