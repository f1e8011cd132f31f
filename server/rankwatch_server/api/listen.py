"""Binds the server's port."""

import errno
import ipaddress
import logging
import socket
from pathlib import Path

import grpc

from rankwatch_protos.channels import KEEPALIVE_MILLISECONDS, join_address
from rankwatch_protos.limits import MESSAGE_BYTES
from rankwatch_server.access.tls import ServerTls, forget_local
from rankwatch_server.errors import StartupError

log = logging.getLogger(__name__)

UNREAD_BYTES = 32 << 10
OPTIONS = [
    # By default gRPC lets a second server share the port, and splits the calls between them.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_time_ms", 3 * KEEPALIVE_MILLISECONDS),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_MILLISECONDS),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MILLISECONDS // 2),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    # Else gRPC buffers megabytes for each stream that is not being read, and a busy server works
    # through minutes of old samples. This way the agent waits, and then sends its newest.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", UNREAD_BYTES),
]


def check_address(host: str, port: int, *, insecure: bool, tls: ServerTls | None = None) -> str:
    """Returns the IP to bind. gRPC's own errors do not say why a bind failed."""
    if tls is not None:
        tls.check()
    shown = join_address(host, port)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not ipaddress.ip_address(address[0]).is_loopback and not (tls or insecure):
            raise StartupError(
                f"--listen {shown} is not a loopback address. Tokens would cross the network "
                "unencrypted, and whoever has one can run code. Give --tls-cert and --tls-key, "
                "or on a trusted network add --insecure."
            )
        with socket.socket(family, socket.SOCK_STREAM) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(address)
    except (OSError, UnicodeError) as error:
        in_use = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        reason = f"port {port} is already in use" if in_use else getattr(error, "strerror", error)
        raise StartupError(
            f"can't listen on {shown}: {reason}. Choose another address with --listen HOST:PORT."
        ) from error
    return str(address[0])


def bind(server: grpc.aio.Server, ip: str, port: int, tls: ServerTls | None, home: Path) -> str:
    """Returns the address at which a client on this machine finds the server."""
    try:
        if tls is None:
            port = server.add_insecure_port(join_address(ip, port))
            forget_local(home)
        else:
            port = server.add_secure_port(join_address(ip, port), tls.credentials(home))
    except RuntimeError as error:
        advice = "try another --listen" + ", or a key of type RSA or P-256" * bool(tls)
        raise StartupError(f"can't listen on {join_address(ip, port)}; {advice}") from error
    if not ipaddress.ip_address(ip).is_loopback:
        address = join_address(ip, port)
        if tls is None:
            log.warning("other machines can reach %s, and tokens cross unencrypted", address)
        else:
            log.info(
                "other machines can reach %s, with %sTLS", address, "mutual " * bool(tls.client_ca)
            )
    return join_address("127.0.0.1" if ipaddress.ip_address(ip).is_unspecified else ip, port)
