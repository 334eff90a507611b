"""A fleet for the tests of jobs."""

from contextlib import contextmanager

from consortium.client import Client
from tests.processes import Fleet

CAPABILITIES = """
from consortium.framework.agents import BaseAgentCapability, SupportedOS
from consortium.framework.options import SingleValueOption


class Tailored(BaseAgentCapability):
    name = "tailored"
    options = {SingleValueOption(name="password", secret=True)}

    async def on_launch(self, message):
        message.command, message.data = "ping", {"for": self.agent.name}
        return message


class Elsewhere(BaseAgentCapability):
    name = "elsewhere"
    supported_oses = {SupportedOS.WINDOWS}
"""


class Site(Fleet):
    def user(self, name, role, grants=None):
        """A client for a new user, and with `grants` a new role."""
        admin = self.client()
        if grants:
            admin.save_role(role, grants)
        profile = type(admin.profile)(
            admin.profile.url, admin.profile.ca, admin.add_user(name, role).token
        )
        return self._cleanup.enter_context(Client(profile))

    def script(self, folder, *, failing=(), held=()):
        """Arguments for `exec`. Each host adds a line to its own file in `folder`, and those
        that are `held` then wait for the file `go`."""
        for kind, names in {"fail": failing, "hold": held}.items():
            for name in names:
                (folder / f"{name}.{kind}").touch()
        command = (
            "echo >> $HOST.ran; while [ -e $HOST.hold -a ! -e go ]; do sleep 0.02; done; "
            "if [ -e $HOST.fail ]; then echo broken; exit 3; fi; echo fine"
        )
        return {"command": f"HOST=$(cat {self.folder}/pids/$PPID); {command}", "cwd": str(folder)}


@contextmanager
def running_site(folder):
    """w1 to w4 allow exec. `locked` does not, and `away` is offline."""
    for name in ("capabilities", "pids"):
        (folder / name).mkdir()
    (folder / "capabilities" / "ours.py").write_text(CAPABILITIES)
    with Site(folder) as site:
        limits = {"drop_grace": 0, "stop_confirmation": 1.5}
        site.start_server("--capabilities", folder / "capabilities", limits=limits)
        site.add_agent("away", ["exec"]).stop()
        site.add_agent("locked")
        for name in ("w1", "w2", "w3", "w4"):
            agent = site.add_agent(name, ["exec", "upload", "download"], labels={"role": "web"})
            (folder / "pids" / str(agent.pid)).write_text(name)
        yield site
