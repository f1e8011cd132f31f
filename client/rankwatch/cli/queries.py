"""The commands that ask."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

import click
from google.protobuf.message import Message

from rankwatch import models
from rankwatch.cli import tables
from rankwatch.cli.allocation_view import allocations_view
from rankwatch.cli.common import connect, enum_option, history_options, print_json, query_options
from rankwatch.cli.completion import remote
from rankwatch.cli.dashboard import show_link, stable_link
from rankwatch.cli.log_view import LogView
from rankwatch.cli.node_view import nodes_view
from rankwatch.cli.pace_view import pace_view
from rankwatch.cli.verdict import attempt_view, verdict_view
from rankwatch.convert import to_message, to_proto
from rankwatch.errors import FailedPrecondition, InvalidInput, NotFound
from rankwatch_protos.v1 import job_pb2, node_service_pb2
from rankwatch_protos.v1 import run_service_pb2 as run_pb
from rankwatch_protos.wording.text import clean

T = TypeVar("T")

SHOWN_BY_DEFAULT = 50

search_option = click.option(
    "--search", default="", metavar="TEXT", help="Only those whose id or name holds this."
)
session_option = click.option(
    "--session",
    default="",
    metavar="ID",
    shell_complete=remote.sessions,
    help="Only those of this Ray session.",
)
node_option = click.option(
    "--node",
    default="",
    metavar="NODE",
    shell_complete=remote.nodes,
    help="Only those on this node.",
)
attempt_option = click.option(
    "--attempt", type=int, metavar="N", help="The attempt. [default: the latest]"
)


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@click.option("--full", is_flag=True, help="Show the whole traceback.")
@attempt_option
@query_options
def why(run_id: str, full: bool, attempt: int | None, as_json: bool) -> None:
    """Say which rank failed and why."""
    client = connect()
    diagnosis = client.get_diagnosis(run_id)
    if attempt is not None:
        its = tuple(f for f in client.list_failures(run_id) if f.attempt == attempt)
        if not its:
            raise NotFound(f"attempt: {run_id} has no failure in attempt {attempt}")
        diagnosis = dataclasses.replace(diagnosis, failures=its)
    subject = diagnosis.run or diagnosis.job
    link = stable_link(client, subject.id if subject else run_id, attempt or None)
    if as_json:
        print_json(to_proto(run_pb.Diagnosis, diagnosis), link=link)
        return
    if attempt is not None and diagnosis.run:
        click.echo(attempt_view(diagnosis.failures[0], diagnosis.run, whole_traceback=full))
    else:
        click.echo(verdict_view(diagnosis, whole_traceback=full))
    show_link(link)


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@attempt_option
@enum_option("--state", models.WorkerState, "Only workers in this state")
@node_option
@query_options
def ranks(
    run_id: str, attempt: int | None, states: list[models.WorkerState], node: str, as_json: bool
) -> None:
    """List a run's workers: where each is, what it uses and how fast it goes."""
    client = connect()
    workers = client.list_workers(run_id, attempt=attempt, states=states, node_id=node)
    if as_json:
        print_json(to_message(run_pb.ListWorkersResponse, workers=workers))
    elif workers:
        its_run = client.get_run(workers[0].run_id)
        pace = "" if its_run.outside else f"\n\n{pace_view(its_run, workers)}"
        click.echo(tables.ranks_view(its_run, workers) + pace)
    elif run := (diagnosis := client.get_diagnosis(run_id)).run:
        click.echo(tables.ranks_view(run, workers))
    else:
        click.echo(f"no workers: no run of this job has been seen\n{verdict_view(diagnosis)}")


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@click.option("--rank", "-r", type=int, metavar="N", help="This rank's output, then its errors.")
@click.option("--controller", is_flag=True, help="The Ray Train controller's log.")
@attempt_option
@click.option("--follow", "-f", is_flag=True, help="Go on until the process ends.")
@click.option(
    "--tail", "tail_lines", type=int, metavar="N", help="Only the last N lines of each file."
)
@query_options
def logs(run_id: str, as_json: bool, **which: Any) -> None:
    """Print the driver's log, a rank's or the controller's."""
    view = LogView()
    for chunk in connect().logs(run_id, **which):
        if as_json:
            print_json(to_proto(run_pb.LogChunk, chunk), one_line=True)
        else:
            if note := view.note(chunk):
                click.echo(note, err=True)
            sys.stdout.write(view.show(chunk))
            sys.stdout.flush()


@click.command()
@click.argument("run_id", metavar="ID", shell_complete=remote.ids)
@click.option("--checkpoints", is_flag=True, help="Only reports that came with a checkpoint.")
@query_options
def metrics(run_id: str, checkpoints: bool, as_json: bool) -> None:
    """List a run's reported metrics and checkpoints."""
    client = connect()
    reports = client.list_reports(run_id, checkpoints_only=checkpoints)
    if as_json:
        print_json(to_message(run_pb.ListReportsResponse, reports=reports))
    elif not reports and (run := client.get_diagnosis(run_id).run) and run.outside:
        click.echo(f"unknown: the run is {tables.outside_note(run.outside)}")
    else:
        click.echo(
            tables.reports_table(reports)
            if reports
            else "no reports; they come from ray.train.report"
        )
        if omitted := max((report.omitted_count for report in reports), default=0):
            note = "they are no number or text, or come after the first 200"
            click.echo(f"up to {omitted} values of a report are left out: {note}", err=True)


@click.command()
@click.argument("node", required=False, shell_complete=remote.nodes)
@click.option("--processes", "-p", is_flag=True, help="List Ray's processes too, as for one NODE.")
@enum_option("--state", models.NodeState, "Only nodes in this state")
@query_options
def nodes(node: str | None, processes: bool, states: list[models.NodeState], as_json: bool) -> None:
    """Show each node's memory, /dev/shm and GPUs, and who reserves what."""
    client = connect()
    found = [client.get_node(node)] if node else client.list_nodes(states=states)
    if as_json:
        print_json(to_message(node_service_pb2.ListNodesResponse, nodes=found))
        return
    if found:
        click.echo(nodes_view(found, processes=processes or bool(node)))
    else:
        click.echo("no nodes match" if states else "no nodes; run `rankwatch agent` on each")
    try:
        allocations = client.list_allocations(node_id=found[0].id if node else "")
    except FailedPrecondition as error:
        click.echo(f"\nreservations are unknown: {clean(str(error))}")
        return
    shown = {each.id for each in found}
    if view := allocations_view([a for a in allocations if a.node_id in shown or not states]):
        click.echo(f"\n{view}")


@click.command()
@enum_option("--state", models.JobState, "Only jobs in this state")
@search_option
@session_option
@history_options
def jobs(
    states: list[models.JobState],
    search: str,
    session: str,
    since: datetime | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List jobs, newest first."""

    def fetch(most: int | None) -> list[models.Job]:
        return connect().list_jobs(
            states=states, search=search, session_id=session, since=since, limit=most
        )

    _history("jobs", fetch, limit, job_pb2.ListJobsResponse if as_json else None, tables.jobs_table)


@click.command()
@click.option(
    "--job", default="", metavar="ID", shell_complete=remote.jobs, help="Only runs of this job."
)
@enum_option("--state", models.RunState, "Only runs in this state")
@search_option
@session_option
@history_options
def runs(
    job: str,
    states: list[models.RunState],
    search: str,
    session: str,
    since: datetime | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List runs, newest first."""

    def fetch(most: int | None) -> list[models.Run]:
        return connect().list_runs(
            job_id=job, states=states, search=search, session_id=session, since=since, limit=most
        )

    _history("runs", fetch, limit, run_pb.ListRunsResponse if as_json else None, tables.runs_table)


@click.command()
@click.argument("run_id", metavar="[ID]", required=False, shell_complete=remote.ids)
@click.option(
    "--job",
    default="",
    metavar="ID",
    shell_complete=remote.jobs,
    help="Only those of this job, in any of its runs.",
)
@enum_option("--cause", models.Cause, "Only those with this cause")
@node_option
@history_options
def failures(
    run_id: str | None,
    job: str,
    causes: list[models.Cause],
    node: str,
    since: datetime | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List failures, newest first: all, or those of one run."""
    if run_id == "":  # As from a shell variable that is not set.
        raise InvalidInput("ID is empty; name a job or a run, or leave it out to list all failures")

    def fetch(most: int | None) -> list[models.Failure]:
        return connect().list_failures(
            run_id or "", job_id=job, causes=causes, node_id=node, since=since, limit=most
        )

    _history(
        "failures",
        fetch,
        limit,
        run_pb.ListFailuresResponse if as_json else None,
        tables.failures_table,
    )


def _history(
    name: str,
    fetch: Callable[[int | None], list[T]],
    limit: int | None,
    json_reply: type[Message] | None,
    view: Callable[[Sequence[T]], str],
) -> None:
    if json_reply is not None:
        print_json(to_message(json_reply, **{name: fetch(limit or None)}))
        return
    limit = SHOWN_BY_DEFAULT if limit is None else limit
    found = fetch(limit + 1 if limit else None)
    click.echo(view(found[: limit or None]) if found else f"no {name}")
    if limit and len(found) > limit:
        click.echo(f"showing the newest {limit}; --limit 0 shows all", err=True)
