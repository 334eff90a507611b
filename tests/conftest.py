import pytest

from tests.processes import Fleet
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
