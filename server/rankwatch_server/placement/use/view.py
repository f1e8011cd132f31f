"""Sets an attempt's request, grant and use side by side."""

from typing import Any

from rankwatch_protos.groups import LIVE_ATTEMPTS
from rankwatch_protos.v1 import failure_pb2
from rankwatch_protos.v1 import placement_pb2 as pb
from rankwatch_protos.v1.job_pb2 import Resources
from rankwatch_protos.v1.records_pb2 import WorkerUse
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.placement.request import with_defaults
from rankwatch_server.placement.use.amounts import added
from rankwatch_server.placement.use.gauge import Gauge, WorkerGauge
from rankwatch_server.placement.use.readings import Figures, Reading, grouped
from rankwatch_server.placement.use.suggestion import suggest

KINDS_SHOWN = (
    failure_pb2.FINDING_KIND_COLOCATED,
    failure_pb2.FINDING_KIND_OVER_REQUEST,
    failure_pb2.FINDING_KIND_CPU_STARVED,
    failure_pb2.FINDING_KIND_GPU_UNUSED,
    failure_pb2.FINDING_KIND_GPU_FOREIGN_PROCESS,
    failure_pb2.FINDING_KIND_GPU_MISASSIGNED,
    failure_pb2.FINDING_KIND_AGENT_MISSING,
)
NOT_SEEN: tuple[object, ...] = {}, pb.ResourceUse()


def describe_placement(case: Case, gauge: Gauge | None, *, ran_out_of_memory: bool) -> pb.Placement:
    """`gauge` is the attempt's while it is followed, and is then ahead of the records."""
    attempt, workers = case.attempt.attempt, [record.worker for record in case.workers]
    is_stored, is_live = gauge is None, attempt.state in LIVE_ATTEMPTS
    gauge = gauge or Gauge(case.attempt, ())
    now = gauge.latest if is_live else Reading()
    placement = _heading(case)
    placement.MergeFrom(
        pb.Placement(
            granted=_granted(workers),
            now=_use(now.total) if len(workers) == attempt.world_size else None,
            peak=_use(gauge.peak),
            suggestion=None if is_live else suggest(case, ran_out_of_memory=ran_out_of_memory),
        )
    )
    for record, worker in zip(case.workers, workers, strict=True):
        seen = record.use if is_stored else gauge.workers.get(worker.world_rank) or WorkerGauge()
        _add_worker(placement, worker, seen, now)
    offers = {
        k: use.offered for k, use in case.attempt.use.ray_nodes.items() if use.HasField("offered")
    }
    for key, residents in grouped(workers, lambda worker: worker.ray_node_id).items():
        first = max(residents, key=lambda worker: bool(worker.node_id))
        placement.nodes.add(
            ray_node_id=key,
            node_id=first.node_id,
            hostname=first.hostname,
            ip=first.node_ip,
            ranks=[worker.world_rank for worker in residents],
            offered=offers.get(key),
            granted=_granted(residents),
            now=_use(now.ray_nodes.get(key)),
            peak=_use(gauge.node_peaks.get(key)),
        )
    return placement


def _heading(case: Case) -> pb.Placement:
    job, run, attempt = case.job.job, case.run.run, case.attempt.attempt
    is_latest = attempt.number == run.attempt_count
    placement = pb.Placement(
        run_id=run.id,
        attempt=attempt.number,
        job_id=job.id,
        run_name=run.name,
        run_state=run.state,
        job_state=job.state,
        state_details=(run if is_latest else attempt).state_details
        if run.id
        else job.state_details,
        attempt_count=run.attempt_count,
        attempt_state=attempt.state,
        findings=[f for f in case.run.findings if f.kind in KINDS_SHOWN and is_latest],
    )
    if run.HasField("scaling"):
        placement.requested.CopyFrom(run.scaling)
    elif job.spec.HasField("function"):
        placement.requested.CopyFrom(with_defaults(job.spec.function.scaling))
    return placement


def _add_worker(
    placement: pb.Placement, worker: Worker, seen: WorkerGauge | WorkerUse, now: Reading
) -> None:
    """In place and from dicts, since copying messages takes most of a large run's time."""
    peak, seconds = seen.peak, seen.steady_seconds
    add: Any = placement.workers.add
    add(
        world_rank=worker.world_rank,
        state=worker.state,
        ray_node_id=worker.ray_node_id,
        hostname=worker.hostname,
        granted=worker.requested if worker.HasField("requested") else None,
        gpu_ids=worker.gpu_ids[:],
        gpu_uuids=seen.gpu_uuids[:],
        now=None if worker.HasField("exit") else now.workers.get(worker.world_rank) or None,
        peak=peak if peak not in NOT_SEEN else None,
        steady_cpu_cores=seen.steady_cpu_seconds / seconds if seconds else None,
    )


def _granted(workers: list[Worker]) -> Resources | None:
    is_known = workers and all(worker.HasField("requested") for worker in workers)
    return added(worker.requested for worker in workers) if is_known else None


def _use(figures: Figures | None) -> pb.ResourceUse | None:
    return pb.ResourceUse(**figures) if figures else None
