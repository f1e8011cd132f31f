"""The command that reads a saved log. It loads the rules only when it is called."""

import click

from rankwatch import models
from rankwatch.cli.common import json_option, print_json
from rankwatch.cli.completion import local
from rankwatch.cli.verdict import verdict_view
from rankwatch.convert import from_proto
from rankwatch.errors import InvalidInput


@click.command()
@click.argument("path", metavar="FILE", shell_complete=local.files)
@click.option("--full", is_flag=True, help="Show the whole traceback.")
@json_option
def explain(path: str, full: bool, as_json: bool) -> None:
    """Say what failed in a saved log or an export. Needs no server.

    FILE may be gzipped or in UTF-16, and - is standard input.
    """
    from rankwatch_server.explain import UnreadableLog, explain_stream

    try:
        with click.open_file(path, "rb") as file:
            diagnosis = explain_stream(file)
    except OSError as error:
        raise InvalidInput(f"can't read {path}: {error.strerror or error}") from None
    except UnreadableLog as error:
        raise InvalidInput(f"can't read {path}: {error}") from None
    if as_json:
        print_json(diagnosis)
    else:
        click.echo(verdict_view(from_proto(models.Diagnosis, diagnosis), whole_traceback=full))
