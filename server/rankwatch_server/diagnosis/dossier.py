"""The whole diagnosis of a run and its job, from their records alone."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rankwatch_protos.groups import HANG_CAUSES
from rankwatch_protos.v1.failure_pb2 import (
    CAUSE_NODE_LOST,
    CAUSE_PREEMPTED,
    EVIDENCE_SOURCE_NODE,
    Failure,
)
from rankwatch_protos.v1.job_pb2 import Job
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.records_pb2 import AttemptRecord, JobRecord, RunRecord, WorkerRecord
from rankwatch_protos.v1.run_pb2 import RUN_STATE_FAILED, Run
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_protos.wording.standing import add_standing
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.stalls import hang_id
from rankwatch_server.diagnosis.verdicts import judge_attempt, judge_job, judge_run
from rankwatch_server.diagnosis.waits import unschedulable

FAILURES_SHOWN = 20

AttemptWithWorkers = tuple[AttemptRecord, Sequence[WorkerRecord]]


@dataclass(frozen=True)
class Dossier:
    """A run with its job, or a job that has no run."""

    job: JobRecord | None = None
    run: RunRecord | None = None
    attempts: Sequence[AttemptWithWorkers] = ()
    """Oldest first, each with its workers by rank."""
    nodes: Mapping[str, Node] = field(default_factory=dict)

    def case(self) -> Case:
        """That of the latest attempt."""
        attempt, workers = self.attempts[-1] if self.attempts else (AttemptRecord(), ())
        return Case(self.job or JobRecord(), self.run or RunRecord(), attempt, workers, self.nodes)


@dataclass(frozen=True)
class RunVerdicts:
    by_attempt: dict[int, Failure]
    """The run's own failure, outside any attempt, is under 0, and an endless wait under -1."""
    final: Failure | None
    """What ends the run, unless Ray goes on to retry."""


def judge_whole_run(dossier: Dossier) -> RunVerdicts:
    latest = dossier.case()
    run, failures = latest.run.run, {}
    for attempt, workers in dossier.attempts:
        # Only the latest can have been cut short with no word from the controller.
        if attempt is latest.attempt or attempt.HasField("ending"):
            case = dataclasses.replace(latest, attempt=attempt, workers=workers)
            if (failure := judge_attempt(case)) is not None:
                number = attempt.attempt.number
                failure.id, failure.attempt = f"{run.id}/{number}", number
                if attempt.stall.hung and failure.cause in HANG_CAUSES:
                    failure.id = hang_id(attempt)
                failures[number] = failure
    final = failures.get(latest.attempt.attempt.number)
    if final is None or (latest.attempt.HasField("ending") and not latest.run.HasField("ending")):
        final = judge_run(latest)
        if final is not None:
            final.id, failures[0] = run.id, final
    if (stuck := unschedulable(latest)) is not None:
        _recall_a_loss(stuck, failures.get(max(failures, default=0)))
        stuck.id, failures[-1] = f"{run.id}/wait", stuck
    for failure in failures.values():
        failure.run_id, failure.job_id = run.id, run.job_id
    return RunVerdicts(failures, final)


def _recall_a_loss(stuck: Failure, last: Failure | None) -> None:
    """A retry that no longer fits is a consequence, and the node is what to look at."""
    if last is not None and last.cause in (CAUSE_NODE_LOST, CAUSE_PREEMPTED):
        stuck.evidence.add(source=EVIDENCE_SOURCE_NODE, text=f"before that, {last.summary}")
        stuck.advice.insert(
            0, f"bring back {last.hostname}, or a node like it: the run then goes on"
        )


def diagnose(dossier: Dossier) -> Diagnosis:
    """Applies today's rules to stored records. No failure has a `detect_time`."""
    failures = list(judge_whole_run(dossier).by_attempt.values()) if dossier.run else []
    job, run = dossier.job, dossier.run
    if job and (run is None or job.job.run_ids[-1:] == [run.run.id]):
        case = Case(job=job, nodes=dossier.nodes)
        if (
            own := judge_job(case, a_run_failed=bool(run and ends_in(run.run, failures)))
        ) is not None:
            own.id = own.job_id = job.job.id
            failures.append(own)
    return assemble(job, run, failures)


def ends_in(run: Run, failures: Iterable[Failure]) -> bool:
    """Whether one of the failures is how the run stands now, and not something it got past."""
    return run.state == RUN_STATE_FAILED or (
        not run.settled
        and any(f.run_id == run.id and f.attempt in (0, run.attempt_count) for f in failures)
    )


def assemble(
    job: JobRecord | None, run: RunRecord | None, failures: Iterable[Failure]
) -> Diagnosis:
    """Puts the root cause first: a failed run's comes before whatever its driver made of it."""
    run_failed = run is not None and run.run.state == RUN_STATE_FAILED

    def order(failure: Failure) -> tuple[bool, bool, int, str]:
        is_second = (not failure.run_id) == run_failed
        return is_second, failure.HasField("attempt"), -failure.attempt, failure.id

    is_latest = run is None or (job.job if job else Job()).run_ids[-1:] == [run.run.id]
    diagnosis = Diagnosis(
        job=job.job if job else None,
        run=run.run if run else None,
        failures=sorted(failures, key=order)[:FAILURES_SHOWN],
        findings=[*(job.findings if job and is_latest else ()), *(run.findings if run else ())],
    )
    return add_standing(diagnosis)
