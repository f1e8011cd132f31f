"""Finds the home, the server and the token: arguments, then variables, then the home's files."""

import ipaddress
import os
import re
from pathlib import Path

from rankwatch.errors import InvalidInput
from rankwatch.tls_settings import chosen_tls, home_tls
from rankwatch_protos.channels import Endpoint, join_address
from rankwatch_protos.tls import LOCAL_NAME

DEFAULT_PORT = 7465
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
ADDRESS = re.compile(
    r"(?:\[(?P<ip6>[0-9a-fA-F:.]+)\]|(?P<host>[A-Za-z0-9._-]+))(?::(?P<port>\d{1,5}))?"
)

StrPath = str | os.PathLike[str]


def find_home(home: StrPath | None = None) -> Path:
    return Path(
        os.path.expanduser(home or os.environ.get("RANKWATCH_HOME") or "~/.rankwatch")
    ).absolute()


def split_address(address: str, what: str = "address", port: int = DEFAULT_PORT) -> tuple[str, int]:
    match = ADDRESS.fullmatch(address.strip())
    if match is None or int(match["port"] or 0) > 65535 or (match["host"] or "").isdigit():
        raise InvalidInput(f"{what}: {address!r} must be HOST:PORT, such as {DEFAULT_ADDRESS}")
    return match["ip6"] or match["host"], int(match["port"] or port)


def browser_host(endpoint: Endpoint) -> str:
    """For links. Empty leaves it to the server, since a browser does not get the home's TLS."""
    if endpoint.tls and endpoint.tls.server_name == LOCAL_NAME:
        return ""
    return split_address(endpoint.address)[0]


def stored_token(home: Path) -> str | None:
    return _read(home / "token")


def locate(
    address: str | None = None,
    token: str | None = None,
    home: StrPath | None = None,
    *,
    tls: bool = False,
    tls_ca: StrPath | None = None,
    client_cert: StrPath | None = None,
    client_key: StrPath | None = None,
    server_name: str | None = None,
) -> Endpoint:
    folder = find_home(home)
    local = _read(folder / "address")
    sources = [
        (address, "address"),
        (os.environ.get("RANKWATCH_ADDRESS"), "RANKWATCH_ADDRESS"),
        (local, str(folder / "address")),
        (DEFAULT_ADDRESS, "the default"),
    ]
    host, port = next(split_address(text, source) for text, source in sources if text)
    address = join_address(host, port)
    token = (token or os.environ.get("RANKWATCH_TOKEN") or _token_from_file()).strip()
    # The home's token opens this user's own server, so no other machine is shown it.
    if not token and (address == local or _is_loopback(host)):
        token = stored_token(folder) or ""
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("token: it must be one line of ASCII, as `rankwatch token` prints it")
    chosen = chosen_tls(tls, tls_ca, client_cert, client_key, server_name)
    is_the_homes = address == local or (_is_loopback(host) and (local or "").endswith(f":{port}"))
    if chosen is None and is_the_homes:
        chosen = home_tls(folder)
    return Endpoint(address, token or None, chosen)


def _token_from_file() -> str:
    if not (path := os.environ.get("RANKWATCH_TOKEN_FILE")):
        return ""
    if (token := _read(Path(os.path.expanduser(path)))) is None:
        raise InvalidInput(f"RANKWATCH_TOKEN_FILE: {path} is empty, or can't be read")
    return token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip() or None
    except OSError:
        return None
