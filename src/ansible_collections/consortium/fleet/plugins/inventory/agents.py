"""The server's agents as Ansible hosts.

A host chooses its own name and facts, so neither may ever act as a template or as another entity.
"""

import gc
import re
from pathlib import Path
from typing import Any

import msgspec
from ansible.constants import LOCALHOST
from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable
from ansible.plugins.loader import connection_loader
from ansible.utils.unsafe_proxy import wrap_var

from ansible_collections.consortium.fleet.plugins.plugin_utils.master import start_master
from consortium.client import Agent, Client, ConsortiumError

DOCUMENTATION = """
name: agents
short_description: The agents of a Consortium server
description:
  - Reads a file whose name ends in C(consortium.yml) or C(consortium.yaml).
  - Each agent is a host that connects through C(consortium.fleet.agent).
  - The label C(role=web) is the group C(role_web).
  - Each host has C(consortium_labels), C(consortium_facts), C(consortium_os) and
    C(consortium_online).
extends_documentation_fragment: [constructed]
options:
  plugin:
    description: Marks the file as this plugin's.
    required: true
    choices: [consortium.fleet.agents]
  profile:
    description:
      - The client profile. A relative path starts at the inventory file's folder.
      - Without one, E(CONSORTIUM_PROFILE) or else the local server's own is used.
    type: str
  target:
    description: Which agents to list, as a name, a glob, a comma list or a label selector.
    type: str
  online_only:
    description: Leave out offline agents, which are otherwise reported as unreachable.
    type: bool
    default: false
"""

EXAMPLES = """
plugin: consortium.fleet.agents
target: env=prod
keyed_groups:
  - key: consortium_os | lower
    prefix: os
"""

CONNECTION = "consortium.fleet.agent"
_SUFFIXES = ("consortium.yml", "consortium.yaml")


class InventoryModule(BaseInventoryPlugin, Constructable):  # type: ignore[misc]
    NAME = "consortium.fleet.agents"

    def verify_file(self, path: str) -> bool:
        return path.endswith(_SUFFIXES) and bool(super().verify_file(path))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._check_keys(self._read_config_data(path))
        shared = {"ansible_connection": CONNECTION}
        if profile := self.get_option("profile"):
            profile = str(Path(path).absolute().parent / Path(profile).expanduser())
            shared["consortium_profile"] = profile
        agents = self._list_agents(profile)
        groups = {group for agent in agents for group in _label_groups(agent)}
        groups.update(map(self._sanitize_group_name, self.get_option("groups")))
        for agent in agents:
            if agent.name in LOCALHOST or agent.name in groups or agent.name in inventory.groups:
                self.display.warning(
                    f"The agent {agent.name} is left out, since Ansible would take that name for "
                    "a group or for this machine. Enrol the host under another name."
                )
            else:
                self._add(agent, shared)
        # Ansible forks a worker for each task, which loads anew whatever is not loaded by now.
        connection_loader.get(CONNECTION, class_only=True)
        # Else a full garbage collection that falls due is repeated, over all this, in each worker.
        gc.freeze()
        start_master()

    def _check_keys(self, written: dict[Any, Any]) -> None:
        """Ansible ignores an unknown or empty key: every host, or another server, would be used."""
        for key, value in written.items():
            if key not in self.option_definitions:
                raise AnsibleParserError(
                    f"Unknown key {str(key)!r}. See `ansible-doc -t inventory {self.NAME}`."
                )
            if key in ("target", "profile") and value in (None, ""):
                raise AnsibleParserError(f"The key '{key}' is empty. Fill it in, or remove it.")

    def _list_agents(self, profile: str | None) -> list[Agent]:
        target = self.get_option("target")
        online = self.get_option("online_only") or None
        try:
            with Client.from_profile(profile) as client:
                return client.list_agents(None if target is None else str(target), online=online)
        except ConsortiumError as error:
            raise AnsibleParserError(str(error)) from None

    def _add(self, agent: Agent, shared: dict[str, str]) -> None:
        host = agent.name
        self.inventory.add_host(host)
        for group in _label_groups(agent):
            self.inventory.add_host(host, self.inventory.add_group(group))
        # Before ansible-core 2.19, any text is a template unless it is wrapped.
        variables = wrap_var(
            {
                **shared,
                "consortium_labels": agent.labels,
                "consortium_facts": msgspec.to_builtins(agent.facts),
                "consortium_os": agent.os,
                "consortium_online": agent.online,
            }
        )
        for name, value in variables.items():
            self.inventory.set_variable(host, name, value)
        strict = self.get_option("strict")
        known = self.inventory.get_host(host).get_vars()
        self._set_composite_vars(self.get_option("compose"), known, host, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), {}, host, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), {}, host, strict)


def _label_groups(agent: Agent) -> list[str]:
    # Ansible's own rule replaces a leading digit, which would merge `4g=on` with `5g=on`.
    return [re.sub(r"^(?=\d)|\W", "_", f"{key}_{value}") for key, value in agent.labels.items()]
