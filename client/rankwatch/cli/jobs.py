"""The commands that wait for a job, and stop it."""

import time
from collections import deque
from datetime import datetime, timezone

import click

from rankwatch import models
from rankwatch.cli.action_view import action_line
from rankwatch.cli.common import Exit, connect, print_json, query_options
from rankwatch.cli.completion import remote
from rankwatch.cli.dashboard import show_link, stable_link
from rankwatch.cli.progress import Progress, describe
from rankwatch.cli.text import coloured
from rankwatch.cli.verdict import verdict_view
from rankwatch.client import Client
from rankwatch.convert import to_proto
from rankwatch.errors import DeadlineExceeded
from rankwatch_protos.v1 import job_pb2, run_pb2
from rankwatch_protos.wording.text import clean

timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 1e8),
    metavar="SECONDS",
    help="Give up waiting after this long.",
)


@click.command()
@click.argument("job_id", metavar="ID", shell_complete=remote.ids)
@timeout_option
@query_options
def wait(job_id: str, timeout: float | None, as_json: bool) -> Exit:
    """Wait for a job's verdict; exit 0 only if it succeeded."""
    return wait_and_report(connect(), job_id, timeout, as_json=as_json, replay=False)


@click.command()
@click.argument("job_id", metavar="ID", shell_complete=remote.jobs_under_way)
@click.option("--no-wait", is_flag=True, help="Return as soon as the stop is recorded.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e8),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="Give up waiting after this long.",
)
@query_options
def stop(job_id: str, no_wait: bool, timeout: float, as_json: bool) -> Exit:
    """Stop a job, and wait until its processes are gone."""
    client = connect()
    job = client.stop(job_id)
    had_ended = job.settled
    if not no_wait:
        job = client.wait(job.id, timeout=timeout)
    if as_json:
        print_json(to_proto(job_pb2.Job, job))
    else:
        note = (
            job.state_details
            if job.state is models.JobState.LOST
            else "it had already ended" * had_ended
        )
        click.echo(f"{job.id}  {coloured(job.state.name)}  {clean(note)}".rstrip())
    return Exit.UNAVAILABLE if job.state is models.JobState.LOST else Exit.OK


def wait_and_report(
    client: Client, reference: str, timeout: float | None, *, as_json: bool, replay: bool
) -> Exit:
    """Waits for the job and its relaunches, or for a lone run. `replay` tells what came before."""
    diagnosis, began = client.get_diagnosis(reference), time.monotonic()
    while True:
        subject = diagnosis.job or diagnosis.run
        assert subject is not None
        if not subject.settled:
            left = timeout and max(0.001, timeout - (time.monotonic() - began))
            try:
                _watch(client, subject, left, as_json=as_json, replay=replay)
            except DeadlineExceeded:
                raise DeadlineExceeded(
                    f"{subject.id} has not ended after {timeout:g} s, and goes on"
                ) from None
        diagnosis = client.get_diagnosis(subject.id)
        if not (diagnosis.job and diagnosis.job.relaunched_as):
            break
        if not as_json:
            state, following = diagnosis.job.state.name, diagnosis.job.relaunched_as
            click.echo(f"{subject.id} is {state}, and was relaunched as {following}", err=True)
        diagnosis = client.get_diagnosis(diagnosis.job.relaunched_as)
    ended = diagnosis.job or diagnosis.run
    assert ended is not None
    link = stable_link(client, ended.id)
    if as_json:
        print_json(to_proto(job_pb2.Job if diagnosis.job else run_pb2.Run, ended), link=link)
    else:
        click.echo(verdict_view(diagnosis))
        show_link(link)
    succeeded = ended.state in (models.JobState.SUCCEEDED, models.RunState.SUCCEEDED)
    return Exit.OK if succeeded else Exit.NOT_SUCCEEDED


def _watch(
    client: Client,
    subject: models.Job | models.Run,
    timeout: float | None,
    *,
    as_json: bool,
    replay: bool,
) -> None:
    events = client.watch(subject.id, timeout=timeout)
    began = datetime.now(timezone.utc)
    try:
        if as_json:
            deque(events, maxlen=0)
            return
        with Progress() as progress:
            if not replay:
                progress.say(
                    f"{subject.id} is {subject.state.name}  {subject.state_details}".strip()
                )
            told: set[str] = set()
            for event in events:
                actions = event.job.actions if event.job else ()
                ended = [
                    a for a in actions if a.end_time and not a.relaunched_as and a.id not in told
                ]
                told.update(action.id for action in ended)
                if replay or (event.event_time and event.event_time >= began):
                    for line in (*map(action_line, ended), describe(event)):
                        progress.say(line)
    except KeyboardInterrupt:
        advice = f"\nThe job goes on. To end it: rankwatch stop {clean(subject.id)}"
        click.echo(advice, err=True, nl=False)
        raise
