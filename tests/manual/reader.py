"""Follows a page as a reader would, on real processes.

- A block with a title is saved as that file.
- In a `console` block, each command is run. A prompt such as `web1,web2$` names its machines, each
  with a home and an environment of its own. It must exit 0, or as its comment `# exits 1` says.
- A `python` block that a `text` block follows is run, and must print that.
- In a table, the commands of a last column that is headed `Consortium` are run.

Shown lines must be the printed ones, in any order. `...` stands for any text or, alone, for further
lines. `<name>` stands for one word, which later commands can use.
"""

import os
import re
import shlex
import subprocess
import sys

from tests.manual.pages import BLOCK
from tests.processes import PATIENCE, SCRIPTS, Program

TABLE = r"^\|.* \| Consortium \|\n(?P<rows>(?:\|.*\n)+)"
STEP = re.compile(
    rf"{BLOCK.pattern}(?:\n\n```text\n(?P<shown>(?s:.*?))^```)?|{TABLE}", re.MULTILINE
)
COMMAND = re.compile(r"^([\w,]*)\$ ((?:.*\\\n)*.*)\n((?:(?![\w,]*\$ ).*\n)*)", re.MULTILINE)
SERVER = re.compile(r"consortium (server|up)\b")
WORD = re.compile(r"<([a-z]+)>")


def words_in(printed, shown):
    """What each `<name>` stands for, or None if `printed` is not what is shown."""
    lines = [" ".join(line.split()) for line in printed.splitlines() if line.strip()]
    wanted = [" ".join(line.split()) for line in shown.splitlines() if line.strip()]
    words = {}
    for line in wanted:
        if line == "...":
            continue
        pattern = WORD.sub(r"(?P<\1>\\S+)", ".*".join(map(re.escape, line.split("..."))))
        found = next(filter(None, (re.fullmatch(pattern, each) for each in lines)), None)
        if not found:
            return None
        lines.remove(found.string)
        words |= found.groupdict()
    return None if lines and wanted and "..." not in wanted else words


class Foreground(Program):
    """A program that the reader leaves running. It is ready once it has printed what is shown."""

    def __init__(self, fleet, name, command, shown, options):
        assert shown, f"the page must show how {command!r} says that it is ready"
        super().__init__(fleet, fleet.folder / name, ["bash", "-c", f"exec {command}"])
        self._shown = shown
        self._given = options

    def is_ready(self):
        return words_in(self.log(), f"{self._shown}...") is not None

    def _options(self):
        return self._given


class Reader:
    def __init__(self, fleet):
        self._fleet = fleet
        self._environments = {}
        self._running = {}
        self._started = 0
        self._words = {}

    def follow(self, page):
        for step in STEP.finditer(self._brought_here(page)):
            if step["rows"]:
                for command in re.findall(r"`(consortium .*?)`[^|]* \|$", step["rows"], re.M):
                    self._run("", command, "")
            elif step["title"]:
                path = self._home("") / step["title"]
                path.write_text(step["text"])
            elif step["language"] == "console":
                commands = COMMAND.findall(step["text"])
                assert commands, f"no prompt in {step['text']}"
                for machines, command, shown in commands:
                    for machine in machines.split(","):
                        self._run(machine, command, shown)
            elif step["language"] == "python" and step["shown"]:
                self._run("", shlex.join([sys.executable, "-c", step["text"]]), step["shown"])

    def _brought_here(self, page):
        """Its addresses become free ones on loopback, and its system folders scratch ones."""
        for port, address in (7440, self._fleet.api_address), (7441, self._fleet.agent_address):
            page = re.sub(rf"[\w.]+:{port}\b", address, page)
        return re.sub(r"(?<![\w/.])/(?=(etc|srv|var)/)", f"{self._fleet.folder}/", page)

    def _home(self, machine):
        home = self._fleet.folder / "machines" / (machine or "operator")
        home.mkdir(parents=True, exist_ok=True)
        return home

    def _options(self, machine):
        home = self._home(machine)
        if machine not in self._environments:
            env = self._environments[machine] = {
                **self._fleet.env,
                "HOME": str(home),
                "HOSTNAME": machine,
                "XDG_DATA_HOME": str(home / ".local" / "share"),
                "PATH": f"{SCRIPTS}{os.pathsep}{self._fleet.env['PATH']}",
                "no_proxy": "*",
                # The test kit promises to need no plugin.
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            }
            if self._fleet.server is None:
                del env["CONSORTIUM_PROFILE"]
        return {"cwd": home, "env": self._environments[machine]}

    def _run(self, machine, command, shown):
        command, _, comment = WORD.sub(lambda m: self._words[m[1]], command).partition("  # ")
        if SERVER.match(command):
            fleet = self._fleet
            listen = f"--listen {fleet.api_address} --agent-listen {fleet.agent_address}"
            self._start("server", machine, f"{command} {listen}", shown)
        elif command.startswith("consortium-agent start"):
            self._start(f"agent-{machine}", machine, command, shown)
        else:
            code = re.search(r"exits (\d+)", comment)
            self._run_to_its_end(machine, command, shown, int(code[1]) if code else 0)

    def _start(self, role, machine, command, shown):
        if earlier := self._running.get(role):
            earlier.stop()
        self._started += 1
        name = f"{role}-{self._started}"
        program = Foreground(self._fleet, name, command, shown, self._options(machine))
        self._running[role] = self._fleet.start(program)

    def _run_to_its_end(self, machine, command, shown, code):
        exported = self._fleet.folder / "exported"
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", f"trap 'env -0 > {exported}' EXIT\n{command}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=2 * PATIENCE,
            **self._options(machine),
        )
        words = words_in(done.stdout, shown)
        story = f"$ {command}\nexited {done.returncode}, and printed:\n{done.stdout}"
        assert done.returncode == code and words is not None, f"{story}\nThe page shows:\n{shown}"
        self._words |= words
        pairs = exported.read_text().split("\0")[:-1]
        self._environments[machine] = dict(pair.split("=", 1) for pair in pairs)
