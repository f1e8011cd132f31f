"""The `gpus` command."""

from datetime import datetime

import click

from rankwatch.cli.common import connect, history_options, print_json
from rankwatch.cli.completion import remote
from rankwatch.cli.gpu_view import faults_view, health_view
from rankwatch.cli.queries import SHOWN_BY_DEFAULT
from rankwatch.convert import to_message
from rankwatch.errors import InvalidInput, NotFound
from rankwatch_protos.v1.node_service_pb2 import ListGpuFaultsResponse


@click.command()
@click.argument("node", required=False, shell_complete=remote.nodes)
@click.option("--uuid", metavar="UUID", help="Only the GPU whose UUID begins so, on any node.")
@click.option("--open", "open_only", is_flag=True, help="Only what is unhealthy now.")
@history_options
def gpus(
    node: str | None,
    uuid: str | None,
    open_only: bool,
    since: datetime | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show each GPU's health and its history of faults.

    --since and --limit apply to the history. --json prints the history; the readings are in
    `rankwatch nodes --json`.
    """
    if "" in (node, uuid):  # As from a shell variable that is not set.
        raise InvalidInput(f"{'NODE' if node == '' else '--uuid'} is empty; leave it out for all")
    client, node, uuid = connect(), node or "", _with_prefix(uuid or "")
    limit = (0 if as_json else SHOWN_BY_DEFAULT) if limit is None else limit
    most = limit + (not as_json) if limit else None
    faults = client.list_gpu_faults(
        node_id=node, uuid=uuid, open_only=open_only, since=since, limit=most
    )
    if as_json:
        print_json(to_message(ListGpuFaultsResponse, faults=faults))
        return
    nodes = [client.get_node(node)] if node else client.list_nodes()
    if not nodes:
        click.echo("no nodes; run `rankwatch agent` on each")
        return
    unhealthy = client.list_gpu_faults(node_id=node, open_only=True)
    uuids = (gpu.uuid.lower() for each in nodes for gpu in each.gpus)
    is_known = not uuid or any(known.startswith(uuid.lower()) for known in uuids)
    if not is_known and not client.list_gpu_faults(node_id=node, uuid=uuid, limit=1):
        raise NotFound(f"--uuid: no GPU's begins with {uuid}; `rankwatch gpus` lists them")
    none = "no open faults" if open_only else f"no faults {'in that time' if since else 'recorded'}"
    parts = [
        health_view(nodes, unhealthy, uuid=uuid, unhealthy_only=open_only),
        faults_view(faults[: limit or None]) if faults else none,
    ]
    click.echo("\n\n".join(filter(None, parts)))
    if limit and len(faults) > limit:
        click.echo(f"showing the newest {limit}; --limit 0 shows all", err=True)


def _with_prefix(uuid: str) -> str:
    return uuid if "gpu-".startswith(uuid.lower()[:4]) else f"GPU-{uuid}"
