import asyncio
import stat
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from rankwatch import AsyncClient, AuthenticationError, Client, InvalidInput, Unavailable
from rankwatch.settings import locate
from rankwatch_server.access.tls import ServerTls
from rankwatch_server.api import listen
from rankwatch_server.errors import StartupError
from tests.access.tls_server import tls_server
from tests.support.daemons import Server, free_port, run_cli


@pytest.fixture(scope="module")
def secure(tmp_path_factory, pki):
    with tls_server(tmp_path_factory.mktemp("tls"), *pki.server) as running:
        yield running


@pytest.fixture(scope="module")
def mutual(tmp_path_factory, pki):
    with tls_server(tmp_path_factory.mktemp("mtls"), *pki.server, pki.clients.cert) as running:
        yield running


def ask(server, **options):
    with Client(server.address, token=server.token, retry_for=0, **options) as client:
        return client.list_jobs()


def ask_async(server, **options):
    async def call():
        async with AsyncClient(
            server.address, token=server.token, retry_for=0, **options
        ) as client:
            return await client.list_jobs()

    return asyncio.run(call())


def shown(pair):
    return {"client_cert": pair[0], "client_key": pair[1]}


both_clients = pytest.mark.parametrize("ask", [ask, ask_async], ids=["sync", "async"])


@both_clients
def test_tls_and_mtls(ask, secure, mutual, pki):
    assert ask(secure, tls_ca=pki.ca.cert) == []
    assert ask(secure, tls_ca=pki.ca.cert, server_name="head.example") == []
    assert ask(mutual, tls_ca=pki.ca.cert, **shown(pki.client)) == []


@both_clients
def test_each_mistake_is_named(ask, server, secure, mutual, pki):
    trusting = {"tls_ca": pki.ca.cert}
    for target, options, words in [
        (secure, {}, "it uses TLS"),
        (mutual, {}, "it uses TLS"),
        (server, trusting, "it does not use TLS"),
        (secure, {"tls_ca": pki.other.cert}, "not signed by an authority that is trusted"),
        (secure, {"tls": True}, "not signed by an authority that is trusted"),
        (secure, {**trusting, "server_name": "elsewhere"}, "not for elsewhere"),
        (mutual, trusting, "wants a client certificate"),
        (mutual, {**trusting, **shown(pki.stranger)}, "refused the client certificate"),
        (mutual, {**trusting, **shown(pki.clients.issue("old", days=-1))}, "must be in date"),
    ]:
        with pytest.raises(Unavailable, match=words):
            ask(target, **options)


def test_the_systems_authorities(secure, pki, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pki.ca.cert))
    monkeypatch.setenv("RANKWATCH_TLS", "1")
    assert ask(secure) == []


def test_a_certificate_is_no_token(mutual, pki):
    with (
        Client(mutual.address, tls_ca=pki.ca.cert, **shown(pki.client)) as client,
        pytest.raises(AuthenticationError),
    ):
        client.list_jobs()


def test_the_cli_by_flags_by_variables_and_by_the_home(mutual, pki, tmp_path):
    cert, key = pki.client
    reach = {"RANKWATCH_ADDRESS": mutual.address, "RANKWATCH_TOKEN_FILE": f"{mutual.home}/token"}
    flags = ["--tls-ca", pki.ca.cert, "jobs", "--client-cert", cert, "--client-key", key]
    variables = {"TLS_CA": pki.ca.cert, "CLIENT_CERT": cert, "CLIENT_KEY": key}
    variables = {f"RANKWATCH_{name}": str(path) for name, path in variables.items()}
    for result in (
        run_cli(tmp_path, *flags, env=reach),
        run_cli(tmp_path, "jobs", env=reach | variables),
        run_cli(mutual.home, "jobs"),
    ):
        assert (result.returncode, result.stderr) == (0, "")


def test_the_cli_says_one_line_about_a_mistake(secure, pki, tmp_path):
    result = run_cli(tmp_path, "jobs", "--address", secure.address, "--tls-ca", pki.other.cert)
    assert result.returncode == 3
    (line,) = result.stderr.splitlines()
    assert "--tls-ca" in line


def test_one_homes_certificate_opens_no_other_server(secure, mutual, pki):
    assert stat.S_IMODE((secure.home / "local.pem").stat().st_mode) == 0o600
    with pytest.raises(Unavailable, match="refused the client certificate"):
        ask(mutual, tls_ca=pki.ca.cert, **shown([secure.home / "local.pem"] * 2))


def test_the_home_follows_its_server(pki, tmp_path):
    expired = tls_server(tmp_path, *pki.ca.issue("expired", "127.0.0.1", days=-1))
    with Client(expired.address, home=tmp_path) as early, expired:
        assert early.list_jobs() == []
        with pytest.raises(Unavailable, match="certificate has expired"):
            ask(expired, tls_ca=pki.ca.cert)
    with Server(tmp_path), Client(home=tmp_path) as client:
        assert client.list_jobs() == []


def test_a_setting_that_cant_be_used_never_means_plaintext(pki, tmp_path, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(InvalidInput, match=r"--tls-ca.*can't read"):
        locate(address, tls_ca=tmp_path / "absent")
    with pytest.raises(InvalidInput, match="go together"):
        locate(address, client_cert=pki.client[0])
    with pytest.raises(InvalidInput, match="is not the key of"):
        locate(address, client_cert=pki.client[0], client_key=pki.stranger[1])
    (tmp_path / "address").write_text(address)
    (tmp_path / "local.pem").write_text("torn")
    with pytest.raises(InvalidInput, match=r"local\.pem"):
        locate(home=tmp_path)
    monkeypatch.setenv("RANKWATCH_TLS", "ture")
    with pytest.raises(InvalidInput, match="RANKWATCH_TLS"):
        locate(address)


def test_the_server_names_the_file_that_it_cant_use(pki, tmp_path):
    cert, key = pki.server
    locked = tmp_path / "locked.key"
    locked.write_bytes(
        serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"words"),
        )
    )
    for files, words in [
        ((tmp_path / "absent", key), "--tls-cert: can't read"),
        ((cert, tmp_path), "--tls-key: can't read"),
        ((key, cert), "--tls-cert: .* must hold certificates"),
        ((cert, cert), "--tls-key: .* must hold a private key"),
        ((cert, pki.client[1]), "--tls-key: .* is not the key of"),
        (pki.ca.issue("edwards", key=Ed25519PrivateKey.generate()), "Use RSA or P-256"),
        ((cert, locked), "--tls-key: .* has a passphrase"),
        ((cert, key, key), "--tls-client-ca: .* must hold certificates"),
    ]:
        with pytest.raises(StartupError, match=words):
            listen.check_address("127.0.0.1", 0, insecure=False, tls=ServerTls(*files))


def test_half_of_the_servers_flags_are_refused(pki, tmp_path):
    result = run_cli(tmp_path, "server", "--listen=127.0.0.1:0", "--tls-client-ca", pki.ca.cert)
    assert result.returncode == 2
    assert "--tls-cert" in result.stderr


@pytest.mark.parametrize(
    ("ip", "secure", "words"),
    [("0.0.0.0", False, "unencrypted"), ("0.0.0.0", True, "with TLS"), ("127.0.0.1", False, "")],
)
def test_the_log_says_when_the_port_is_open_to_others(pki, tmp_path, caplog, ip, secure, words):
    unbound = SimpleNamespace(add_insecure_port=lambda *_: 7465, add_secure_port=lambda *_: 7465)
    caplog.set_level("INFO")
    listen.bind(unbound, ip, 7465, ServerTls(*pki.server) if secure else None, tmp_path)
    assert (f"can reach {ip}:7465" in caplog.text, words in caplog.text) == (bool(words), True)


def test_tls_allows_any_address(pki):
    assert listen.check_address("0.0.0.0", 0, insecure=False, tls=ServerTls(*pki.server))
    with pytest.raises(StartupError, match=r"--tls-cert.*--insecure"):
        listen.check_address("0.0.0.0", 0, insecure=False)
