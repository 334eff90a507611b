"""How capabilities and handlers get into a server and an agent."""

import pytest

from tests.stage import ended

FACTORY = "from consortium.framework.agents import request_response_capability as make\n"
HANDLER = """
from consortium.agent import handler

@handler({name!r})
async def reply(task):
    await task.send(message="from the {name} handler")
"""


@pytest.fixture(scope="module")
def client(module_fleet):
    files = {
        "capabilities/a_broken.py": FACTORY + "\nraise OSError('no such thing')\n",
        "capabilities/b_mistyped.py": "def (\n",
        "capabilities/filed.py": FACTORY + "Filed = make(name='filed')\n",
        "capabilities/ping.py": FACTORY + "Ping = make(name='ping', command='filed')\n",
        "capabilities/parts.py": (
            "from consortium.framework.agents import BaseAgentCapability\n"
            "class Base(BaseAgentCapability):\n    abstract = True\n    name = 'only-a-base'\n"
        ),
        "handlers/a_broken.py": "import no_such_module\n",
        "handlers/filed.py": HANDLER.format(name="filed"),
        "site/packaged_capability.py": FACTORY + "Packaged = make(name='packaged')\n",
        "site/packaged_handler.py": HANDLER.format(name="packaged"),
        "site/packaged-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: packaged\nVersion: 1\n",
        "site/packaged-1.dist-info/entry_points.txt": (
            "[consortium.capabilities]\npackaged = packaged_capability:Packaged\n"
            "[consortium.handlers]\npackaged = packaged_handler:reply\n"
        ),
    }
    folder = module_fleet.folder
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    module_fleet.env["PYTHONPATH"] = str(folder / "site")
    module_fleet.start_server("--capabilities", folder / "capabilities")
    module_fleet.add_agent("web1", allow=["filed", "packaged"], handlers=folder / "handlers")
    return module_fleet.client()


@pytest.mark.parametrize("name", ["filed", "packaged"])
def test_folders_and_entry_points_load(client, name):
    assert ended(client.run("web1", name)).message == f"from the {name} handler"


def test_an_abstract_class_is_not_listed(client):
    assert "only-a-base" not in [each.name for each in client.list_capabilities()]


def test_a_users_capability_takes_a_built_ins_name(client, module_fleet):
    assert ended(client.run("web1", "ping")).message == "from the filed handler"
    assert ended(client.run("web1", "builtin.ping")).message != "from the filed handler"
    assert "builtin.ping" in module_fleet.server.log()


def test_broken_files_are_reported_by_line(client, module_fleet):
    broken, mistyped = client.server_info().problems
    assert "a_broken.py:3: OSError: no such thing" in broken
    assert "b_mistyped.py:1: SyntaxError" in mistyped
    server_log, agent_log = module_fleet.server.log(), module_fleet.agents["web1"].log()
    assert "a_broken.py:3" in server_log
    assert "a_broken.py:1: ModuleNotFoundError" in agent_log
    assert "Traceback" not in server_log + agent_log
