"""The server's certificates: the operator's, and its own for clients that share its home."""

import contextlib
import ssl
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from rankwatch_protos.tls import LOCAL_FILE, LOCAL_NAME, TlsError, read_authorities, read_pair
from rankwatch_server.errors import StartupError
from rankwatch_server.home import write_private

LOCAL_LIFE = timedelta(days=36500)


@dataclass(frozen=True)
class ServerTls:
    cert: Path
    key: Path
    client_ca: Path | None = None
    """If set, a client must show a certificate that one of these authorities signed."""

    def check(self) -> None:
        """Raises StartupError. gRPC would only say that it can't bind."""
        self._read()

    def credentials(self, home: Path) -> grpc.ServerCredentials:
        """A client that asks for LOCAL_NAME is shown the home's certificate, and may show it."""
        chain, key, clients = self._read()
        local_chain, local_key = _ensure_local(home / LOCAL_FILE)
        return grpc.ssl_server_credentials(
            [(key, chain), (local_key, local_chain)],
            clients and b"\n".join([clients, local_chain]),
            require_client_auth=clients is not None,
        )

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        if self.client_ca:
            context.load_verify_locations(self.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def public_name(self) -> str | None:
        """The first name or IP that the certificate is for, wildcards aside."""
        extensions = x509.load_pem_x509_certificate(self.cert.read_bytes()).extensions
        try:
            names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except x509.ExtensionNotFound:
            return None
        hosts = (str(n.value) for n in names if isinstance(n, x509.DNSName | x509.IPAddress))
        return next((host for host in hosts if "*" not in host), None)

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        try:
            chain, key = read_pair(self.cert, self.key, "--tls-cert", "--tls-key")
            clients = read_authorities(ca, "--tls-client-ca") if (ca := self.client_ca) else None
        except TlsError as error:
            raise StartupError(str(error)) from None
        if not _suits_grpc(chain):
            raise StartupError(
                f"--tls-cert: gRPC can't use the key of {self.cert}. Use RSA or P-256."
            )
        return chain, key, clients


def forget_local(home: Path) -> None:
    """The file tells local clients to use TLS, so a server without TLS must not leave it."""
    (home / LOCAL_FILE).unlink(missing_ok=True)


def _suits_grpc(chain: bytes) -> bool:
    """With an Ed25519 key it would start, and then fail every handshake."""
    try:
        key = x509.load_pem_x509_certificate(chain).public_key()
    except (ValueError, UnsupportedAlgorithm):
        return False
    return isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey)


def _ensure_local(path: Path) -> tuple[bytes, bytes]:
    """It is kept across restarts, so that clients which have read it can reconnect."""
    with contextlib.suppress(TlsError):
        return read_pair(path, path, LOCAL_FILE, LOCAL_FILE)
    key, moment = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, LOCAL_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(moment - timedelta(days=365))
        .not_valid_after(moment + LOCAL_LIFE)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(LOCAL_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    chain = certificate.public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_private(path, chain + secret)
    return chain, secret
