"""One server behind two proxies, which stand for two nodes."""

import asyncio
import sys
from dataclasses import replace as changed

import pytest
from msgspec.structs import replace

from consortium.agent import uplink
from consortium.agent.enrolment import enrol
from consortium.agent.identity import Identity, change_record
from consortium.agent.status import read_status
from consortium.client import AsyncClient, Client, Profile, connection
from consortium.errors import UnavailableError, UnreachableError
from consortium.link.rota import Rota
from consortium.protocol.invites import Invite
from consortium.protocol.limits import KIB
from consortium.protocol.messages import Refusal
from consortium.server.api.operations import Api
from consortium.server.gateway.agent_link import AgentLink
from consortium.testing import Harness
from tests.failures.scenes import BUILT_INS, noise, start_held
from tests.processes import PATIENCE, async_wait_until, wait_until
from tests.proxy import Proxy

BREAKS = pytest.mark.parametrize("fail", [Proxy.go_down, Proxy.freeze])


@pytest.fixture(scope="module")
def nodes(module_fleet):
    with Proxy(module_fleet.agent_address) as one, Proxy(module_fleet.agent_address) as two:
        yield one, two


@pytest.fixture(scope="module")
def fleet(module_fleet, nodes):
    advertised = [word for node in nodes for word in ("--advertise", node.address)]
    module_fleet.start_server(*advertised, limits={"heartbeat": 0.5})
    module_fleet.add_agent("roamer", BUILT_INS)
    return module_fleet


@pytest.fixture(autouse=True)
def _mended(nodes):
    yield
    for node in nodes:
        node.refusing, node.frozen, node.bytes_a_second = False, False, None


@pytest.fixture
def doors(fleet):
    """Two addresses of the API, and a profile with both."""
    with Proxy(fleet.api_address) as one, Proxy(fleet.api_address) as two:
        url = f"https://{one.address}, https://{two.address}/"
        yield one, two, replace(Profile.load(fleet.profile), url=url)


def holder(agent, nodes):
    def linked():
        detail = read_status(agent.folder).detail
        return next((node for node in nodes if detail == f"connected to {node.address}"), None)

    return wait_until(linked)


@BREAKS
def test_an_agent_moves_with_its_task_and_does_not_try_the_failed_node_first(fleet, nodes, fail):
    held, task = start_held(fleet, "roamer", fail.__name__)
    agent = fleet.agents["roamer"]
    failing = holder(agent, nodes)
    dials = failing.accepted
    fail(failing)
    held.finish()
    task = fleet.client().wait(task.id, PATIENCE)
    assert (task.state, task.data["stdout"], held.starts) == ("succeeded", "before\nafter\n", 1)
    assert holder(agent, nodes) is not failing
    assert failing.accepted == dials
    # By the server's heartbeat. The agent's own is 10 s.
    assert fail is Proxy.go_down or "nothing came for 1 s" in agent.log()


def test_a_chunk_that_outlasts_the_servers_heartbeat_is_not_silence(fleet, nodes):
    client, agent = fleet.client(), fleet.agents["roamer"]
    holder(agent, nodes).bytes_a_second = 500 * KIB
    losses, path = agent.log().count("lost the link"), fleet.folder / "slow"
    arguments = {"artifact": client.put_artifact("file", noise(1)).id, "destination": str(path)}
    assert client.run("roamer", "upload", arguments).state == "succeeded"
    assert agent.log().count("lost the link") == losses


def test_the_owner_gives_a_load_balancer_and_a_dial_that_hangs_there_is_repeated(fleet):
    agent = fleet.add_agent("balanced")
    with Proxy(fleet.agent_address) as balancer, Proxy(fleet.agent_address) as first:
        agent.stop()
        done = fleet.agent_cli("addresses", first.address, "--data", agent.folder)
        assert done.stdout.decode().split() == [first.address]
        agent.start()
        fleet.agent_cli("addresses", balancer.address, "--data", agent.folder)
        balancer.freeze()
        first.go_down()
        [hanging] = wait_until(lambda: list(balancer.connections))
        balancer.frozen = False
        assert holder(agent, [balancer]) and hanging in balancer.connections
        assert "no answer in time" not in agent.log()


@pytest.mark.parametrize("wrong", ["nowhere", "a:0", "a:1,,b:2", "https://a:1"])
def test_a_wrong_address_changes_nothing(fleet, nodes, wrong):
    folder = fleet.agents["roamer"].folder
    assert fleet.agent_cli("addresses", "good:1", wrong, "--data", folder).returncode == 2
    shown = fleet.agent_cli("addresses", "--data", folder).stdout.decode().split()
    assert shown == [node.address for node in nodes]


@BREAKS
async def test_enrolment_gets_past_a_failed_node(fleet, nodes, fail, tmp_path, monkeypatch):
    monkeypatch.setattr(Rota, "shuffled", lambda order, **_: Rota(order, head_start=0.1))
    invite = Invite.decode(fleet.client().create_invite().token)
    fail(nodes[0])
    identity = await enrol(tmp_path, invite, f"new-{fail.__name__}")
    assert identity.addresses == [node.address for node in nodes]


async def test_enrolment_names_every_address_that_failed(fleet, tmp_path):
    addresses = (fleet.free_address(), fleet.free_address())
    invite = changed(Invite.decode(fleet.client().create_invite().token), addresses=addresses)
    with pytest.raises(UnreachableError) as caught:
        await enrol(tmp_path, invite, "lost")
    assert all(address in str(caught.value) for address in addresses)


async def test_a_node_that_answers_pings_but_never_welcomes_is_left(monkeypatch):
    async with Harness() as harness:
        hellos, on_hello = [], AgentLink._on_hello

        def ignore_the_first(link, hello):
            hellos.append(hello)
            if len(hellos) > 1:
                on_hello(link, hello)

        monkeypatch.setattr(AgentLink, "_on_hello", ignore_the_first)
        monkeypatch.setattr(uplink.Uplink, "_patience", lambda _: 1.0)
        harness.cut_link()
        await async_wait_until(lambda: len(hellos) > 1, timeout=8)
        assert (await harness.run("ping")).state == "succeeded"


@BREAKS
def test_the_cli_gets_past_a_failed_node(fleet, doors, fail, tmp_path):
    one, two, profile = doors
    path = tmp_path / "both.toml"
    path.write_text(f'url = "{profile.url}"\nca = "{profile.ca}"\ntoken = "{profile.token}"\n')
    fail(one)
    done = fleet.cli("console", "--profile", path)
    assert done.stdout.decode().startswith(f"https://{two.address}/"), done.stderr


@BREAKS
def test_a_watch_moves_on_with_no_gap_or_repeat(fleet, doors, fail, monkeypatch):
    monkeypatch.setattr(connection, "QUICK_HEARTBEAT_SECONDS", 0.3)
    one, two, profile = doors
    held, task = start_held(fleet, "roamer", f"watched-{fail.__name__}", queue_for=PATIENCE)
    output = b""
    with Client(profile) as client:
        for update in client.watch(task.id):
            output += b"".join(each.data for each in update.output)
            if output and not held.finished.exists():
                fail(one)
                held.finish()
    assert (output, one.accepted, two.accepted) == (b"before\nafter\n", 1, 1)


async def test_an_unavailable_node_is_left_until_all_have_said_so(monkeypatch):
    refusals, perform = [], Api.perform

    async def unless_unavailable(api, session, call):
        if refusals:
            raise refusals.pop()
        return await perform(api, session, call)

    monkeypatch.setattr(Api, "perform", unless_unavailable)
    async with Harness() as harness:
        profile = harness.client.profile
        target = profile.url.removeprefix("https://")
        with Proxy(target) as one, Proxy(target) as two:
            url = f"https://{one.address},https://{two.address}"
            async with AsyncClient(replace(profile, url=url)) as client:
                refusals[:] = [UnavailableError("Draining.")]
                assert (await client.run(harness.agent_name, "ping")).state == "succeeded"
                assert (one.accepted, two.accepted) == (1, 1)
                refusals[:] = [UnavailableError("No database.")] * 3
                with pytest.raises(UnavailableError, match="No database"):
                    await client.server_info()
                assert len(refusals) == 1


def slow_to_answer(monkeypatch, dialler, address):
    """Its handshake takes many head starts, as on a node that a whole fleet is moving to."""
    dial = dialler._dial

    async def slow_dial(self, to):
        if address in to:
            await asyncio.sleep(0.3)
        return await dial(self, to)

    monkeypatch.setattr(dialler, "_dial", slow_dial)
    monkeypatch.setattr(sys.modules[dialler.__module__], "HEAD_START_SECONDS", 0.01)


async def test_a_client_that_is_turned_away_waits_for_a_busy_node(monkeypatch):
    async with Harness() as harness:
        profile, perform = harness.client.profile, Api.perform
        target = profile.url.removeprefix("https://")
        with Proxy(target) as unavailable, Proxy(target) as busy:

            async def unless_unavailable(api, session, call):
                if not busy.accepted:
                    raise UnavailableError("No database.")
                return await perform(api, session, call)

            monkeypatch.setattr(Api, "perform", unless_unavailable)
            slow_to_answer(monkeypatch, connection.Connection, busy.address)
            url = f"https://{unavailable.address},https://{busy.address}"
            async with AsyncClient(replace(profile, url=url)) as client:
                assert (await client.server_info()).user == "admin"


async def test_an_agent_that_is_turned_away_waits_for_a_busy_node(monkeypatch):
    async with Harness() as harness:
        folder, on_hello, taken = harness.agent_folder, AgentLink._on_hello, []
        [target] = Identity.load(folder).addresses
        with Proxy(target) as draining, Proxy(target) as busy:

            def unless_draining(link, hello):
                if busy.connections:
                    taken.append(on_hello(link, hello))
                else:
                    link.send(Refusal(UnavailableError.code, "This node is draining."))
                    link.close()

            monkeypatch.setattr(AgentLink, "_on_hello", unless_draining)
            slow_to_answer(monkeypatch, uplink.Uplink, busy.address)
            change_record(folder, addresses=[draining.address, busy.address])
            harness.cut_link()
            await async_wait_until(lambda: taken, timeout=8)
            assert draining.accepted <= 1
