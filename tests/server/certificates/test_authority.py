import asyncio
import contextlib
import ssl
from datetime import UTC, datetime, timedelta

import picows
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from consortium.agent.identity import KEY_FILE, save_identity, signing_request
from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.server.certificates import building
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.credential import Credential
from consortium.support.keys import new_key
from consortium.support.tls import SERVER_NAME, client_context, explain_tls_error


@pytest.fixture
def authority(tmp_path):
    return Authority.open(tmp_path / "keys")


def agent_id_of(end):
    der = end.getpeercert(True)
    return Credential.from_der(der).agent_id if der else None


def enrol(authority, folder, agent_id="a1"):
    return save_identity(
        folder,
        agent_id=agent_id,
        name="web1",
        addresses=["127.0.0.1:1"],
        proxy=None,
        ca_pem=authority.ca_pem,
        certificate_pem=authority.issue_agent(agent_id, signing_request(folder)),
    )


def handshake(server_context, dialling_context, name=SERVER_NAME):
    """Both ends over memory. Returns them, or raises what the client saw."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = dialling_context.wrap_bio(down, up, server_hostname=name)
    server = server_context.wrap_bio(up, down, server_side=True)
    for _ in range(2):
        with contextlib.suppress(ssl.SSLWantReadError):
            client.do_handshake()
        with contextlib.suppress(ssl.SSLError):
            server.do_handshake()
    with contextlib.suppress(ssl.SSLWantReadError):
        client.read()
    return server, client


def refusal(*arguments):
    with pytest.raises(ssl.SSLError) as caught:
        handshake(*arguments)
    return explain_tls_error(caught.value)


@contextlib.contextmanager
def clock_off_by(**offset):
    class Skewed:
        @staticmethod
        def now(zone):
            return datetime.now(UTC) + timedelta(**offset)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(building, "datetime", Skewed)
        yield


async def dial_with_picows(server_context, dialling_context):
    """The agent ids that the server saw."""
    seen = []

    class Greeter(picows.WSListener):
        def on_ws_connected(self, transport):
            seen.append(agent_id_of(transport.underlying_transport.get_extra_info("ssl_object")))
            transport.disconnect()

    async with await picows.ws_create_server(
        lambda _: Greeter(), "127.0.0.1", 0, ssl=server_context, use_aiofastnet=True
    ) as server:
        transport, _ = await picows.ws_connect(
            picows.WSListener,
            f"wss://127.0.0.1:{server.sockets[0].getsockname()[1]}/",
            ssl_context=dialling_context,
            server_hostname=SERVER_NAME,
            use_aiofastnet=True,
        )
        await asyncio.wait_for(transport.wait_disconnected(), 10)
    return seen


def test_an_agent_is_known_by_its_certificate(authority, tmp_path):
    agent = enrol(authority, tmp_path / "agent")
    server, client = handshake(authority.server_context([], ask_client=True), agent.tls_context())
    assert agent_id_of(server) == "a1"
    assert client.version() == "TLSv1.3"
    assert client.session is None or not client.session.has_ticket


def test_the_api_never_sees_an_agents_certificate(authority, tmp_path):
    agent = enrol(authority, tmp_path / "agent")
    server, _ = handshake(authority.server_context([], ask_client=False), agent.tls_context())
    assert agent_id_of(server) is None


async def test_picows_sees_an_agent_and_a_newcomer(authority, tmp_path):
    context = authority.server_context([], ask_client=True)
    agent = enrol(authority, tmp_path / "agent")
    assert await dial_with_picows(context, agent.tls_context()) == ["a1"]
    assert await dial_with_picows(context, client_context(authority.ca_pem)) == [None]


async def test_picows_reports_another_ca(authority, tmp_path):
    other = Authority.open(tmp_path / "other")
    with pytest.raises(ssl.SSLError) as caught:
        await dial_with_picows(
            other.server_context([], ask_client=True), client_context(authority.ca_pem)
        )
    assert "different CA" in explain_tls_error(caught.value)


def test_an_agent_of_another_ca_is_refused(authority, tmp_path):
    stranger = enrol(Authority.open(tmp_path / "other"), tmp_path / "agent")
    dialling = client_context(authority.ca_pem, stranger.folder / KEY_FILE)
    assert "different CA" in refusal(authority.server_context([], ask_client=True), dialling)


def test_an_agent_cannot_pose_as_the_server(authority, tmp_path):
    agent = enrol(authority, tmp_path / "agent", agent_id=SERVER_NAME)
    posing = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    posing.load_cert_chain(agent.folder / KEY_FILE)
    dialling = client_context(authority.ca_pem)
    refusal(posing, dialling)
    dialling.check_hostname = False
    assert "not a server's" in refusal(posing, dialling)


def test_the_server_answers_to_its_names_only(authority):
    context = authority.server_context(["fleet.test", "192.0.2.7", "bücher.test"], ask_client=False)
    dialling = client_context(authority.ca_pem)
    for name in ("localhost", "127.0.0.1", "::1", "fleet.test", "192.0.2.7", "bücher.test"):
        assert handshake(context, dialling, name)[1].version() == "TLSv1.3"
    assert "not for this address" in refusal(context, dialling, "other.test")


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_clock_an_hour_off_works(tmp_path, hours):
    with clock_off_by(hours=hours):
        authority = Authority.open(tmp_path / "keys")
        context = authority.server_context([], ask_client=True)
        agent = enrol(authority, tmp_path / "agent")
    assert agent_id_of(handshake(context, agent.tls_context())[0]) == "a1"


@pytest.mark.parametrize(("days", "words"), [(3, "not yet valid"), (-400, "has expired")])
def test_a_large_skew_is_named(authority, days, words):
    with clock_off_by(days=days):
        context = authority.server_context([], ask_client=True)
    explanation = refusal(context, client_context(authority.ca_pem))
    assert words in explanation
    assert "clock skew" in explanation


def test_an_expired_agent_is_told_to_enrol_again(authority, tmp_path):
    with clock_off_by(days=-400):
        agent = enrol(authority, tmp_path / "agent")
    context = authority.server_context([], ask_client=True)
    assert "enrol it again" in refusal(context, agent.tls_context())


def test_only_the_key_of_a_request_is_used(authority):
    key = new_key()
    request = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(x509.Name.from_rfc4514_string("CN=someone-else"))
        .add_extension(x509.BasicConstraints(True, None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = authority.issue_agent("a1", request.public_bytes(serialization.Encoding.PEM).decode())
    issued = x509.load_pem_x509_certificate(pem.encode())
    assert issued.subject.rfc4514_string() == "CN=a1"
    assert issued.public_key() == key.public_key()
    assert not issued.extensions.get_extension_for_class(x509.BasicConstraints).value.ca


def test_a_bad_request_is_refused(authority, tmp_path):
    good = signing_request(tmp_path / "agent")
    der = x509.load_pem_x509_csr(good.encode()).public_bytes(serialization.Encoding.DER)
    missigned = x509.load_der_x509_csr(der[:-1] + bytes([der[-1] ^ 1]))
    missigned = missigned.public_bytes(serialization.Encoding.PEM).decode()
    for bad in ("", "\udcff", good[:100], good * 100, authority.ca_pem, missigned):
        with pytest.raises(InvalidRequestError, match="signing request"):
            authority.issue_agent("a1", bad)


def test_the_ca_lasts_and_its_public_copy_is_rewritten(authority, tmp_path):
    authority.ca_path.write_text(authority.ca_pem[:100])
    assert Authority.open(tmp_path / "keys").ca_fingerprint == authority.ca_fingerprint
    assert authority.ca_path.read_text() == authority.ca_pem


@pytest.mark.parametrize("kept", [0, 100, -60])
def test_a_cut_file_never_means_a_new_ca(authority, tmp_path, kept):
    name = "ca-key.pem"
    path = tmp_path / "keys" / name
    cut = path.read_bytes()[:kept]
    path.write_bytes(cut)
    with pytest.raises(ConsortiumError, match=f"{name} is damaged"):
        Authority.open(tmp_path / "keys")
    assert path.read_bytes() == cut


def test_a_lost_key_never_means_a_new_ca(authority, tmp_path):
    (tmp_path / "keys" / "ca-key.pem").unlink()
    with pytest.raises(ConsortiumError, match="is missing"):
        Authority.open(tmp_path / "keys")


def test_a_file_cut_during_a_rotation_never_loses_the_old_ca(authority, tmp_path):
    authority.install(authority.rotated())
    path = tmp_path / "keys" / "ca-key.pem"
    lines = path.read_bytes().splitlines(keepends=True)
    for kept in range(len(lines)):
        path.write_bytes(b"".join(lines[:kept]))
        with pytest.raises(ConsortiumError, match="is damaged"):
            Authority.open(tmp_path / "keys")


def test_a_crash_within_a_rotation_leaves_both_cas_good(authority, tmp_path):
    before = enrol(authority, tmp_path / "before", "before")
    authority.install(authority.rotated())
    assert authority.ca_path.read_text() == before.ca_pem
    restarted = Authority.open(tmp_path / "keys")
    assert restarted.ca_path.read_text() == restarted.ca_pem != before.ca_pem
    context = restarted.server_context([], ask_client=True)
    for agent in (before, enrol(restarted, tmp_path / "after", "after")):
        assert agent_id_of(handshake(context, agent.tls_context())[0]) == agent.agent_id
