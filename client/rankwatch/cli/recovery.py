"""The `quarantine` and `actions` commands."""

from datetime import datetime

import click

from rankwatch.cli.action_view import actions_table, name_of, quarantines_table
from rankwatch.cli.common import connect, history_options, print_json, query_options
from rankwatch.cli.completion import remote
from rankwatch.cli.queries import SHOWN_BY_DEFAULT
from rankwatch.convert import to_message, to_proto
from rankwatch.errors import InvalidInput
from rankwatch_protos.v1.node_service_pb2 import ListQuarantinesResponse
from rankwatch_protos.v1.recovery_pb2 import LiftedQuarantines, Quarantine
from rankwatch_protos.v1.run_service_pb2 import ListActionsResponse
from rankwatch_protos.wording.text import clean


@click.group(invoke_without_command=True)
@query_options
def quarantine(as_json: bool) -> None:
    """Keep new attempts off a node: add, remove or list.

    A NODE is a host name, a node's id or a Ray node's id, or the beginning of an id.
    """
    context = click.get_current_context()
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)
    elif as_json:
        raise click.UsageError(f"--json goes after {context.invoked_subcommand}.")


@quarantine.command()
@click.argument("node", shell_complete=remote.nodes)
@click.option("--reason", default="", metavar="TEXT", help="Why, for whoever sees it later.")
@click.option("--force", is_flag=True, help="Do it even if that passes the server's limit.")
@query_options
def add(node: str, reason: str, force: bool, as_json: bool) -> None:
    """Keep new attempts off a node. What runs there goes on."""
    added = connect().add_quarantine(node, reason=reason, force=force)
    if as_json:
        print_json(to_proto(Quarantine, added))
    else:
        click.echo(clean(f"{name_of(added)} is quarantined: {added.reason}"))


@quarantine.command()
@click.argument("node", shell_complete=remote.quarantined_nodes)
@query_options
def remove(node: str, as_json: bool) -> None:
    """Let new attempts use a node again."""
    lifted = connect().remove_quarantine(node)
    if as_json:
        print_json(to_message(LiftedQuarantines, quarantines=lifted))
    else:
        lines = [f"{name_of(each)} is no longer quarantined" for each in lifted]
        click.echo(clean("\n".join(lines) or f"{node} was not quarantined"))


@quarantine.command("list")
@query_options
def list_(as_json: bool) -> None:
    """List the quarantined nodes."""
    found = connect().list_quarantines()
    if as_json:
        print_json(to_message(ListQuarantinesResponse, quarantines=found))
    else:
        click.echo(quarantines_table(found) if found else "no node is quarantined")


@click.command()
@click.argument("run_id", metavar="[ID]", required=False, shell_complete=remote.ids)
@history_options
def actions(run_id: str | None, since: datetime | None, limit: int | None, as_json: bool) -> None:
    """List restarts, relaunches and quarantines, with their reasons."""
    if run_id == "":  # As from a shell variable that is not set.
        raise InvalidInput("ID is empty; leave it out for all")
    limit = (0 if as_json else SHOWN_BY_DEFAULT) if limit is None else limit
    most = limit + (not as_json) if limit else None
    found = connect().list_actions(run_id or "", since=since, limit=most)
    if as_json:
        print_json(to_message(ListActionsResponse, actions=found))
        return
    click.echo(actions_table(found[: limit or None]) if found else "no actions")
    if limit and len(found) > limit:
        click.echo(f"showing the newest {limit}; --limit 0 shows all", err=True)
