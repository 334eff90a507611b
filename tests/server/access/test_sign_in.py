import asyncio

from consortium.errors import LimitError
from consortium.server.access.sign_in import LINKS_PER_USER
from tests.server.access.office import Office


async def test_no_user_fills_the_audit_log_with_links():
    async with Office() as office:
        user = await office.user(role="viewer")
        rush = [user.create_sign_in_link() for _ in range(LINKS_PER_USER + 5)]
        results = await asyncio.gather(*rush, return_exceptions=True)
        assert sum(isinstance(each, LimitError) for each in results) == 5
        assert len(await office.audit(actor=user.name)) == LINKS_PER_USER
        assert await office.client.create_sign_in_link()
