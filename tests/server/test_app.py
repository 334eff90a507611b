import socket
from dataclasses import replace

import pytest

from consortium.errors import ConflictError, InvalidRequestError
from consortium.server.app import Server
from consortium.server.settings import ServerSettings
from consortium.support.addresses import Address


@pytest.fixture
def settings(tmp_path):
    return ServerSettings(tmp_path / "data", Address("127.0.0.1", 0), Address("127.0.0.1", 0))


@pytest.mark.parametrize("port", ["listen", "agent_listen"])
async def test_a_port_in_use_names_its_option_and_leaves_the_folder_free(settings, port):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = replace(settings, **{port: Address(*holder.getsockname())})
        with pytest.raises(ConflictError, match=f"in use.* --{port.replace('_', '-')}"):
            await Server(taken).__aenter__()
    async with Server(taken) as server:
        assert getattr(taken, port) in (server.api_address, server.agent_address)


async def test_a_second_server_changes_nothing(settings):
    async with Server(settings) as first:
        profile = first.profile_path.read_text()
        with pytest.raises(ConflictError, match="Another server is already using"):
            await Server(settings).__aenter__()
        assert first.profile_path.read_text() == profile


async def test_a_wrong_server_toml_stops_the_start_before_anything_is_made(settings):
    settings.data.mkdir()
    (settings.data / "server.toml").write_text("[limits]\nabsense = 3")
    with pytest.raises(InvalidRequestError, match="Did you mean 'absence'"):
        await Server(settings).__aenter__()
    assert {path.name for path in settings.data.iterdir()} <= {"server.toml", "lock"}
