"""The commands that look inside live workers."""

import contextlib
import gzip
import io
import json
import shutil
import sys
from pathlib import Path

import click

from rankwatch import models
from rankwatch.cli.common import Exit, connect, connection_options, print_json, query_options
from rankwatch.cli.completion import local, remote
from rankwatch.cli.queries import attempt_option
from rankwatch.cli.stacks_view import profile_view, stacks_view
from rankwatch.convert import to_proto
from rankwatch.new_file import NewFile
from rankwatch_protos.names import is_made_up
from rankwatch_protos.v1 import stacks_pb2


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@attempt_option
@click.option("--kept", is_flag=True, help="Those kept from the beginning of the latest stall.")
@click.option("--full", is_flag=True, help="Every frame with its path, libraries included.")
@query_options
def stacks(run_id: str, attempt: int | None, kept: bool, full: bool, as_json: bool) -> None:
    """Show where every rank stands, the odd one first.

    For a run that has ended, it shows the stacks kept from its latest stall.
    """
    answer = connect().get_stacks(run_id, attempt=attempt, kept=kept)
    if as_json:
        print_json(to_proto(stacks_pb2.Stacks, answer))
    else:
        click.echo(stacks_view(answer, full=full))
    if not answer.groups:
        sys.exit(Exit.UNAVAILABLE)


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@click.option("--rank", "-r", type=int, default=0, metavar="N", help="The rank. [default: 0]")
@click.option(
    "--seconds", type=float, default=10, metavar="S", help="How long, up to 300. [default: 10]"
)
@click.option("--torch", is_flag=True, help="A torch.profiler trace, not a CPU flame graph.")
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    shell_complete=local.files,
    help="A file or a folder. [default: NAME-rankN.svg, or NAME-rankN.pt.trace.json]",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.option("--json", "as_json", is_flag=True, help="Print the file's path and facts as JSON.")
@connection_options
def profile(
    run_id: str,
    rank: int,
    seconds: float,
    torch: bool,
    output: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Save a flame graph or a torch.profiler trace of one live rank."""
    if output == "-":
        raise click.UsageError("a profile can't go to standard output; name a file with -o.")
    # The file comes first, so that no worker is profiled for nothing.
    with contextlib.closing(NewFile(output, force, "--force")) as new:
        if sys.stderr.isatty():
            click.echo(f"profiling rank {rank} for {seconds:g} s", err=True)
        taken = connect().take_profile(run_id, rank=rank, seconds=seconds, torch=torch)
        path = _save(taken, new, run_id)
    if as_json:
        click.echo(json.dumps(_facts(taken, path), indent=2))
    else:
        click.echo(path)
        click.echo(profile_view(taken), err=True)


def _save(taken: models.Profile, new: NewFile, asked: str) -> Path:
    is_trace = taken.format is models.ProfileFormat.TORCH_TRACE
    suffix = ".pt.trace.json" if is_trace else ".svg"
    name = asked if is_made_up(taken.run_name) else taken.run_name
    new.name(f"{name[:100]}-rank{taken.rank}", suffix, numbered=True)
    with new.writing():
        if is_trace and new.path.suffix != ".gz":
            shutil.copyfileobj(gzip.GzipFile(fileobj=io.BytesIO(taken.data)), new.file)
        else:
            new.file.write(taken.data)
    return new.finish()


def _facts(taken: models.Profile, path: Path) -> dict[str, object]:
    return {
        "path": str(path),
        "sizeBytes": path.stat().st_size,
        "format": f"PROFILE_FORMAT_{taken.format.name}",
        "runId": taken.run_id,
        "runName": taken.run_name,
        "rank": taken.rank,
        "seconds": taken.seconds,
        "stepCount": taken.step_count,
        "cuda": taken.cuda,
        "notes": taken.notes,
    }
