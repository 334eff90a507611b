"""What the tests of certificates share."""

import json

import tomli_w
from cryptography import x509

from consortium.agent.identity import KEY_FILE
from consortium.agent.status import STATUS_FILE
from tests.processes import wait_until


def start_server(fleet, *args, **lifetimes):
    fleet.profile.parent.mkdir(mode=0o700, exist_ok=True)
    (fleet.profile.parent / "server.toml").write_text(tomli_w.dumps({"certificates": lifetimes}))
    return fleet.start_server(*args)


def customise(fleet, code):
    """Run `code` first in each program that the fleet starts from now on."""
    folder = fleet.folder / "site"
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(code)
    fleet.env["PYTHONPATH"] = str(folder)


def certificate_of(agent):
    return x509.load_pem_x509_certificate((agent.folder / KEY_FILE).read_bytes())


def wait_to_say(agent, words):
    """Returns what the agent says of its link, once both its log and its status have `words`."""

    def said():
        detail = json.loads((agent.folder / STATUS_FILE).read_bytes())["detail"]
        return words in detail and words in agent.log() and detail

    return wait_until(said)


def rejoin(fleet, agent):
    token = fleet.client().create_invite(replace=agent.name).token
    done = fleet.agent_cli("enroll", token, "--data", agent.folder)
    assert b"Rejoined" in done.stdout, done.stderr
    return token


def answers(fleet, agent):
    return fleet.client().run(agent.name, "ping").state == "succeeded"
