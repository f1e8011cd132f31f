"""Finds what changed in a family since it was last saved, as rows and as events for watchers."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.message import Message

from rankwatch_protos.clock import now
from rankwatch_protos.v1.failure_pb2 import Failure, Finding
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.run_service_pb2 import Event
from rankwatch_server.store import rows
from rankwatch_server.tracking.family import Family, TrackedRun
from rankwatch_server.tracking.looks import SLICE_RANKS


class ChangeFinder:
    """For one family. Comparing contents means that no step can forget to mark a change."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._seen: dict[tuple[object, ...], dict[int, int]] = defaultdict(dict)
        """Digests, by what they are of and then by rank."""
        self._failures: dict[str, Failure] = {}
        self._findings: dict[str, dict[tuple[int, str], Finding]] = {}
        self._statements: list[rows.Statement] = []

    def take(self, runs: Iterable[TrackedRun], *, workers: bool = True) -> list[rows.Statement]:
        """A run's and a job's own events come last, so that `settled` ends a watcher's stream.

        Without `workers` it looks only at a slice of those whose figures are unsaved.
        """
        family, runs = self._family, list(runs)
        for tracked in runs:
            self._parts_of(tracked, workers=workers)
        self._failure_changes()
        for tracked in runs:
            run = tracked.record.run
            if self._differs(tracked.record, "run record", run.id):
                self._statements.append(rows.put_run(tracked.record, is_open=tracked.is_open))
                self._finding_changes(run.id, tracked.record.findings)
                if self._differs(_without_reports(run), "run", run.id):
                    self._announce(run.id, run=run)
        if family.job is not None and self._differs(family.job, "job record"):
            self._statements.append(rows.put_job(family.job, is_open=family.job_is_open))
            self._finding_changes("", family.job.findings)
            if self._differs(family.job.job, "job"):
                self._announce("", job=family.job.job)
        statements, self._statements = self._statements, []
        return statements

    def _parts_of(self, tracked: TrackedRun, *, workers: bool) -> None:
        run_id = tracked.record.run.id
        for report in tracked.new_reports:
            self._statements.append(rows.put_report(report))
            self._announce(run_id, report=report)
        tracked.new_reports.clear()
        for number, attempt in sorted(tracked.attempts.items()):
            if self._differs(attempt.record, "attempt record", run_id, number):
                self._statements.append(rows.put_attempt(attempt.record))
                if self._differs(attempt.record.attempt, "attempt", run_id, number):
                    self._announce(run_id, attempt=attempt.record.attempt)
            ranks = attempt.workers.keys() if workers else attempt.unsaved_ranks[:SLICE_RANKS]
            del attempt.unsaved_ranks[: len(ranks)]
            self._worker_changes({rank: attempt.workers[rank] for rank in ranks}, run_id, number)

    def _worker_changes(
        self, records: Mapping[int, WorkerRecord], run_id: str, number: int
    ) -> None:
        """The rows and then the events, since like statements are written as one."""
        changed = self._differing(records, "worker records", run_id, number)
        self._statements += (rows.put_worker(records[rank]) for rank in changed)
        workers = {rank: records[rank].worker for rank in changed}
        for rank in self._differing(workers, "workers", run_id, number):
            self._announce(run_id, worker=workers[rank])

    def _failure_changes(self) -> None:
        current = self._family.failures
        for key, failure in self._failures.items():
            if key not in current:
                self._statements.append(rows.delete_failure(failure))
                self._announce(failure.run_id, withdrawn_failure=failure)
        for key, failure in current.items():
            if self._failures.get(key) != failure:
                self._statements.append(rows.put_failure(failure))
                self._announce(failure.run_id, failure=failure)
        self._failures = dict(current)

    def _finding_changes(self, run_id: str, findings: Iterable[Finding]) -> None:
        before = self._findings.get(run_id, {})
        current = self._findings[run_id] = {(f.kind, f.node_id): copy.copy(f) for f in findings}
        for key in before.keys() - current.keys():
            self._announce(run_id, closed_finding=before[key])
        for key in current.keys() - before.keys():
            self._announce(run_id, finding=current[key])

    def _differs(self, message: Message, *key: object) -> bool:
        return bool(self._differing({0: message}, *key))

    def _differing(self, messages: Mapping[int, Message], *key: object) -> list[int]:
        """Python's hash of bytes has a secret key, and misses one change in 2**64."""
        seen, changed = self._seen[key], []
        for rank, message in messages.items():
            if seen.get(rank) != (digest := hash(message.SerializeToString(deterministic=True))):
                seen[rank] = digest
                changed.append(rank)
        return changed

    def _announce(self, run_id: str, **change: Any) -> None:
        job_id = self._family.job.job.id if self._family.job else ""
        self._statements.append(rows.add_event(Event(event_time=now(), **change), job_id, run_id))


def _without_reports(run: Run) -> Run:
    brief = copy.copy(run)
    brief.ClearField("latest_report")
    brief.ClearField("latest_checkpoint_path")
    return brief
