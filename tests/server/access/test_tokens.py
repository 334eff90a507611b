import asyncio
import time
from contextlib import suppress

import httpx
import pytest

from consortium.errors import AuthenticationError, LimitError
from consortium.protocol.invites import Invite
from consortium.server.access.throttle import BURST
from consortium.server.access.tokens import KEPT_SECONDS
from consortium.server.store import statements
from tests.processes import PATIENCE
from tests.server.access.office import Office

TALKS_ONCE = {"command": "echo first; exec sleep 60"}


@pytest.fixture
async def office():
    async with Office(allow=["exec"]) as office:
        yield office


@pytest.mark.parametrize("ending", ["revoked", "removed", "expired"])
async def test_the_end_of_a_token_ends_its_open_streams(office, ending):
    task = await office.submit("exec", TALKS_ONCE)
    user = await office.user(role="viewer", ttl=2 if ending == "expired" else 60)
    updates = user.watch(task.id)
    while not (await anext(updates)).output:
        pass
    async with (
        office.http_as(user.profile.token) as http,
        http.stream("GET", f"/tasks/{task.id}/output") as response,
        asyncio.timeout(PATIENCE / 2),
    ):
        chunks = response.aiter_bytes()
        assert await anext(chunks) == b"first\n"
        waiting = asyncio.create_task(http.get(f"/tasks/{task.id}", params={"wait": 60}))
        if ending == "revoked":
            await office.client.revoke_token(user.token_id)
        elif ending == "removed":
            await office.client.remove_user(user.name)
        with pytest.raises(AuthenticationError, match=ending.replace("removed", "revoked")):
            await anext(updates)
        # Broken off, so that it cannot pass for the whole output.
        with pytest.raises(httpx.TransportError):
            await anext(chunks)
        assert (await waiting).status_code == 401
    assert (await office.client.get_task(task.id)).state == "running"


async def test_tokens_are_stored_hashed_and_outlast_a_restart(office):
    kept, revoked = await office.user(role="viewer"), await office.user(role="viewer")
    await revoked.revoke_token(revoked.token_id)
    await office.restart_server()
    assert [token.user for token in await kept.list_tokens()] == [kept.name]
    with pytest.raises(AuthenticationError):
        await revoked.server_info()
    files = [path for path in office.server_folder.rglob("*") if path.is_file()]
    assert [path for path in files if kept.token_id.encode() in path.read_bytes()]
    assert not [path for path in files if kept.profile.token.encode() in path.read_bytes()]


async def test_failed_sign_ins_are_limited_and_lock_nobody_out(office):
    async with office.http() as http:
        guesses = [{"Authorization": f"Bearer guess{n}"} for n in range(2 * BURST)]
        statuses = [(await http.get("/server", headers=each)).status_code for each in guesses]
        assert statuses[:BURST] == [401] * BURST
        assert statuses.count(429) > BURST / 2
        assert (await http.get("/server")).status_code == 200
    assert len(await office.audit(action="sign_in.failed")) == statuses.count(401)


async def test_failed_enrolments_are_limited_and_lock_nobody_out(office):
    real, tries = Invite.decode((await office.client.create_invite()).token), 0
    with pytest.raises(LimitError, match="enrolments"):
        for tries in range(2 * BURST):
            guess = Invite(real.addresses, real.ca_fingerprint, f"{tries:043}", "")
            with suppress(AuthenticationError):
                await office.enrol("guesser", guess.encode())
    assert len(await office.audit(action="enrolment.failed")) == tries >= BURST
    assert (await office.enrol("honest", real.encode())).name == "honest"


async def test_a_token_is_swept_a_week_after_it_expires(office):
    old, recent = [await office.user(role="viewer", ttl=ttl) for ttl in (60, 3600)]
    await office.server.sweeper.sweep(time.time() + KEPT_SECONDS + 600)
    await office.restart_server()
    assert {token.user for token in await office.client.list_tokens()} == {"admin", recent.name}
    with pytest.raises(AuthenticationError):
        await old.server_info()


async def test_a_token_that_outlived_its_user_is_refused_and_stops_no_start(office):
    user = await office.user(role="viewer")
    removal = statements.REMOVE_USER, {"where": user.name, "removed_at": time.time()}
    await office.server.resources.database.writer.commit(removal)
    await office.restart_server()
    with pytest.raises(AuthenticationError):
        await (await office.signed_in(user.profile.token)).server_info()
