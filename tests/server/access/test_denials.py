import pytest

from consortium.errors import PermissionDeniedError
from consortium.server.access import denials
from tests.processes import async_wait_until
from tests.server.access.office import Office


async def refuse(user, times):
    for _ in range(times):
        with pytest.raises(PermissionDeniedError):
            await user.list_users()


async def test_one_user_cannot_fill_the_log_or_hide_the_denials_of_another(monkeypatch):
    monkeypatch.setattr(denials, "RECORDED_IN_A_PERIOD", 3)
    async with Office() as office:
        noisy, other = await office.user(role="viewer"), await office.user(role="viewer")
        await refuse(noisy, 50)
        await refuse(other, 1)
        assert [
            (each["actor"], each["action"]) for each in await office.audit(action="access")
        ] == [
            *[(noisy.name, "access.denied")] * 3,
            (noisy.name, "access.denied_too_often"),
            (other.name, "access.denied"),
        ]


async def test_every_denial_is_recorded_or_counted(monkeypatch):
    monkeypatch.setattr(denials, "RECORDED_IN_A_PERIOD", 1)
    monkeypatch.setattr(denials, "PERIOD_SECONDS", 0.2)
    async with Office() as office:
        user = await office.user(role="viewer")

        async def accounted_for(total):
            records = await office.audit(action="access")
            counts = (each.get("count", each["action"] == "access.denied") for each in records)
            return sum(counts) == total

        await refuse(user, 20)
        await async_wait_until(lambda: accounted_for(20))
        await refuse(user, 1)
        assert (await office.audit())[-1]["action"] == "access.denied"
