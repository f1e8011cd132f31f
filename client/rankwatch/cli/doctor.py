"""The `doctor` command. It loads the agent and the checks only to check this machine."""

import os
import socket

import click

from rankwatch import models
from rankwatch.cli.checkup_view import checkup_view
from rankwatch.cli.common import Exit, pairs, print_json, query_options, settings
from rankwatch.cli.completion import local
from rankwatch.cli.daemons import require_extra
from rankwatch.client import Client
from rankwatch.convert import from_proto, to_proto
from rankwatch.errors import FailedPrecondition, InvalidInput, Unavailable
from rankwatch_protos.v1.checkup_pb2 import Checkup
from rankwatch_protos.v1.node_service_pb2 import CheckClusterRequest


@click.command()
@click.option(
    "--storage-path",
    default="",
    metavar="PATH",
    shell_complete=local.folders,
    help="The job's storage path, or a URI. [default: ~/ray_results]",
)
@click.option(
    "--backend",
    default="",
    metavar="NAME",
    shell_complete=local.backends,
    help="The job's torch.distributed backend. [default: nccl with GPUs, else gloo]",
)
@click.option(
    "--env", multiple=True, metavar="NAME=VALUE", help="A variable of the job's. May be repeated."
)
@click.option("--quick", is_flag=True, help="Only the cheap checks: do not start the job's Python.")
@click.option("--local", is_flag=True, help="Check only this machine, even if a server runs.")
@query_options
def doctor(
    storage_path: str, backend: str, env: tuple[str, ...], quick: bool, local: bool, as_json: bool
) -> Exit:
    """Check the cluster for what would fail or slow a job.

    With no server, it checks this machine. It exits with 1 on a problem that would fail a job,
    and with 0 if it finds only warnings.
    """
    if local and "address" in settings():
        raise click.UsageError("--local asks no server; leave out --address.")
    try:
        request = CheckClusterRequest(
            storage_path=storage_path, backend=backend, env=pairs("--env", env), quick=quick
        )
    except UnicodeError:
        raise InvalidInput("--storage-path, --backend and --env must be valid UTF-8") from None
    checkup, source = (_check_here(request), "as asked") if local else _check_anywhere(request)
    if as_json:
        print_json(to_proto(Checkup, checkup))
    else:
        click.echo(checkup_view(checkup, source))
    return Exit.NOT_SUCCEEDED if checkup.fails_job else Exit.OK


def _check_anywhere(request: CheckClusterRequest) -> tuple[models.Checkup, str]:
    is_named = bool(settings().get("address") or os.environ.get("RANKWATCH_ADDRESS"))
    with Client(**settings(), retry_for=2.0 if is_named else 0.0) as client:
        try:
            checkup = client.check_cluster(
                storage_path=request.storage_path,
                backend=request.backend,
                env=dict(request.env),
                quick=request.quick,
            )
            return checkup, f"through the server at {client.address}"
        except Unavailable:
            if is_named:
                raise
            absence = f"no server answers at {client.address}"
    try:
        return _check_here(request), f"since {absence}"
    except FailedPrecondition as error:
        raise FailedPrecondition(f"{absence}, and this machine can't be checked: {error}") from None


def _check_here(request: CheckClusterRequest) -> models.Checkup:
    require_extra("doctor", "agent")
    from rankwatch_agent.daemon import inspect_once
    from rankwatch_server.doctor.job import job_to_check
    from rankwatch_server.doctor.local import examine_alone, local_request

    try:
        job = job_to_check(request, {})
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    node, inspection = inspect_once(socket.gethostname(), local_request(job, quick=request.quick))
    return from_proto(models.Checkup, examine_alone(job, node, inspection, quick=request.quick))
