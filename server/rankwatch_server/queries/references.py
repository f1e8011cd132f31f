"""Finds the job, run or node that a user means."""

import difflib
import re
import shlex
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass

from rankwatch_protos.v1.job_pb2 import Job
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.records_pb2 import JobRecord, RunRecord
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_server.errors import FailedPrecondition, InvalidArgument, NotFound
from rankwatch_server.store.rows import load

SHOWN = 5
DRIVER_LOG = re.compile(r"/session_[^/]+/logs/job-driver-([^/]+)\.log$")
LAST_CHARACTER = "\U0010ffff"


@dataclass(frozen=True)
class Target:
    """A run with its job, if it has one, or a job with its latest run, if it has one."""

    job: Job | None
    run: Run | None
    names_job: bool

    def require_run(self) -> Run:
        if self.run is None:
            assert self.job is not None
            tense = (
                "ended without starting a run" if self.job.settled else "has not started a run yet"
            )
            raise NotFound(f"job {self.job.id} {tense}; see `rankwatch why {self.job.id}`")
        return self.run

    def require_job(self) -> Job:
        if self.job is None:
            run = self.require_run()
            raise FailedPrecondition(
                f"run {run.id} has no job: this server did not launch it{_how_to_stop(run)}"
            )
        return self.job


@dataclass(frozen=True)
class _Match:
    table: str
    id: str
    job_id: str
    is_open: bool
    time: int


def submission_id(run: Run) -> str:
    """What Ray's Jobs API calls the job of a run that was submitted to Ray directly."""
    match = DRIVER_LOG.search(run.driver.logs.stdout_path)
    return match[1] if match else ""


def _how_to_stop(run: Run) -> str:
    if run.settled:
        return ""
    if submission := submission_id(run):
        return f". To stop it, run `ray job stop {shlex.quote(submission)}`"
    where = f", pid {run.driver.pid} on {run.driver.hostname}" if run.driver.pid else ""
    return f". To stop it, interrupt its script{where}"


def resolve(db: sqlite3.Connection, reference: str) -> Target:
    """Tries a whole id, then a name, then the beginning of an id."""
    if not reference:
        raise InvalidArgument("name a job or a run: its id, the beginning of that, or its name")
    matches = _matching(db, "id = ?", reference) or _named(db, reference)
    matches = matches or _matching(db, "id >= ? AND id < ?", reference, reference + LAST_CHARACTER)
    if not matches:
        raise NotFound(f"no job or run matches {reference!r}. {_suggestion(db, reference)}")
    if len(matches) > 1:
        listed = ", ".join(match.id for match in matches[:SHOWN]) + (
            ", ..." * (len(matches) > SHOWN)
        )
        raise InvalidArgument(
            f"{reference!r} is ambiguous: it matches {listed}. Give more of the id."
        )
    match = matches[0]
    jobs = load(db, JobRecord, "SELECT body FROM jobs WHERE id = ?", match.job_id)
    job = jobs[0].job if jobs else None
    run_ids = job.run_ids[-1:] if job and match.table == "jobs" else [match.id]
    runs = [
        r for i in run_ids for r in load(db, RunRecord, "SELECT body FROM runs WHERE id = ?", i)
    ]
    return Target(job, runs[0].run if runs else None, match.table == "jobs")


def resolve_node(nodes: Mapping[str, Node], reference: str) -> Node:
    if reference in nodes:
        return nodes[reference]
    named = [node for node in nodes.values() if node.hostname == reference]
    matches = [node for node in named if node.state == NODE_STATE_ONLINE] or named
    matches = matches or [
        node for node in nodes.values() if reference and node.id.startswith(reference)
    ]
    if not matches:
        raise NotFound(f"no node matches {reference!r}. `rankwatch nodes` lists them.")
    if len(matches) > 1:
        listed = ", ".join(node.id for node in matches[:SHOWN])
        raise InvalidArgument(f"{reference!r} is ambiguous: it matches {listed}. Give the id.")
    return matches[0]


def _named(db: sqlite3.Connection, name: str) -> list[_Match]:
    """A name is used again to resume, so it means the latest, unless several are under way."""
    matches = _matching(db, "name = ?", name)
    job_ids = {match.id for match in matches if match.table == "jobs"}
    matches = [m for m in matches if m.table == "jobs" or m.job_id not in job_ids]
    under_way = [match for match in matches if match.is_open]
    return under_way if len(under_way) > 1 else matches[:1]


def _matching(db: sqlite3.Connection, condition: str, *values: str) -> list[_Match]:
    """Newest first."""
    matches = [
        _Match(table, *row)
        for table, job_column in (("jobs", "id"), ("runs", "job_id"))
        for row in db.execute(
            f"SELECT id, {job_column}, open, time FROM {table} WHERE {condition} "
            "ORDER BY position DESC LIMIT 100",
            values,
        )
    ]
    return sorted(matches, key=lambda match: -match.time)


def _suggestion(db: sqlite3.Connection, reference: str) -> str:
    recent = [
        word
        for table in ("jobs", "runs")
        for row in db.execute(f"SELECT id, name FROM {table} ORDER BY position DESC LIMIT 100")
        for word in row
    ]
    close = difflib.get_close_matches(reference[:100], recent, n=1, cutoff=0.8)
    return (
        f"Did you mean {close[0]!r}?"
        if close
        else "`rankwatch jobs` and `rankwatch runs` list them."
    )
