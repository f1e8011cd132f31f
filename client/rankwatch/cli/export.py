"""The command that saves a run's evidence."""

import json
import shutil
import tempfile

import click

from rankwatch.cli.common import connect, connection_options
from rankwatch.cli.completion import local, remote


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    shell_complete=local.files,
    help="A file, a folder, or - for standard output. [default: ID.rankwatch.jsonl]",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--json", "as_json", is_flag=True, help="Print the file's path and size as JSON.")
@connection_options
def export(run_id: str, output: str | None, force: bool, as_json: bool) -> None:
    """Save a run's evidence, without secrets, for `explain`."""
    if output == "-":
        if as_json:
            raise click.UsageError("--json and -o - both want standard output; drop one.")
        # Through a file, so that a stream which breaks prints nothing twice.
        with (
            tempfile.TemporaryDirectory() as folder,
            connect().export(run_id, folder).open("rb") as file,
            click.open_file("-", "wb") as stdout,
        ):
            shutil.copyfileobj(file, stdout)
            stdout.flush()
        return
    path = connect().export(run_id, output, overwrite=force)
    if as_json:
        click.echo(json.dumps({"path": str(path), "sizeBytes": path.stat().st_size}, indent=2))
    else:
        click.echo(path)
        click.echo("`rankwatch explain` reads it. Look it over before you share it.", err=True)
