"""A job with its runs, or a run that has no job: the unit that is loaded, derived and saved."""

import math
import sqlite3
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.job_pb2 import JOB_STATE_LOST
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.records_pb2 import AttemptRecord, JobRecord, RunRecord, WorkerRecord
from rankwatch_protos.v1.run_pb2 import RUN_STATE_LOST, RUN_STATE_RUNNING, Attempt, Report, Worker
from rankwatch_protos.v1.stall_pb2 import Stall
from rankwatch_server.diagnosis.dossier import Dossier
from rankwatch_server.placement.use.episodes import Episodes
from rankwatch_server.placement.use.gauge import Gauge
from rankwatch_server.store.rows import load
from rankwatch_server.tracking.pressure import Pressure


@dataclass
class UseWatch:
    """What changes each second, and is therefore kept out of the records."""

    gauge: Gauge
    awaits_placement: bool
    """Where its workers landed has not been judged yet."""
    episodes: Episodes = field(default_factory=Episodes)
    stored_at: float = -math.inf
    next_look: float = -math.inf


@dataclass
class TrackedAttempt:
    record: AttemptRecord
    workers: dict[int, WorkerRecord] = field(default_factory=dict)
    watch: UseWatch | None = None
    """Set while it has workers and has not ended."""
    glimpse: Stall | None = None
    """The latest look at its stall, or at a wait that is still too short to be one."""
    unsaved_ranks: list[int] = field(default_factory=list)
    """Those whose figures alone have changed."""

    def note_new_figures(self) -> None:
        self.unsaved_ranks = list(self.workers)

    def worker(self, rank: int) -> WorkerRecord:
        if rank not in self.workers:
            attempt = self.record.attempt
            worker = Worker(run_id=attempt.run_id, attempt=attempt.number, world_rank=rank)
            self.workers[rank] = WorkerRecord(worker=worker)
        return self.workers[rank]

    def in_rank_order(self) -> list[WorkerRecord]:
        return [self.workers[rank] for rank in sorted(self.workers)]


@dataclass
class TrackedRun:
    record: RunRecord
    attempts: dict[int, TrackedAttempt] = field(default_factory=dict)
    new_reports: list[Report] = field(default_factory=list)
    last_evidence: float = field(default_factory=time.monotonic)
    has_news: bool = False
    by_pid: dict[int, list[tuple[int, int]]] | None = None
    """Attempts and ranks. Made when first needed, and dropped when a worker is placed."""
    crowd: int = 0
    """How many ranks the server watches, in this run and all others."""

    def attempt(self, number: int) -> TrackedAttempt:
        """Made on first mention: a worker's node may be heard before its controller's."""
        if number not in self.attempts:
            attempt = Attempt(run_id=self.record.run.id, number=number)
            self.attempts[number] = TrackedAttempt(AttemptRecord(attempt=attempt))
        return self.attempts[number]

    def workers_with(self, pid: int) -> list[Worker]:
        """Oldest first."""
        if self.by_pid is None:
            self.by_pid = {}
            for number, attempt in sorted(self.attempts.items()):
                for rank, record in attempt.workers.items():
                    self.by_pid.setdefault(record.worker.pid, []).append((number, rank))
        return [self.attempts[n].workers[rank].worker for n, rank in self.by_pid.get(pid, ())]

    @property
    def latest(self) -> TrackedAttempt | None:
        return self.attempts[max(self.attempts)] if self.attempts else None

    def dossier(self, job: JobRecord | None, nodes: Mapping[str, Node]) -> Dossier:
        attempts = [(a.record, a.in_rank_order()) for _, a in sorted(self.attempts.items())]
        return Dossier(job, self.record, attempts, nodes)

    @property
    def is_well(self) -> bool:
        """Then neither a report nor a figure can change its state or its verdict."""
        run = self.record.run
        return run.state == RUN_STATE_RUNNING and not (run.state_details or self.record.non_finite)

    @property
    def is_open(self) -> bool:
        """It may change with no event about it, so it is loaded at each start."""
        run = self.record.run
        may_be_found = run.state == RUN_STATE_LOST and not self.record.HasField("ending")
        return not run.settled or (may_be_found and not run.job_id)


@dataclass(eq=False)
class Family:
    job: JobRecord | None
    runs: dict[str, TrackedRun] = field(default_factory=dict)
    failures: dict[str, Failure] = field(default_factory=dict)
    pressure: Pressure = field(default_factory=Pressure)
    last_evidence: float = field(default_factory=time.monotonic)

    @property
    def job_is_open(self) -> bool:
        if self.job is None:
            return False
        job = self.job.job
        return not job.settled or (job.state == JOB_STATE_LOST and not self.job.forgotten_by_ray)

    @property
    def is_open(self) -> bool:
        return self.job_is_open or any(run.is_open for run in self.runs.values())


def load_job(db: sqlite3.Connection, job_id: str) -> Family | None:
    jobs = load(db, JobRecord, "SELECT body FROM jobs WHERE id = ?", job_id)
    return _load(db, Family(jobs[0]), "job_id", "job_id", job_id) if jobs else None


def load_lone_run(db: sqlite3.Connection, run_id: str) -> Family | None:
    family = _load(db, Family(None), "id", "run_id", run_id)
    return family if family.runs else None


def _load(
    db: sqlite3.Connection, family: Family, runs_by: str, failures_by: str, key: str
) -> Family:
    query = f"SELECT body FROM runs WHERE {runs_by} = ? ORDER BY position"
    for record in load(db, RunRecord, query, key):
        run_id = record.run.id
        run = family.runs[run_id] = TrackedRun(record)
        for attempt in load(
            db, AttemptRecord, "SELECT body FROM attempts WHERE run_id = ?", run_id
        ):
            run.attempts[attempt.attempt.number] = TrackedAttempt(attempt)
        for worker in load(db, WorkerRecord, "SELECT body FROM workers WHERE run_id = ?", run_id):
            run.attempt(worker.worker.attempt).workers[worker.worker.world_rank] = worker
    failures = load(db, Failure, f"SELECT body FROM failures WHERE {failures_by} = ?", key)
    family.failures = {failure.id: failure for failure in failures}
    return family
