"""The `token` command."""

import click

from rankwatch import models
from rankwatch.cli.common import connect, home, home_option, print_json, query_options
from rankwatch.cli.completion import remote
from rankwatch.cli.text import Cell, clock, table
from rankwatch.convert import to_message, to_proto
from rankwatch.errors import FailedPrecondition
from rankwatch.settings import stored_token
from rankwatch_protos.v1 import token_pb2
from rankwatch_protos.wording.text import clean

ROLES = [role.name.lower() for role in models.Role if role.value]


@click.group(invoke_without_command=True)
@home_option
def token() -> None:
    """Print this machine's admin token, or create, list, revoke."""
    if click.get_current_context().invoked_subcommand is not None:
        return
    if (found := stored_token(home())) is None:
        raise FailedPrecondition(
            f"there is no token in {home()}. The server makes one at its first start: "
            "run `rankwatch up` or `rankwatch server`, or set RANKWATCH_HOME to its home."
        )
    click.echo(found)


@token.command()
@click.argument("name")
@click.option(
    "--role", required=True, type=click.Choice(ROLES, case_sensitive=False), help="What it may do."
)
@click.option(
    "--node",
    default="",
    metavar="NAME",
    shell_complete=remote.nodes,
    help="For an agent: the one node that it may report on.",
)
@query_options
def create(name: str, role: str, node: str, as_json: bool) -> None:
    """Make a token and print it. It can't be shown again."""
    made = connect().create_token(name, models.Role[role.upper()], node=node)
    if as_json:
        print_json(to_proto(token_pb2.NewToken, made))
    else:
        click.echo(made.secret)


@token.command("list")
@query_options
def list_(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    found = connect().list_tokens()
    if as_json:
        print_json(to_message(token_pb2.ListTokensResponse, tokens=found))
    else:
        click.echo(table(["NAME", "ROLE", "NODE", "CREATED", "REVOKED"], list(map(_row, found))))


@token.command()
@click.argument("name", shell_complete=remote.tokens)
@query_options
def revoke(name: str, as_json: bool) -> None:
    """Refuse a token from now on. Its jobs go on."""
    revoked = connect().revoke_token(name)
    if as_json:
        print_json(to_proto(token_pb2.Token, revoked))
    else:
        click.echo(clean(f"the token {revoked.name} is revoked"))


def _row(each: models.Token) -> list[Cell]:
    return [
        each.name,
        each.role.name.lower(),
        each.node,
        f"{clock(each.create_time)} by {each.created_by}" if each.create_time else "",
        f"{clock(each.revoke_time)} by {each.revoked_by}" if each.revoke_time else "",
    ]
