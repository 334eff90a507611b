"""The fleet that the console's tests look at."""

from contextlib import contextmanager

from tests.sites import Site

MARKUP = """<img id=planted src=x onerror=alert(1)>"'&amp;"""
PASSWORD = "correct horse battery"

CAPABILITIES = """
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import *


class Survey(BaseAgentCapability):
    name = "survey"
    options = [
        SingleValueOption(name="count", value_type=int, required=True, greater_than=0),
        SingleValueOption(name="text"),
        SingleValueOption(name="loud", value_type=bool, default_value=True),
        ChoiceValueOption(name="colour", available_values=["red", "blue"]),
        ToggleableChoicesValueOption(
            name="days", available_values=["mo", "tu"], default_value=["mo"]
        ),
        ListValueOption(name="items"),
        DictionaryValueOption(name="sizes", value_type=float),
        SingleValueOption(name="password", secret=True),
    ]

    async def on_launch(self, message):
        message.command, message.arguments = "ping", {}
        return message

    async def on_execute(self):
        return Success(data={"password_length": len(self.task.arguments.get("password", ""))})


class Stepper(BaseAgentCapability):
    name = "stepper"
    options = [SingleValueOption(name="command")]

    async def on_launch(self, message):
        message.command, message.arguments["stream"] = "exec", True
        return message

    async def on_execute(self):
        while (message := await self.recv_from_agent()).payload:
            self.event_logger.update_progress(percent_complete=40, message="Under way")
            self.event_logger.warning(message.payload.data.decode())
"""
# An agent's name cannot hold markup, but what its host calls itself can.
HANDLERS = f"import socket\n\nsocket.gethostname = lambda: {MARKUP!r}\n"


@contextmanager
def running_scene(folder):
    """web1 and web2 allow commands and shells, and db1 does not."""
    for name, text in {"capabilities": CAPABILITIES, "handlers": HANDLERS}.items():
        (folder / name).mkdir()
        (folder / name / "ours.py").write_text(text)
    with Site(folder) as site:
        site.env["SHELL"] = "/bin/sh"
        site.start_server("--capabilities", folder / "capabilities")
        allowed, labels = ["exec", "shell", "download"], {"role": "web"}
        site.add_agent("web1", allowed, labels=labels)
        site.add_agent("web2", allowed, folder / "handlers", labels=labels)
        site.add_agent("db1", labels={"role": "db"})
        yield site


def until(path):
    """A shell line that waits for a file."""
    return f"while [ ! -e {path} ]; do sleep 0.02; done"
