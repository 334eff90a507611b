"""What a host does not get to do, and what its agent keeps to itself."""

import stat

import msgspec
import psutil

from consortium.link.socket import MessageSocket, dial
from consortium.protocol import calls
from consortium.protocol import messages as wire
from consortium.protocol.frames import FrameDecoder
from consortium.support.tls import SERVER_NAME
from tests.processes import async_wait_until
from tests.server.access.office import Office

pack = msgspec.msgpack.encode


class Host(MessageSocket):
    decoder = FrameDecoder(wire.FromServer)

    def on_message(self, message):
        pass


async def test_a_host_sets_no_label_and_makes_no_call():
    async with Office() as office:
        identity = await office.enrol("web1", labels={"env": "test"})
        url = f"wss://{identity.addresses[0]}{wire.LINK_PATH}"
        host = await dial(
            Host(), url, identity.tls_context(), max_frame=65536, server_hostname=SERVER_NAME
        )
        claims = pack({"env": "prod", "labels": {"env": "prod"}, "name": "db1"})
        host.send(wire.Hello("instance", 0, [], wire.Status([], True), "1", "LINUX", False, claims))
        (agent,) = await office.client.wait_for_agents("web1")
        assert (agent.facts["env"], agent.labels) == ("prod", {"env": "test"})
        before = await office.audit_lines()
        host.send(calls.Request(1, msgspec.Raw(pack(calls.Submit("test-agent", "ping")))))
        await async_wait_until(lambda: host.transport is None)
        assert await office.client.list_tasks() == []
        assert await office.audit_lines() == before


def test_the_agent_listens_on_no_port_and_keys_are_private_whatever_the_umask(fleet):
    agent = fleet.add_agent("web1")
    connections = psutil.Process(agent.pid).net_connections("inet")
    assert [each.status for each in connections] == [psutil.CONN_ESTABLISHED]
    folder, token = fleet.folder / "careless", fleet.client().create_invite().token
    assert (
        fleet.agent_cli("enroll", token, "--data", folder, "--name", "b", umask=0).returncode == 0
    )
    files = [*folder.iterdir(), *(fleet.server.folder / "keys").iterdir(), fleet.profile]
    assert {"policy.toml", "secrets.key"} <= {path.name for path in files}
    assert {stat.S_IMODE(path.stat().st_mode) for path in files if path.is_file()} == {0o600}
