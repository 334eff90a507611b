import time
from dataclasses import replace

import pytest

from consortium.agent import certificate
from consortium.agent.identity import Identity, change_record, save_identity, signing_request
from consortium.errors import InvalidRequestError
from consortium.protocol.messages import Renewal
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.credential import Credential
from consortium.server.settings import Certificates
from consortium.support.tls import SERVER_NAME, shake_hands


@pytest.fixture
def authority(tmp_path):
    return Authority.open(tmp_path / "keys")


@pytest.fixture
def issued(authority, tmp_path):
    return authority.issue_agent("a1", signing_request(tmp_path / "agent"))


@pytest.fixture
def identity(authority, issued, tmp_path):
    return save_identity(
        tmp_path / "agent",
        agent_id="a1",
        name="web1",
        addresses=["127.0.0.1:1"],
        proxy=None,
        ca_pem=authority.ca_pem,
        certificate_pem=issued,
    )


def test_a_bad_renewal_changes_nothing(authority, issued, identity, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in identity.folder.iterdir()}

    before, held, ca = contents(), Credential.from_pem(issued), authority.ca_pem
    stranger = Authority.open(tmp_path / "stranger")
    stale = Authority.open(tmp_path / "keys", Certificates(agent_lifetime=-60))
    for bad in (
        Renewal("", ca),
        Renewal(issued[:-100], ca),
        Renewal(issued, ""),
        Renewal(issued, "é"),
        Renewal(issued, stranger.ca_pem),
        Renewal(stranger.renew_agent(held), ca),
        Renewal(stale.renew_agent(held), ca),
        Renewal(authority.renew_agent(replace(held, agent_id="a2")), ca),
        Renewal(authority.issue_agent("a1", signing_request(tmp_path / "other")), ca),
    ):
        with pytest.raises(InvalidRequestError):
            certificate.renew(identity, bad)
        assert contents() == before


def test_a_renewal_cut_between_its_two_files_still_connects(authority, issued, identity):
    authority.install(authority.rotated())
    change_record(identity.folder, ca_pem=authority.ca_pem)
    cut = Identity.load(identity.folder)
    server = authority.server_context([], ask_client=True)
    assert shake_hands(server, cut.tls_context(), SERVER_NAME).getpeercert()
    assert "renewed when it next connects" in certificate.describe(cut)

    renewed = authority.renew_agent(Credential.from_pem(issued))
    certificate.renew(cut, Renewal(renewed, authority.ca_pem))
    assert certificate.expiry(cut) == pytest.approx(time.time() + 60 * 86400, abs=60)
