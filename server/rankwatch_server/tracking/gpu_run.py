"""What is remembered of one attempt's GPUs: who is on which, and how long each finding has held."""

import math
import sys
from collections.abc import Generator, Iterable, Mapping, Sequence

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Finding
from rankwatch_protos.v1.gpu_fault_pb2 import AffectedRanks, GpuFault
from rankwatch_protos.v1.gpu_pb2 import GPU_STATE_ANSWERING
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.diagnosis.gpu_map import CONTEXT_BYTES, GpuMap
from rankwatch_server.tracking.family import TrackedAttempt, TrackedRun
from rankwatch_server.tracking.gpu_history import key_of
from rankwatch_server.tracking.looks import any_of

USE_KINDS = (
    pb.FINDING_KIND_GPU_UNUSED,
    pb.FINDING_KIND_GPU_FOREIGN_PROCESS,
    pb.FINDING_KIND_GPU_MISASSIGNED,
)
# A new child is on a GPU before the agent knows whose it is, and a dying worker leaves its GPU
# before it is seen to be dead.
STEADY_SECONDS = 10.0
REGROUP_SECONDS = 1.0

Key = tuple[int, str]


class AttemptGpus:
    def __init__(self, run: TrackedRun, attempt: TrackedAttempt) -> None:
        self.attempt = attempt
        self._run = run
        self.training_since: float | None = None
        self.next_look = -math.inf
        self._by_node: dict[str, list[Worker]] = {}
        self._grouped = (-math.inf, 0)
        self._on: dict[int, tuple[str, ...]] = {}
        self._since: dict[Key, float] = {}
        self._until: dict[Key, float] = {}

    @property
    def label(self) -> AffectedRanks:
        run, number = self._run.record.run, self.attempt.record.attempt.number
        return AffectedRanks(run_id=run.id, run_name=run.name, attempt=number)

    def is_training(self) -> Generator[None, None, bool]:
        record = self.attempt.record
        has_begun = record.attempt.HasField("start_time") and not record.HasField("ending")
        workers = list(self.attempt.workers.values())
        return has_begun and not (yield from any_of(_is_leaving, workers))

    def by_node(self, moment: float) -> Mapping[str, Sequence[Worker]]:
        """Not grouped anew for each Xid: the end of a large run brings one from every GPU."""
        when, count = self._grouped
        if moment - when >= REGROUP_SECONDS or count != len(self.attempt.workers):
            self._grouped, self._by_node = (moment, len(self.attempt.workers)), {}
            for record in self.attempt.in_rank_order():
                self._by_node.setdefault(record.worker.node_id, []).append(record.worker)
        return self._by_node

    def locate(self, workers: Iterable[Worker], gpus: GpuMap) -> None:
        """A rank stays where it was last seen if its GPU can't be read, or it is ending."""
        readable = {key_of(gpu) for gpu in gpus.gpus if gpu.state == GPU_STATE_ANSWERING}
        for worker in workers:
            before, held = self._on.get(worker.world_rank), gpus.held(worker)
            is_at_work = any((size or 0) > CONTEXT_BYTES for size in held.values())
            if not before or is_at_work or (held and readable.issuperset(before)):
                keys = [sys.intern(key_of(device.gpu)) for device in gpus.used(worker)]
                self._on[worker.world_rank] = tuple(keys)

    def ranks_on(self, fault: GpuFault, workers: Iterable[Worker]) -> list[int]:
        """As of the last `locate`. A fault of the driver concerns every rank that has a GPU."""
        if key := key_of(fault):
            return [w.world_rank for w in workers if key in self._on.get(w.world_rank, ())]
        return [w.world_rank for w in workers if w.gpu_ids or self._on.get(w.world_rank)]

    def keep(self, finding: Finding, until: float) -> None:
        self._until[finding.kind, finding.node_id] = until

    def steady(self, found: Iterable[Finding], unseen: set[str], moment: float) -> list[Finding]:
        """Those that have lasted, and those that have only just gone or whose node is unseen."""
        before = {(f.kind, f.node_id): f for f in self._run.record.findings if f.kind in USE_KINDS}
        current = {(finding.kind, finding.node_id): finding for finding in found}
        self._since = {key: self._since.get(key, moment) for key in current}
        kept = {}
        for key, finding in before.items():
            if key in current or key[1] in unseen:
                self._until[key] = moment + STEADY_SECONDS
            if moment < self._until.get(key, -math.inf):
                kept[key] = finding
        for key, finding in current.items():
            # Evidence has figures that move, so it stays as it was until there is more to say.
            is_news = key not in kept or kept[key].summary != finding.summary
            if is_news and moment - self._since[key] >= STEADY_SECONDS:
                kept[key], self._since[key] = finding, moment
                self._until[key] = moment + STEADY_SECONDS
        return list(kept.values())


def _is_leaving(record: WorkerRecord) -> bool:
    worker = record.worker
    has_failed = worker.HasField("exception") or record.HasField("ray_error")
    return has_failed or record.returned or record.released or worker.HasField("exit")
