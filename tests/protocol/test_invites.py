import shlex

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from consortium.errors import InvalidRequestError
from consortium.protocol.invites import Invite, fingerprint
from consortium.server.certificates.authority import Authority

INVITE = Invite(("fleet.test:8443", "[::1]:8443"), "ab" * 32, "-hunter2")


def test_an_invite_is_one_safe_word():
    token = INVITE.encode()
    assert shlex.quote(token) == token
    assert token[0].isalpha()
    assert Invite.decode(f"  {token}\r\n") == INVITE
    assert "hunter2" not in repr(INVITE)


def test_every_cut_and_typo_is_noticed():
    token = INVITE.encode()
    for at in range(len(token) - 1):
        typo = token[:at] + ("A" if token[at] != "A" else "B") + token[at + 1 :]
        for bad in (token[: at + 1], typo, token[:at] + "é"):
            with pytest.raises(InvalidRequestError, match="invite"):
                Invite.decode(bad)


def test_a_fingerprint_covers_exactly_one_certificate(tmp_path):
    pem, other = (Authority.open(tmp_path / name).ca_pem for name in "ab")
    expected = x509.load_pem_x509_certificate(pem.encode()).fingerprint(hashes.SHA256()).hex()
    assert fingerprint(pem) == fingerprint(pem.replace("\n", "\r\n")) == expected
    for bad in ("", pem + other, pem[:-40]):
        with pytest.raises(InvalidRequestError):
            fingerprint(bad)
