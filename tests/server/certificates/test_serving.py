"""Each port takes its own kind of proof, and no other."""

import http.client
import json
import time
from pathlib import Path

import pytest

from consortium.agent.enrolment import enrol
from consortium.agent.identity import KEY_FILE, signing_request
from consortium.client import Profile
from consortium.errors import AuthenticationError
from consortium.link.socket import MessageSocket, dial
from consortium.protocol.calls import SOCKET_PATH
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.invites import Invite
from consortium.protocol.messages import LINK_PATH, Refusal
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.serving import Serving
from consortium.server.settings import RENEWAL_SHARE, Certificates
from consortium.support.tls import client_context
from tests.processes import async_wait_until


class Caller(MessageSocket):
    decoder = FrameDecoder(Refusal)
    heard = None

    def on_message(self, message):
        self.heard = message


@pytest.fixture(scope="module")
def served(module_fleet):
    module_fleet.start_server()
    return module_fleet


def context_for(fleet, identity=None):
    return client_context(Path(Profile.load(fleet.profile).ca).read_text(), identity)


def request(fleet, context, method, path, token=None):
    connection = http.client.HTTPSConnection(fleet.api_address, context=context)
    try:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, f"/api/v1{path}", headers=headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


async def enrolled(fleet, folder):
    return await enrol(folder, Invite.decode(fleet.client().create_invite().token), folder.name)


async def refusal_of_link(fleet, context, headers=None):
    url = f"wss://{fleet.agent_address}{LINK_PATH}"
    caller = await dial(Caller(), url, context, max_frame=4096, headers=headers)
    await async_wait_until(lambda: caller.transport is None)
    return caller.heard.reason


async def test_an_agents_certificate_is_no_good_at_the_api(served, tmp_path):
    identity = await enrolled(served, tmp_path / "web1")
    context = context_for(served, identity.folder / KEY_FILE)
    assert request(served, context, "GET", "/agents")[0] == 401
    with pytest.raises(AuthenticationError):
        await dial(Caller(), f"wss://{served.api_address}{SOCKET_PATH}", context, max_frame=4096)


async def test_an_invite_is_good_for_nothing_but_enrolment(served, tmp_path):
    token, context = served.client().create_invite().token, context_for(served)
    invite = Invite.decode(token)
    for word in (token, invite.secret):
        headers = {"Authorization": f"Bearer {word}"}
        assert request(served, context, "GET", "/agents", word)[0] == 401
        with pytest.raises(AuthenticationError):
            url = f"wss://{served.api_address}{SOCKET_PATH}"
            await dial(Caller(), url, context, max_frame=4096, headers=headers)
        assert "not enrolled" in await refusal_of_link(served, context, headers)
    assert (await enrol(tmp_path, invite, "web2")).name == "web2"


async def test_a_certificate_for_another_key_is_not_the_agents(served, tmp_path):
    identity = await enrolled(served, tmp_path / "web3")
    authority = Authority.open(served.profile.parent / "keys")
    certificate = authority.issue_agent(identity.agent_id, signing_request(tmp_path / "other"))
    path = tmp_path / "other" / KEY_FILE
    path.write_text(path.read_text() + certificate)
    assert "not enrolled" in await refusal_of_link(served, context_for(served, path))


async def test_a_retired_ca_is_refused_with_no_restart(served, tmp_path):
    identity = await enrolled(served, tmp_path / "web4")
    token = Profile.load(served.profile).token

    def call(method, path):
        return request(served, context_for(served), method, path, token)

    assert call("POST", "/ca/rotate")[0] == 200
    assert "web4" in call("GET", "/ca")[1]["on_old"]
    assert call("POST", "/ca/retire")[0] == 409
    assert "web4" in call("POST", "/ca/retire?force=true")[1]["stranded"]
    context = context_for(served, identity.folder / KEY_FILE)
    assert "CA that was retired" in await refusal_of_link(served, context)


def certificate_at_start(keys, hosts=("fleet.test",), lifetimes=None):
    Serving(Authority.open(keys, lifetimes), hosts, None)
    return (keys / "server.pem").read_bytes()


def test_a_restart_keeps_the_certificate_until_something_calls_for_a_new_one(tmp_path):
    seen = [certificate_at_start(tmp_path)]

    def is_new(**changes):
        seen.append(certificate_at_start(tmp_path, **changes))
        return seen[-1] != seen[-2]

    assert not is_new()
    assert is_new(hosts=["other.test"]) and is_new()
    assert is_new(lifetimes=Certificates(server_lifetime=3600)) and is_new()
    for change in (Authority.rotated, Authority.retired):
        authority = Authority.open(tmp_path)
        authority.install(change(authority))
        assert is_new() and not is_new()
    for damaged in (seen[-1][:400], seen[0]):
        (tmp_path / "server.pem").write_bytes(damaged)
        assert certificate_at_start(tmp_path) != damaged


def test_a_kept_certificate_is_renewed_by_its_own_age(tmp_path, monkeypatch):
    first, now = certificate_at_start(tmp_path), time.time()
    due = Certificates().server_lifetime * RENEWAL_SHARE
    monkeypatch.setattr(time, "time", lambda: now + due - 60)
    serving = Serving(Authority.open(tmp_path), ["fleet.test"], None)
    serving.renew_if_due()
    assert (tmp_path / "server.pem").read_bytes() == first
    monkeypatch.setattr(time, "time", lambda: now + due + 60)
    serving.renew_if_due()
    assert (tmp_path / "server.pem").read_bytes() != first
