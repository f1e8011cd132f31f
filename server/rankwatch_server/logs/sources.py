"""Which files hold the log that was asked for."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rankwatch_protos.v1.process_pb2 import ControlProcess
from rankwatch_protos.v1.records_pb2 import JobRecord, SecretFingerprint, WorkerRecord
from rankwatch_protos.v1.run_pb2 import Run, Worker
from rankwatch_protos.v1.run_service_pb2 import StreamLogRequest
from rankwatch_server.errors import FailedPrecondition, InvalidArgument, NotFound
from rankwatch_server.logs.ledger import DRIVER, Key
from rankwatch_server.logs.tails import is_kept
from rankwatch_server.queries.history import attempt_number
from rankwatch_server.queries.references import Target, resolve, submission_id
from rankwatch_server.store.rows import load

# Stands for the driver's file, whose path is not known without an agent.
RAY_PATH = "ray:job-driver"


@dataclass(frozen=True)
class Source:
    who: str
    node_id: str
    paths: tuple[str, ...]
    """Empty while no agent has reported the process."""
    ended: bool
    """Nothing more will be written."""
    pinned: StreamLogRequest
    """Asks for this very process again, whatever attempts or runs come after it."""
    key: Key
    fingerprints: Sequence[SecretFingerprint] = ()
    superseded: bool = False
    """A later attempt has begun."""
    too_old: bool = False
    """So many have that its tail is no longer kept."""

    @property
    def driver_of(self) -> str:
        """For a driver, its job's id."""
        return "" if self.key.run_id else self.key.job_id


def find_source(db: sqlite3.Connection, request: StreamLogRequest) -> Source:
    _check(request)
    source = _find(db, resolve(db, request.run_id), request)
    jobs = load(db, JobRecord, "SELECT body FROM jobs WHERE id = ?", source.key.job_id)
    return replace(source, fingerprints=jobs[0].secret_fingerprints) if jobs else source


def _find(db: sqlite3.Connection, target: Target, request: StreamLogRequest) -> Source:
    pinned = StreamLogRequest()
    pinned.CopyFrom(request)
    if not (request.controller or request.HasField("rank")):
        if target.job is None:
            return _lone_driver(target.require_run(), pinned)
        job = target.require_job()
        pinned.run_id = job.id
        return _source("the driver", job.driver, job.settled, pinned, Key("", job.id))
    who = "the controller" if request.controller else f"rank {request.rank}"
    if target.run is None and not target.require_job().settled:
        pinned.run_id = target.require_job().id
        return Source(who, "", (), False, pinned, Key("", ""))
    run = target.require_run()
    pinned.run_id = run.id
    if request.controller:
        return _source(who, run.controller, run.settled, pinned, Key(run.id, run.job_id))
    worker = _worker(db, target, request)
    if worker.HasField("logs"):
        pinned.attempt = worker.attempt
    key = Key(run.id, run.job_id, worker.attempt, request.rank)
    return replace(
        _source(who, worker, run.settled, pinned, key),
        superseded=0 < worker.attempt < run.attempt_count,
        too_old=not is_kept(worker.attempt, run.attempt_count),
    )


def _lone_driver(run: Run, pinned: StreamLogRequest) -> Source:
    """Ray has a driver's log only if it was started through Ray's Jobs API."""
    driver = run.driver
    if submission_id(run):
        pinned.run_id = run.id
        return _source("the driver", driver, run.settled, pinned, Key(run.id, "", DRIVER))
    files = " and ".join(_paths(driver))
    where = f"{files} on {driver.hostname}" if files else "wherever its script was started"
    raise FailedPrecondition(
        f"run {run.id} has no job, and no log of Ray's is known for its driver: "
        f"its output goes to {where}. Ask for a rank's log or the controller's"
    )


def _paths(process: ControlProcess | Worker) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, [process.logs.stdout_path, process.logs.stderr_path])))


def _check(request: StreamLogRequest) -> None:
    if request.controller and request.HasField("rank"):
        raise InvalidArgument("ask for a rank's log or the controller's, not both")
    if request.HasField("attempt") and not request.HasField("rank"):
        raise InvalidArgument("attempt: only a rank's log belongs to one attempt; give a rank too")
    if request.tail_lines < 0:
        raise InvalidArgument(f"tail_lines: must be 0 or more, not {request.tail_lines}")


def _worker(db: sqlite3.Connection, target: Target, request: StreamLogRequest) -> Worker:
    run = target.require_run()
    attempt = attempt_number(target, request.attempt if request.HasField("attempt") else None)
    size = max(run.scaling.workers, run.scaling.max_workers)
    if request.rank < 0 or (size and request.rank >= size):
        has = "only rank 0" if size == 1 else f"ranks 0 to {size - 1}"
        raise NotFound(f"rank: run {run.name} has {has}, not {request.rank}")
    query = "SELECT body FROM workers WHERE run_id = ? AND attempt = ? AND rank = ?"
    found = load(db, WorkerRecord, query, run.id, attempt, request.rank)
    return found[0].worker if found else Worker()


def _source(
    who: str,
    process: ControlProcess | Worker,
    settled: bool,
    pinned: StreamLogRequest,
    key: Key,
) -> Source:
    ended = settled or process.HasField("exit")
    return Source(who, process.node_id, _paths(process), ended, pinned, key)
