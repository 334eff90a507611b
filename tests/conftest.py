import os

import pytest

from tests.cluster import Cluster
from tests.processes import Fleet
from tests.services import Nats, Postgres, Seaweed
from tests.sites import running_site


@pytest.fixture(autouse=True, scope="session")
def _private_default_folders(tmp_path_factory):
    """No test may find the developer's own server, agent or profile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
        patch.delenv("CONSORTIUM_PROFILE", raising=False)
        yield


@pytest.fixture
def fleet(tmp_path_factory):
    """Nothing runs until `start_server` or `add_agent`."""
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def module_fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("site")) as site:
        yield site


def _running(kind):
    if missing := kind.missing():
        refuse = pytest.fail if os.environ.get("CONSORTIUM_TEST_CLUSTER") == "1" else pytest.skip
        refuse(f"the cluster's tests need {missing}")
    with kind() as service:
        yield service


@pytest.fixture(scope="session")
def postgres():
    """Shared, as are the next two: a test that stops one must start it again."""
    yield from _running(Postgres)


@pytest.fixture(scope="session")
def nats_server():
    yield from _running(Nats)


@pytest.fixture(scope="session")
def seaweed():
    yield from _running(Seaweed)


@pytest.fixture
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture
def bus_url(nats_server):
    return nats_server.url


@pytest.fixture
def bucket_url(seaweed, monkeypatch):
    """Also sets the variables that lead to it. Ask for it before `fleet`, which copies them."""
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    return seaweed.new_prefix()


@pytest.fixture
def cluster(tmp_path_factory, database_url, bus_url, bucket_url):
    """Nothing runs until `start_nodes`, `add_node` or `add_agent`."""
    with Cluster(tmp_path_factory.mktemp("cluster"), database_url, bus_url, bucket_url) as cluster:
        yield cluster
