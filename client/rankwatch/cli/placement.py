"""The `placement` command."""

import click

from rankwatch.cli.common import connect, print_json, query_options
from rankwatch.cli.completion import remote
from rankwatch.cli.placement_view import placement_view
from rankwatch.cli.queries import attempt_option
from rankwatch.convert import to_proto
from rankwatch_protos.v1 import placement_pb2


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@attempt_option
@click.option(
    "--all", "everything", is_flag=True, help="List every rank and node, however many there are."
)
@query_options
def placement(run_id: str, attempt: int | None, everything: bool, as_json: bool) -> None:
    """Show what a run requested, was granted and uses.

    Each worker is counted with its children, such as DataLoader workers. Once the run has ended,
    a better-fitting request is suggested.
    """
    answer = connect().get_placement(run_id, attempt=attempt)
    if as_json:
        print_json(to_proto(placement_pb2.Placement, answer))
    else:
        click.echo(placement_view(answer, everything=everything))
