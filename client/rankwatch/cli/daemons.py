"""The commands that start things. Each loads its package only when it is called."""

import contextlib
import functools
import importlib.util
import logging
import socket
import sys
from collections.abc import Iterator
from urllib.parse import urlsplit

import click

from rankwatch import models
from rankwatch.cli import common
from rankwatch.cli.common import Exit, home_option, json_option, print_json, setting, token_option
from rankwatch.cli.node_view import nodes_view
from rankwatch.cli.retention_options import retention_options
from rankwatch.cli.tls_options import TlsFiles, as_arguments, server_tls_options
from rankwatch.cli.web_options import dashboard_url_option, http_port_option, web_arguments
from rankwatch.convert import from_proto
from rankwatch.errors import FailedPrecondition, InvalidInput
from rankwatch.settings import DEFAULT_ADDRESS, locate, split_address
from rankwatch_protos.channels import join_address

EXTRAS = {
    "agent": ("psutil", "pynvml", "uvloop"),
    "server": (
        "aiohttp",
        "cryptography",
        "grpc_health",
        "grpc_reflection",
        "packaging",
        "prometheus_client",
        "uvloop",
    ),
}
EXTRAS["all"] = (*EXTRAS["agent"], *EXTRAS["server"], "ray", "torch")

listen_option = click.option(
    "--listen",
    default=DEFAULT_ADDRESS,
    envvar="RANKWATCH_LISTEN",
    show_default=True,
    show_envvar=True,
    metavar="HOST:PORT",
    help="Where the server listens. Port 0 takes a free one.",
)
insecure_option = click.option(
    "--insecure",
    is_flag=True,
    help="Allow an address other than loopback without TLS.",
)
webhook_option = click.option(
    "--webhook",
    envvar="RANKWATCH_WEBHOOK",
    show_envvar=True,
    metavar="URL",
    callback=lambda context, option, url: _webhook_url(url),
    help="Post each verdict here, as Slack takes it. It is a secret: prefer the variable.",
)


@click.command()
def demo() -> Exit:
    """Train a small model, kill a rank and see the verdict."""
    require_extra("demo", "all")
    from rankwatch.cli.demo import run_demo

    return run_demo()


@click.command()
@listen_option
@click.option(
    "--cpus", type=click.IntRange(1), metavar="N", help="The CPUs that Ray offers. [default: all]"
)
@webhook_option
@http_port_option
@dashboard_url_option
@server_tls_options
@insecure_option
@home_option
def up(
    listen: str,
    cpus: int | None,
    webhook: str | None,
    http_port: int | None,
    dashboard_url: str | None,
    tls: TlsFiles | None,
    insecure: bool,
) -> None:
    """Run a local Ray, the server and an agent until Ctrl-C."""
    require_extra("up", "all")
    from rankwatch.local.cluster import run_cluster
    from rankwatch_server.daemon import ServerTls, check_start

    host, port = split_address(listen, "--listen")
    with _server_errors():
        check_start(common.home(), host, port, insecure=insecure, tls=tls and ServerTls(*tls))
    run_cluster(
        common.home(),
        host,
        port,
        cpus=cpus,
        insecure=insecure,
        webhook=webhook,
        server_flags=[*as_arguments(tls), *web_arguments(http_port, dashboard_url)],
    )


@click.command()
@listen_option
@click.option(
    "--ray-address",
    default="http://127.0.0.1:8265",
    envvar="RANKWATCH_RAY_ADDRESS",
    show_default=True,
    show_envvar=True,
    metavar="URL",
    help="Ray's dashboard, which serves its Jobs API.",
)
@click.option(
    "--ray-gcs-address",
    envvar="RANKWATCH_RAY_GCS_ADDRESS",
    show_envvar=True,
    metavar="HOST:PORT",
    help="Ray's GCS, which knows what is free. [default: where the dashboard says]",
)
@click.option(
    "--nodes-may-join",
    is_flag=True,
    help="Something other than Ray's autoscaler adds nodes, so refuse no job for its size.",
)
@click.option(
    "--job-env",
    multiple=True,
    metavar="NAME=VALUE",
    help="A variable for every job that does not set it.",
)
@click.option(
    "--auto-quarantine", is_flag=True, help="Quarantine a node when one of its GPUs is broken."
)
@click.option(
    "--quarantine-limit",
    type=click.IntRange(0, 100),
    default=20,
    show_default=True,
    metavar="PERCENT",
    help="How much of the cluster may be quarantined.",
)
@retention_options
@webhook_option
@http_port_option
@dashboard_url_option
@server_tls_options
@insecure_option
@home_option
def server(
    listen: str,
    ray_address: str,
    ray_gcs_address: str | None,
    nodes_may_join: bool,
    job_env: tuple[str, ...],
    auto_quarantine: bool,
    quarantine_limit: int,
    keep_for: float | None,
    keep_size: float | None,
    webhook: str | None,
    http_port: int | None,
    dashboard_url: str | None,
    tls: TlsFiles | None,
    insecure: bool,
) -> None:
    """Run the server. It starts without Ray too."""
    require_extra("server", "server")
    from rankwatch_server.daemon import QuarantinePolicy, Retention, ServerTls, Settings, run

    host, port = split_address(listen, "--listen")
    variables = common.pairs("--job-env", job_env)
    gcs = ray_gcs_address and join_address(
        *split_address(ray_gcs_address, "--ray-gcs-address", 6379)
    )
    settings = Settings(
        home=common.home(),
        host=host,
        port=port,
        insecure=insecure,
        ray_address=_ray_url(ray_address),
        job_env=variables,
        webhook=webhook,
        gcs_address=gcs,
        nodes_may_join=nodes_may_join,
        quarantine=QuarantinePolicy(auto_quarantine, quarantine_limit / 100),
        retention=Retention(keep_for, keep_size),
        tls=tls and ServerTls(*tls),
        http_port=http_port,
        dashboard_url=dashboard_url,
    )
    _log_as_daemon()
    with _server_errors():
        run(settings)


@click.command()
@setting(
    "--server",
    "address",
    metavar="HOST:PORT",
    help="The server. [env: RANKWATCH_ADDRESS; default: the home's, or 127.0.0.1:7465]",
)
@click.option(
    "--node-name",
    envvar="RANKWATCH_NODE_NAME",
    show_envvar=True,
    metavar="NAME",
    help="This node's name. [default: the host name]",
)
@click.option(
    "--once", is_flag=True, help="Print one sample of this node and exit. Needs no server."
)
@json_option
@token_option
@common.tls_options
@home_option
def agent(node_name: str | None, once: bool, as_json: bool) -> None:
    """Run the agent that watches this node."""
    require_extra("agent", "agent")
    from rankwatch_agent.daemon import SpoolError, run, sample_once

    name = node_name or socket.gethostname()
    if once and as_json:
        print_json(sample_once(name))
    elif once:
        click.echo(nodes_view([from_proto(models.Node, sample_once(name))], processes=True))
    elif as_json:
        raise click.UsageError("--json prints one sample; add --once.")
    else:
        find_server = functools.partial(locate, **common.settings())
        find_server()  # Refuse a bad address now, not at each reconnect.
        _log_as_daemon()
        try:
            run(common.home(), name, find_server)
        except SpoolError as error:
            raise InvalidInput(str(error)) from None


def require_extra(command: str, extra: str) -> None:
    if not sys.platform.startswith("linux"):
        raise FailedPrecondition(
            f"`rankwatch {command}` runs on Linux. From here, reach a server with --address."
        )
    if missing := [name for name in EXTRAS[extra] if importlib.util.find_spec(name) is None]:
        raise FailedPrecondition(
            f"`rankwatch {command}` needs {', '.join(dict.fromkeys(missing))}. "
            f"Install rankwatch with its `{extra}` extra: in a clone, pip install '.[{extra}]'"
        )


@contextlib.contextmanager
def _server_errors() -> Iterator[None]:
    from rankwatch_server.daemon import StartupError

    try:
        yield
    except StartupError as error:
        raise InvalidInput(str(error)) from None


def _ray_url(address: str) -> str:
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and "@" not in parts.netloc
        ):
            return url
    raise InvalidInput(
        f"--ray-address: {address!r} must be the URL of Ray's dashboard, such as http://127.0.0.1:8265"
    )


def _webhook_url(url: str | None) -> str | None:
    if not (url := (url or "").strip()):
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise InvalidInput(
        "--webhook (or RANKWATCH_WEBHOOK) must be a URL that begins with https:// or http://"
    )


def _log_as_daemon() -> None:
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", force=True
    )
