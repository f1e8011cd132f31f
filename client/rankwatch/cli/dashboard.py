"""The `dashboard` command, and the links that other commands print."""

import webbrowser
from datetime import datetime

import click

from rankwatch.cli.common import connect, print_json, query_options
from rankwatch.cli.completion import remote
from rankwatch.client import Client
from rankwatch.convert import to_proto
from rankwatch.errors import RankwatchError
from rankwatch_protos.v1 import dashboard_pb2
from rankwatch_protos.wording.text import clean


@click.command()
@click.argument("run_id", metavar="[ID]", default="", shell_complete=remote.ids)
@click.option("--open", "in_browser", is_flag=True, help="Also open it in this machine's browser.")
@click.option("--share", is_flag=True, help="Print the stable link, which signs nobody in.")
@query_options
def dashboard(run_id: str, in_browser: bool, share: bool, as_json: bool) -> None:
    """Print a link that signs you in to the dashboard."""
    client = connect()
    link = client.get_dashboard_link(run_id) if share else client.create_sign_in_link(run_id)
    if as_json:
        print_json(to_proto(dashboard_pb2.DashboardLink, link))
    else:
        click.echo(clean(link.url))
        if link.expire_time:
            click.echo(f"It {sign_in_terms(link.expire_time)}. To pass on, use --share.", err=True)
    if in_browser and not _open(link.url):
        click.echo("No browser could be started here. Copy the link into one.", err=True)


def sign_in_terms(end: datetime) -> str:
    return f"signs in once, until {end.astimezone().strftime('%H:%M')}"


def stable_link(client: Client, reference: str, attempt: int | None = None) -> str:
    """Empty if it can't be had, as from an older server. No command fails for want of a link."""
    try:
        return client.get_dashboard_link(reference, attempt=attempt).url
    except RankwatchError:
        return ""


def show_link(url: str) -> None:
    if url:
        click.echo(f"dashboard: {clean(url)}", err=True)


def _open(url: str) -> bool:
    """The address is the server's word, and a browser would also take a file's or a flag."""
    return url.startswith(("http://", "https://")) and webbrowser.open(url)
