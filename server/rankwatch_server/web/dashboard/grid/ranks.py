"""Joins what the API says of each rank of an attempt, for the grid and the table of workers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rankwatch_protos.groups import LIVE_ATTEMPTS
from rankwatch_protos.v1 import failure_pb2, run_pb2
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_STALE
from rankwatch_protos.v1.node_service_pb2 import ListNodesRequest
from rankwatch_protos.v1.pace_pb2 import Progress
from rankwatch_protos.v1.placement_pb2 import Placement, ResourceUse, WorkerPlacement
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.run_service_pb2 import Diagnosis, ListWorkersRequest
from rankwatch_server.api.nodes import NodeService
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import Calls

# A rank's part in the trouble, the gravest first. Its cell shows the first that it has.
MARKS = ("culprit", "awaited", "straggler", "victim")
MARK_OF_BLAME = {run_pb2.BLAME_CULPRIT: "culprit", run_pb2.BLAME_VICTIM: "victim"}
MARK_OF_FINDING = {
    failure_pb2.FINDING_KIND_STALLED: "awaited",
    failure_pb2.FINDING_KIND_STRAGGLER: "straggler",
}
STATES = {
    number: name.removeprefix("WORKER_STATE_").lower()
    for name, number in run_pb2.WorkerState.items()
    if number
}
LIVE_STATES = ("starting", "running")


@dataclass(slots=True)
class Rank:
    worker: Worker
    number: int | None
    state: str
    marks: list[str]
    is_silent: bool
    """It was alive when its node was last heard, and that is too long ago."""
    progress: Progress | None
    use: ResourceUse
    """Now, or at its peak once the attempt has ended."""
    gpu_count: int

    @property
    def step(self) -> int | None:
        return self.progress.report_count if self.progress else None

    @property
    def step_seconds(self) -> float | None:
        rate = self.progress.reports_per_second if self.progress else 0
        return 1 / rate if rate else None

    @property
    def lag(self) -> int | None:
        """In collectives, or in reports if it is behind only in those."""
        if (progress := self.progress) is None:
            return None
        is_known = progress.HasField("collective_lag") or progress.HasField("report_lag")
        return (progress.collective_lag or progress.report_lag) if is_known else None

    @property
    def waiting(self) -> float | None:
        shares = self.progress.shares if self.progress else None
        return shares.waiting if shares and shares.HasField("waiting") else None

    @property
    def cpu(self) -> float | None:
        return self.use.cpu_cores if self.use.HasField("cpu_cores") else None

    @property
    def memory(self) -> int | None:
        return self.use.memory_bytes if self.use.HasField("memory_bytes") else None

    @property
    def gpu(self) -> float | None:
        """The mean utilisation of its GPUs."""
        is_known = self.gpu_count and self.use.HasField("busy_gpus")
        return self.use.busy_gpus / self.gpu_count if is_known else None

    @property
    def gpu_memory(self) -> int | None:
        return self.use.device_memory_bytes if self.use.HasField("device_memory_bytes") else None


def has_ended(placement: Placement) -> bool:
    return placement.attempt_state not in LIVE_ATTEMPTS


async def ask_ranks(
    calls: Calls, diagnosis: Diagnosis, placement: Placement, wanted: ListWorkersRequest | None
) -> list[Rank]:
    """Those workers of the placement's attempt that pass the request's filters.

    With no request they come from the placement alone, which is quicker.
    """
    if wanted is None or not placement.attempt:
        workers = _outlines(placement)
    else:
        wanted.run_id, wanted.attempt = placement.run_id, placement.attempt
        wanted.without_usage = True
        workers = await calls.ask_all(RunService.ListWorkers, wanted, lambda page: page.workers)
    ended = has_ended(placement)
    silent = set() if ended else await _silent_nodes(calls)
    named = _named_ranks(diagnosis, placement.attempt)
    places = {place.world_rank: place for place in placement.workers}
    return [_join(worker, places, named, silent, ended=ended) for worker in workers]


def _outlines(placement: Placement) -> list[Worker]:
    run_id, attempt = placement.run_id, placement.attempt
    node_ids = {node.ray_node_id: node.node_id for node in placement.nodes if node.ray_node_id}
    return [
        Worker(
            run_id=run_id,
            attempt=attempt,
            world_rank=place.world_rank,
            state=place.state,
            node_id=node_ids.get(place.ray_node_id, ""),
            hostname=place.hostname,
        )
        for place in placement.workers
    ]


async def _silent_nodes(calls: Calls) -> set[str]:
    wanted = ListNodesRequest(states=[NODE_STATE_STALE, NODE_STATE_LOST])
    nodes = await calls.ask_all(NodeService.ListNodes, wanted, lambda page: page.nodes)
    return {node.id for node in nodes}


def _named_ranks(diagnosis: Diagnosis, attempt: int) -> dict[str, set[int]]:
    """A hang names its ranks before any has failed. Findings are about the latest attempt."""
    ranks: dict[str, set[int]] = {mark: set() for mark in MARKS}
    for failure in diagnosis.failures:
        if failure.attempt == attempt:
            ranks["culprit"].update(failure.culprit_ranks)
            ranks["victim"].update(failure.victim_ranks)
    for finding in diagnosis.findings if attempt == diagnosis.run.attempt_count else ():
        if finding.kind in MARK_OF_FINDING:
            ranks[MARK_OF_FINDING[finding.kind]].update(finding.ranks)
    ranks["awaited"] -= ranks["culprit"]
    return ranks


def _join(
    worker: Worker,
    places: Mapping[int, WorkerPlacement],
    named: Mapping[str, Collection[int]],
    silent: Collection[str],
    *,
    ended: bool,
) -> Rank:
    number = worker.world_rank if worker.HasField("world_rank") else None
    key = -1 if number is None else number
    place, state = places.get(key) or WorkerPlacement(), STATES.get(worker.state, "unknown")
    blame = MARK_OF_BLAME.get(worker.blame)
    is_silent = state in LIVE_STATES and worker.node_id in silent
    paced = place if place.HasField("progress") else worker
    return Rank(
        worker=worker,
        number=number,
        state=state,
        marks=[mark for mark in MARKS if mark == blame or key in named[mark]],
        is_silent=is_silent,
        progress=paced.progress if paced.HasField("progress") and not is_silent else None,
        use=place.peak if ended else place.now,
        gpu_count=len(place.gpu_uuids),
    )
