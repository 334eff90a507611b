from dataclasses import replace

from consortium.agent.enrolment import enrol, rejoin
from consortium.agent.identity import REJOIN_FOLDER, Identity
from consortium.protocol.invites import Invite
from consortium.testing import Harness


async def test_a_rejoin_cut_after_the_invite_was_spent_finishes_without_the_server():
    async with Harness() as harness:
        old = Identity.load(harness.agent_folder)
        invite = Invite.decode((await harness.client.create_invite(replace=old.name)).token)
        assert invite.replaces == old.agent_id
        staged = await enrol(old.folder / REJOIN_FOLDER, invite, old.name)

        assert (await rejoin(old, replace(invite, addresses=()))).agent_id == staged.agent_id
        assert not staged.folder.exists()
        await harness.client.wait_for_agents(old.name)
        assert (await harness.run("ping")).state == "succeeded"
