"""The runs under way, and the jobs that have none under way."""

from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass

from rankwatch_protos.v1 import run_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Finding
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_protos.v1.top_pb2 import Top, TopRun
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.text import metrics_line
from rankwatch_server.diagnosis.dossier import assemble
from rankwatch_server.tracking import job_state, run_state
from rankwatch_server.tracking.family import Family, TrackedRun
from rankwatch_server.tracking.pace import goodput_so_far
from rankwatch_server.tracking.tracker import Tracker

NOT_ENDED = (pb.WORKER_STATE_RUNNING, pb.WORKER_STATE_LOST)


@dataclass(frozen=True)
class Going:
    """A run under way, or a job that has none."""

    diagnosis: Diagnosis
    tracked: TrackedRun | None
    workers: Sequence[Worker]
    unheard: Sequence[int]
    """The ranks that are taken to run, on a node that is not heard."""

    @property
    def name(self) -> str:
        return self.diagnosis.run.name if self.tracked else self.diagnosis.job.name

    @property
    def trouble(self) -> str:
        if self.diagnosis.current_failure_id:
            return self.diagnosis.headline
        return f"no word of {name_ranks(self.unheard)}" if self.unheard else ""

    @property
    def findings(self) -> list[Finding]:
        hidden = self.diagnosis.superseded_kinds
        return [finding for finding in self.diagnosis.findings if finding.kind not in hidden]


def under_way(tracker: Tracker, heard: Collection[str]) -> Generator[None, None, list[Going]]:
    """Worst first."""
    going = []
    for family in tracker.families():
        runs = [run for run in family.runs.values() if run.record.run.state not in run_state.ENDED]
        going += [_going(family, tracked, heard) for tracked in runs]
        if not runs and family.job and family.job.job.state not in job_state.ENDED:
            going.append(_going(family, None, heard))
        yield
    return sorted(going, key=_order)


def add_runs(top: Top, going: Sequence[Going], tracker: Tracker, limit: int) -> Iterator[None]:
    top.run_count, nodes = len(going), tracker.nodes.by_id
    for each in going[:limit]:
        summary = _summary(each)
        if each.tracked and each.tracked.latest:
            summary.world_size = each.tracked.latest.record.attempt.world_size
        if each.tracked and (goodput := goodput_so_far(each.tracked, nodes)).HasField("share"):
            summary.goodput_share = goodput.share
        top.runs.append(summary)
        yield


def _going(family: Family, tracked: TrackedRun | None, heard: Collection[str]) -> Going:
    run_id = tracked.record.run.id if tracked else ""
    failures = [failure for failure in family.failures.values() if failure.run_id in ("", run_id)]
    diagnosis = assemble(family.job, tracked.record if tracked else None, failures)
    records = tracked.latest.in_rank_order() if tracked and tracked.latest else []
    workers = [record.worker for record in records]
    unheard = [w.world_rank for w in workers if w.node_id not in heard and w.state in NOT_ENDED]
    return Going(diagnosis, tracked, workers, unheard)


def _order(going: Going) -> tuple[bool | int, ...]:
    diagnosis = going.diagnosis
    began = (diagnosis.run if going.tracked else diagnosis.job).create_time
    is_running = diagnosis.run.state == pb.RUN_STATE_RUNNING
    is_well = not diagnosis.current_failure_id, not going.unheard, not going.findings
    return *is_well, is_running, -began.ToMicroseconds()


def _summary(going: Going) -> TopRun:
    diagnosis, unheard = going.diagnosis, set(going.unheard)
    job, run = diagnosis.job, diagnosis.run
    subject = run if going.tracked else job
    return TopRun(
        run_id=run.id,
        job_id=job.id,
        name=going.name,
        state=run.state,
        job_state=job.state,
        create_time=subject.create_time,
        attempt=run.attempt_count,
        running_rank_count=sum(
            w.state == pb.WORKER_STATE_RUNNING and w.world_rank not in unheard
            for w in going.workers
        ),
        finding_count=len(going.findings),
        trouble=going.trouble,
        details=subject.state_details or metrics_line(run.latest_report.metrics),
    )
