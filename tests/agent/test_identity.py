import subprocess
import sys

import pytest
from cryptography import x509

from consortium.agent.identity import (
    KEY_FILE,
    RECORD_FILE,
    Identity,
    is_enrolled,
    save_identity,
    signing_request,
)
from consortium.errors import ConflictError, ConsortiumError, InvalidRequestError, NotFoundError
from consortium.server.certificates.authority import Authority


def enrol(tmp_path, request):
    authority = Authority.open(tmp_path / "keys")
    return save_identity(
        tmp_path / "agent",
        agent_id="a1",
        name="0777",
        addresses=["[::1]:9"],
        proxy="http://me:hunter2@proxy.test:3128",
        ca_pem=authority.ca_pem,
        certificate_pem=authority.issue_agent("a1", request),
    )


@pytest.fixture
def identity(tmp_path):
    return enrol(tmp_path, signing_request(tmp_path / "agent"))


def test_an_identity_is_kept_privately(identity):
    assert (identity.name, identity.addresses) == ("0777", ["[::1]:9"])
    assert "hunter2" in identity.proxy
    assert "hunter2" not in repr(identity)
    assert {path.stat().st_mode & 0o777 for path in identity.folder.iterdir()} == {0o600}


def test_a_cut_enrolment_keeps_its_key(tmp_path):
    first, second = (x509.load_pem_x509_csr(signing_request(tmp_path).encode()) for _ in range(2))
    assert first.public_key() == second.public_key()
    assert not is_enrolled(tmp_path)
    with pytest.raises(NotFoundError, match="consortium-agent enroll"):
        Identity.load(tmp_path)


def test_a_certificate_for_another_key_is_not_saved(tmp_path):
    signing_request(tmp_path / "agent")
    with pytest.raises(InvalidRequestError, match="this agent's key"):
        enrol(tmp_path, signing_request(tmp_path / "other"))
    assert not is_enrolled(tmp_path / "agent")


@pytest.mark.parametrize("name", [KEY_FILE, RECORD_FILE])
def test_a_file_cut_anywhere_is_a_clear_error(identity, name):
    path = identity.folder / name
    whole = path.read_bytes()
    for kept in range(0, len(whole) - 1, 7):
        path.write_bytes(whole[:kept])
        with pytest.raises(ConsortiumError, match=f"{name}.*enrol again"):
            Identity.load(identity.folder)


def test_a_lost_key_is_not_replaced(identity):
    (identity.folder / KEY_FILE).unlink()
    with pytest.raises(ConsortiumError, match="missing"):
        signing_request(identity.folder)


def test_a_newer_folder_is_refused(identity):
    (identity.folder / RECORD_FILE).write_text("format = 2\nnovelty = true\n")
    with pytest.raises(ConflictError, match="newer agent"):
        Identity.load(identity.folder)


def test_a_running_agent_does_without_cryptography(identity):
    script = (
        "import pathlib, sys; from consortium.agent.identity import Identity;"
        "Identity.load(pathlib.Path(sys.argv[1])); sys.exit('cryptography' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, identity.folder]).returncode == 0
