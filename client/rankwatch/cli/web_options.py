"""The flags of the server's HTTP side."""

import contextlib
from urllib.parse import urlsplit

import click

from rankwatch.errors import InvalidInput
from rankwatch.settings import split_address
from rankwatch_protos.channels import join_address

USUAL_PORTS = {"http": 80, "https": 443}

http_port_option = click.option(
    "--http-port",
    type=click.IntRange(0, 65535),
    envvar="RANKWATCH_HTTP_PORT",
    show_envvar=True,
    metavar="PORT",
    help="For the dashboard and /metrics. [default: the port after --listen's, or else a free one]",
)
dashboard_url_option = click.option(
    "--dashboard-url",
    envvar="RANKWATCH_DASHBOARD_URL",
    show_envvar=True,
    metavar="URL",
    callback=lambda context, option, url: _origin(url.strip()) if url else None,
    help="Where browsers reach the dashboard, as through a proxy. Links begin with it.",
)


def web_arguments(http_port: int | None, dashboard_url: str | None) -> list[str]:
    given = {"--http-port": http_port, "--dashboard-url": dashboard_url}
    return [f"{flag}={value}" for flag, value in given.items() if value is not None]


def _origin(url: str) -> str:
    """As a browser writes it in an `Origin` header."""
    with contextlib.suppress(ValueError, KeyError, InvalidInput):
        parts = urlsplit(url)
        usual = USUAL_PORTS[parts.scheme]
        host, port = split_address(parts.netloc.lower(), port=usual)
        if port and not (parts.path.strip("/") or parts.query or parts.fragment):
            return f"{parts.scheme}://{join_address(host, port)}".removesuffix(f":{usual}")
    raise InvalidInput(
        "--dashboard-url (or RANKWATCH_DASHBOARD_URL) must be like https://rankwatch.example.org "
        "or http://head:7466. The dashboard can't be served under a path."
    )
