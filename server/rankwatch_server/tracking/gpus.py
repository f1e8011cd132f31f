"""Follows each GPU's health, and how runs use their GPUs."""

import math
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator

from rankwatch_protos.clock import now
from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.failure_pb2 import (
    FINDING_KIND_GPU_UNHEALTHY,
    FINDING_KIND_GPU_UNUSED,
    Finding,
)
from rankwatch_protos.v1.gpu_fault_pb2 import GpuFault
from rankwatch_protos.v1.gpu_pb2 import Gpu
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.scene_pb2 import GpuEvent
from rankwatch_server.diagnosis import gpu_health, gpu_symptoms, gpu_use
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.gpu_devices import is_same_gpu
from rankwatch_server.diagnosis.gpu_faults import lived_until, was_there
from rankwatch_server.diagnosis.gpu_map import GpuMap
from rankwatch_server.diagnosis.xids import describe_xid
from rankwatch_server.placement.cluster import Cluster
from rankwatch_server.store.rows import Statement
from rankwatch_server.tracking import looks
from rankwatch_server.tracking.family import TrackedRun
from rankwatch_server.tracking.findings import set_findings
from rankwatch_server.tracking.gpu_history import GpuHistory
from rankwatch_server.tracking.gpu_node import NodeGpus
from rankwatch_server.tracking.gpu_run import USE_KINDS, AttemptGpus
from rankwatch_server.tracking.looks import Look

LOOK_SECONDS = 3.0
TIDY_SECONDS = 10.0
MOVED_SECONDS = 60.0
NODES_SHOWN = 8


class GpuWatch:
    def __init__(self, db: sqlite3.Connection, runs: Callable[[], Iterable[TrackedRun]]) -> None:
        """`runs` gives the runs that have not settled."""
        self._runs = runs
        self._history = GpuHistory(db)
        self._nodes: dict[str, NodeGpus] = {}
        self._attempts: dict[str, AttemptGpus] = {}
        self._strays: dict[str, list[GpuFault]] = {}
        """By UUID, the open faults on silent nodes."""
        self._next_tidy = -math.inf
        self._free: tuple[Cluster | None, dict[str, float] | None] = None, None

    def findings(self, node: Node) -> list[Finding]:
        """Like `node_findings`, but by the faults that have lasted and not yet cleared."""
        faults = self._history.open_on(node.id)
        return [*gpu_health.unhealthy(faults), *gpu_health.unregistered(node)]

    def open_faults(self) -> list[GpuFault]:
        return [fault for faults in self._history.open.values() for fault in faults.values()]

    def take_sample(self, node: Node, moment: float) -> bool:
        """Returns whether there is something to save."""
        for fault in self._node(node.id, moment).take_sample(node, moment, len(self._nodes)):
            self._tie(fault, node, moment)
        if moment >= self._next_tidy:
            self._tidy(moment)
        if self._strays:
            self._adopt(node, moment)
        return self._history.has_changes

    def take_event(self, node: Node, event: GpuEvent, moment: float) -> None:
        named = Gpu(uuid=event.uuid, index=event.index if event.HasField("index") else None)
        gpu = next((gpu for gpu in node.gpus if is_same_gpu(gpu, event)), named)
        seen = gpu_symptoms.of_xid(node, gpu, event.xid)
        time = event.event_time if event.HasField("event_time") else now()
        if self._history.has_heard(seen, time):
            return
        fault = self._history.begin(seen, time)
        self._node(node.id, moment).note_return(fault)
        if not describe_xid(event.xid).lasts:
            self._history.end(fault, time, "it leaves the GPU fit for use")
        self._tie(fault, node, moment)

    def watch(
        self, tracked: TrackedRun, case: Case, cluster: Cluster | None, moment: float
    ) -> bool:
        """Called about once a second for a run that has not ended. Returns whether it changed."""
        memory, record = self._memory(tracked, moment), tracked.record
        if memory is None or not memory.attempt.workers:
            return False
        unhealthy = _first_few(self._unhealthy(memory, case, moment))
        return set_findings(record, [FINDING_KIND_GPU_UNHEALTHY], unhealthy)

    def watch_use(
        self, tracked: TrackedRun, case: Case, cluster: Cluster | None, moment: float
    ) -> Look:
        memory = self._memory(tracked, moment)
        if memory is None or not memory.attempt.workers or moment < memory.next_look:
            return False
        if not (yield from memory.is_training()):
            return False
        period = looks.period(tracked.crowd, looks.USE_RANKS_A_SECOND)
        memory.next_look = moment + max(LOOK_SECONDS, period)
        found = yield from self._look(tracked, memory, case, cluster, moment)
        return set_findings(tracked.record, USE_KINDS, _first_few(found))

    def take_changes(self) -> list[Statement]:
        return self._history.take_changes()

    def _tie(self, fault: GpuFault, node: Node, moment: float) -> None:
        """At once, since the fault may end a run before that is next watched."""
        for memory in filter(None, (self._memory(tracked, moment) for tracked in self._runs())):
            attempt, workers = memory.attempt.record.attempt, memory.by_node(moment).get(node.id)
            if workers := [w for w in workers or () if was_there(attempt, w, fault.last_time)]:
                memory.locate(workers, GpuMap(node))
                self._history.tie(fault, memory.label, memory.ranks_on(fault, workers))

    def _unhealthy(self, memory: AttemptGpus, case: Case, moment: float) -> Iterator[Finding]:
        if not self._history.open:
            return
        for node_id, workers in memory.by_node(moment).items():
            if not (faults := self._history.open_on(node_id)):
                continue
            memory.locate(workers, GpuMap(case.nodes[node_id]))
            hit, all_ranks = [], []
            for fault in faults:
                living = (worker for worker in workers if lived_until(worker, fault.start_time))
                if ranks := memory.ranks_on(fault, living):
                    self._history.tie(fault, memory.label, ranks)
                    hit.append(fault)
                    all_ranks += ranks
            yield from gpu_health.unhealthy(hit, all_ranks)

    def _look(
        self,
        tracked: TrackedRun,
        memory: AttemptGpus,
        case: Case,
        cluster: Cluster | None,
        moment: float,
    ) -> Generator[None, None, list[Finding]]:
        if memory.training_since is None:
            memory.training_since = moment
        long_ago = moment - gpu_use.IDLE_SECONDS
        run = gpu_use.RunView.of(case, _lingering(tracked), self._free_gpus(cluster))
        found: list[Finding] = []
        unseen, in_part = set(), 0
        yield from looks.pause(case.workers)
        for node_id, workers in memory.by_node(moment).items():
            if in_part >= looks.PART_RANKS:
                in_part = 0
                yield
            node = case.nodes.get(node_id)
            if node is None or node.state != NODE_STATE_ONLINE:
                unseen.add(node_id)
            elif node.gpus:
                in_part += len(workers)
                gpus, since = GpuMap(node), self._node(node_id, moment).idle_since
                idle = {u for u, at in since.items() if max(at, memory.training_since) <= long_ago}
                memory.locate(workers, gpus)
                found += gpu_use.find(run, workers, gpus, idle)
        return memory.steady(found, unseen, moment)

    def _memory(self, tracked: TrackedRun, moment: float) -> AttemptGpus | None:
        run_id, latest = tracked.record.run.id, tracked.latest
        known = self._attempts.get(run_id)
        if latest is None or (known is not None and known.attempt is latest):
            return known
        memory = self._attempts[run_id] = AttemptGpus(tracked, latest)
        if known is None:  # After the server's restart, they take a while to be seen again.
            for finding in tracked.record.findings:
                wait = gpu_use.IDLE_SECONDS * (finding.kind == FINDING_KIND_GPU_UNUSED)
                memory.keep(finding, moment + wait + 2 * LOOK_SECONDS)
        return memory

    def _free_gpus(self, cluster: Cluster | None) -> dict[str, float] | None:
        """Worked out once for all runs."""
        if cluster is not self._free[0]:
            free = {h.id: h.free.get("GPU", 0) for h in cluster.hosts} if cluster else None
            self._free = cluster, free
        return self._free[1]

    def _node(self, node_id: str, moment: float) -> NodeGpus:
        if node_id not in self._nodes:
            self._nodes[node_id] = NodeGpus(self._history, moment, len(self._nodes))
        return self._nodes[node_id]

    def _tidy(self, moment: float) -> None:
        self._next_tidy = moment + TIDY_SECONDS
        live = {tracked.record.run.id for tracked in self._runs()}
        self._attempts = {key: memory for key, memory in self._attempts.items() if key in live}
        self._strays = {}
        for node_id, faults in self._history.open.items():
            if moment - self._node(node_id, moment).heard > MOVED_SECONDS:
                for fault in (fault for fault in faults.values() if fault.uuid):
                    self._strays.setdefault(fault.uuid, []).append(fault)

    def _adopt(self, node: Node, moment: float) -> None:
        """A GPU outlives its pod. What a sample can't show goes with it to its new node."""
        for gpu in node.gpus:
            for fault in self._strays.pop(gpu.uuid, ()):
                is_open = any(fault is other for other in self._history.open_on(fault.node_id))
                if not is_open or moment - self._nodes[fault.node_id].heard <= MOVED_SECONDS:
                    continue
                self._history.end(fault, now(), f"the GPU is now on {node.hostname}")
                if fault.nvlinks:
                    self._history.begin(gpu_symptoms.of_links(node, gpu, fault.nvlinks), now())
                elif fault.HasField("xid"):
                    self._history.begin(gpu_symptoms.of_xid(node, gpu, fault.xid), fault.last_time)


def _lingering(tracked: TrackedRun) -> set[tuple[str, int]]:
    """The node and pid of each worker of the attempt before, which Ray may be slow to end."""
    earlier = tracked.attempts.get(max(tracked.attempts) - 1)
    workers = (record.worker for record in earlier.workers.values()) if earlier else ()
    return {(worker.node_id, node_pid(worker)) for worker in workers if not worker.HasField("exit")}


def _first_few(findings: Iterable[Finding]) -> list[Finding]:
    by_kind: dict[int, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: list(finding.ranks)):
        by_kind.setdefault(finding.kind, []).append(finding)
    return [finding for alike in by_kind.values() for finding in alike[:NODES_SHOWN]]
