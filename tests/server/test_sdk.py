import inspect

import pytest
from msgspec.structs import replace

from consortium.client import AsyncClient, Client, Profile
from consortium.errors import AuthenticationError, ConsortiumError, NotFoundError, UnreachableError
from consortium.server.certificates.authority import Authority
from consortium.server.settings import Certificates


@pytest.fixture(scope="module")
def profile(module_fleet):
    module_fleet.add_agent("web1", allow=["exec"], labels={"role": "web"})
    return Profile.load(module_fleet.profile)


def methods(kind):
    return {
        name: inspect.signature(method).parameters
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_")
    }


def test_both_clients_have_the_same_methods():
    assert methods(Client) == methods(AsyncClient)
    assert "run" in methods(Client)


def refusal(profile, kind, **changes):
    with Client(replace(profile, **changes)) as client, pytest.raises(kind) as caught:
        client.server_info()
    assert profile.token not in str(caught.value)
    return str(caught.value)


def test_a_wrong_token(profile):
    assert "token is not valid" in refusal(profile, AuthenticationError, token="wrong")


def test_no_server(profile, module_fleet):
    url = f"https://{module_fleet.free_address()}"
    reason = refusal(profile, UnreachableError, url=url)
    assert f"Cannot reach the server at {url}: the connection was refused: check" in reason


def test_the_agents_port(profile, module_fleet):
    url = f"https://{module_fleet.agent_address}"
    assert "This port is for agents" in refusal(profile, ConsortiumError, url=url)


def test_a_wrong_ca(profile, tmp_path):
    other = Authority.open(tmp_path / "keys", Certificates()).ca_path
    assert "certificate" in refusal(profile, UnreachableError, ca=str(other))
    assert "Cannot read the CA" in refusal(profile, ConsortiumError, ca=str(tmp_path / "none"))
    assert "not a PEM" in refusal(profile, ConsortiumError, ca=__file__)


def test_a_refused_call_leaves_the_client_usable(profile):
    with Client(profile) as client:
        with pytest.raises(NotFoundError, match="Did you mean 'ping'"):
            client.run("web1", "pign")
        assert client.run("web1", "ping").state == "succeeded"
    with pytest.raises(RuntimeError, match="closed"):
        client.server_info()
