import pytest

from consortium.server.store.database import Database
from tests.server.store.notes import NOTES


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue("database_url") if request.param == "postgresql" else None


@pytest.fixture
async def database(tmp_path, url):
    database = Database(tmp_path, url)
    await database.writer.transact(NOTES.create)
    yield database
    await database.close()
