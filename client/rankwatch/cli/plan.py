"""The command that asks whether workers would fit."""

from typing import Any

import click

from rankwatch import models
from rankwatch.cli.common import Exit, connect, print_json, query_options
from rankwatch.cli.completion import local
from rankwatch.cli.verdict import field_lines
from rankwatch.cli.worker_options import with_worker_pairs, worker_options
from rankwatch.convert import to_proto
from rankwatch.errors import InvalidInput
from rankwatch.options import WORKER_KEYS
from rankwatch_protos.v1 import plan_pb2
from rankwatch_protos.wording.placements import amounts_line
from rankwatch_protos.wording.text import clean

HEADLINES = {
    models.Fit.NOW: ("FITS", "green"),
    models.Fit.WHEN_FREED: ("FITS ONCE SOMETHING FINISHES", "yellow"),
    models.Fit.IF_GROWN: ("MAY FIT IF THE CLUSTER GROWS", "yellow"),
    models.Fit.NEVER: ("NEVER FITS", "red"),
}


@click.command()
@click.option(
    "--file",
    "-f",
    metavar="JOB.yaml",
    shell_complete=local.files,
    help="Take the request from a job file.",
)
@worker_options()
@query_options
def plan(file: str | None, as_json: bool, **flags: Any) -> Exit:
    """Say whether workers would fit now and, if not, why."""
    options = {key: value for key, value in with_worker_pairs(flags).items() if value}
    answer = connect().plan(**(_from_file(file, options) if file else options))
    if as_json:
        print_json(to_proto(plan_pb2.Plan, answer))
    else:
        click.echo(plan_view(answer))
    return Exit.OK


def _from_file(file: str, overrides: dict[str, Any]) -> dict[str, Any]:
    from rankwatch.entrypoint import split_entrypoint
    from rankwatch.jobfile import read_job_file

    entrypoint, options = read_job_file(file, overrides)
    if split_entrypoint(entrypoint)[1] is None:
        raise InvalidInput(f"{file} launches a script, which asks for its workers itself")
    return {key: value for key, value in options.items() if key in WORKER_KEYS}


def plan_view(answer: models.Plan) -> str:
    word, colour = HEADLINES.get(answer.fit, (answer.fit.name, None))
    held = (f"{holder.name}: {amounts_line(holder.resources)}" for holder in answer.holders)
    headline = f"{click.style(word, fg=colour)}  {click.style(clean(answer.reason), bold=True)}"
    fields = {"held by": held, "warning": answer.warnings, "try": answer.advice}
    return "\n".join([headline, *(line for item in fields.items() for line in field_lines(*item))])
