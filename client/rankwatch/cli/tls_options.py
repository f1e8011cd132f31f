"""The server's flags for TLS. Those of clients are in `common`."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rankwatch.cli.completion import local
from rankwatch.errors import InvalidInput

TlsFiles = tuple[Path, Path, Path | None]
"""The certificate, its key, and the authorities of clients."""

FLAGS = {
    "--tls-cert": "Serve TLS with this certificate, followed by its chain, in PEM form.",
    "--tls-key": "The certificate's key.",
    "--tls-client-ca": "Admit only clients with a certificate from an authority in this file.",
}


def server_tls_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command one argument, `tls: TlsFiles | None`."""

    @functools.wraps(command)
    def joined(tls_cert: str, tls_key: str, tls_client_ca: str, **others: Any) -> Any:
        if not (tls_cert or tls_key or tls_client_ca):
            return command(tls=None, **others)
        if not (tls_cert and tls_key):
            raise InvalidInput(
                "TLS needs both --tls-cert (RANKWATCH_TLS_CERT) and --tls-key (RANKWATCH_TLS_KEY)"
            )
        clients = _path(tls_client_ca) if tls_client_ca else None
        return command(tls=(_path(tls_cert), _path(tls_key), clients), **others)

    decorated: Callable[..., Any] = joined
    for flag, text in reversed(FLAGS.items()):
        variable = "RANKWATCH_" + flag[2:].replace("-", "_").upper()
        option = click.option(
            flag,
            envvar=variable,
            show_envvar=True,
            metavar="FILE",
            shell_complete=local.files,
            help=text,
        )
        decorated = option(decorated)
    return decorated


def as_arguments(tls: TlsFiles | None) -> list[str]:
    return [f"{flag}={path}" for flag, path in zip(FLAGS, tls or (), strict=False) if path]


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()
