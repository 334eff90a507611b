from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from consortium.client import Profile
from consortium.errors import ConsortiumError
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.supplied import SuppliedCertificate
from consortium.support.keys import new_key, private_pem
from tests.processes import wait_until

PEM = serialization.Encoding.PEM


def self_signed(key, name="*.fleet.test", days=1):
    subject, now = x509.Name.from_rfc4514_string("CN=api"), datetime.now(UTC)
    draft = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, now - timedelta(days=9), now + timedelta(days=days)
    )
    if name:
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return draft.sign(key, digest).public_bytes(PEM)


def test_the_api_shows_the_operators_certificate_and_follows_its_files(fleet):
    company = Authority.open(fleet.folder / "company")
    company.server_context([], ask_client=False)
    issued = (fleet.folder / "company" / "server.pem").read_text()
    split = issued.index("-----BEGIN CERTIFICATE")
    chain, key = fleet.folder / "chain.pem", fleet.folder / "key.pem"
    # As an editor on Windows would save them.
    chain.write_text(issued[split:], encoding="utf-8-sig", newline="\r\n")
    key.write_text(issued[:split], encoding="utf-8-sig", newline="\r\n")
    server = fleet.start_server("--api-cert", chain, "--api-key", key)
    fleet.add_agent("web1")

    public = fleet.folder / "public.toml"
    admin = Profile.load(fleet.profile)
    public.write_text(tomli_w.dumps({"url": admin.url, "token": admin.token}))
    listing = ("--profile", public, "agents", "list")
    assert b"different CA" in fleet.cli(*listing).stderr
    trusting = fleet.env | {"SSL_CERT_FILE": str(company.ca_path)}
    assert b"web1" in fleet.cli(*listing, env=trusting).stdout

    chain.write_bytes(self_signed(later := new_key()))
    wait_until(lambda: "is not the key of" in server.log())
    assert b"web1" in fleet.cli(*listing, env=trusting).stdout
    key.write_bytes(private_pem(later))
    wait_until(lambda: "has taken up the new certificate" in server.log())
    assert Path(admin.ca).read_bytes() == chain.read_bytes()
    assert fleet.cli("run", "web1", "ping").returncode == 0
    assert fleet.cli(*listing, env=trusting).returncode != 0


KEY = new_key()
LOCKED = KEY.private_bytes(
    PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")
)
OTHER_KIND = ed25519.Ed25519PrivateKey.generate()
BAD_PAIRS = {
    "key.pem is not the key of": (self_signed(KEY), private_pem(new_key())),
    "is not the key of": (self_signed(OTHER_KIND), private_pem(KEY)),
    "chain.pem is not a PEM certificate": (private_pem(KEY), self_signed(KEY)),
    "key.pem is not a PEM private key": (self_signed(KEY), b""),
    "has a passphrase": (self_signed(KEY), LOCKED),
    "has expired": (self_signed(KEY, days=-1), private_pem(KEY)),
    "names no host": (self_signed(KEY, name=None), private_pem(KEY)),
}


def supply(folder, chain, key):
    (folder / "chain.pem").write_bytes(chain)
    (folder / "key.pem").write_bytes(key)
    return folder / "chain.pem", folder / "key.pem", folder, lambda: None


@pytest.mark.parametrize("words", BAD_PAIRS)
def test_a_bad_pair_is_named(tmp_path, words):
    with pytest.raises(ConsortiumError, match=words):
        SuppliedCertificate(*supply(tmp_path, *BAD_PAIRS[words]))


def test_another_kind_of_key_needs_a_restart(tmp_path, caplog):
    supplied = SuppliedCertificate(*supply(tmp_path, first := self_signed(KEY), private_pem(KEY)))
    supply(tmp_path, self_signed(OTHER_KIND), private_pem(OTHER_KIND))
    supplied.reload_if_changed()
    supplied.reload_if_changed()
    assert caplog.text.count("Restart the server") == 1
    assert supplied.pin_path.read_bytes() == first
