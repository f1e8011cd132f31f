"""Adds up an attempt's readings to peaks and means, which go to and from its records."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from rankwatch_protos.v1.placement_pb2 import ResourceUse
from rankwatch_protos.v1.records_pb2 import AttemptRecord, WorkerRecord, WorkerUse
from rankwatch_server.in_place import overwrite
from rankwatch_server.placement.use.readings import Figures, Reading

# A training function begins with imports and with loading, which say nothing of its steady need.
STARTUP_SECONDS = 10.0
SMOOTHING_SECONDS = 10.0
# After a longer pause, a reading does not stand for all the time since the one before.
LONGEST_STEP_SECONDS = 5.0


@dataclass(slots=True)
class WorkerGauge:
    peak: Figures = field(default_factory=dict)
    watched_seconds: float = 0.0
    steady_seconds: float = 0.0
    steady_cpu_seconds: float = 0.0
    busiest_cpu_cores: float = 0.0
    gpu_uuids: list[str] = field(default_factory=list)
    recent_cpu_cores: float | None = None
    """Smoothed. None during start-up, and not stored."""

    def place(self, uuids: list[str], *, is_shown: bool) -> None:
        """A lost GPU leaves NVML's list, and only a worker that computes shows which is its own."""
        if len(uuids) > len(self.gpu_uuids) or (is_shown and len(uuids) == len(self.gpu_uuids)):
            self.gpu_uuids = uuids

    def train(self, cores: float | None, seconds: float, weight: float) -> None:
        if cores is not None and self.watched_seconds >= STARTUP_SECONDS:
            self.steady_seconds += seconds
            self.steady_cpu_seconds += cores * seconds
            self.recent_cpu_cores = _smoothed(self.recent_cpu_cores, cores, weight)
            self.busiest_cpu_cores = max(self.busiest_cpu_cores, self.recent_cpu_cores)
        self.watched_seconds += seconds


class Gauge:
    """It goes on from what the records hold."""

    def __init__(self, attempt: AttemptRecord, workers: Iterable[WorkerRecord]) -> None:
        self.latest = Reading()
        self.peak = _figures(attempt.use.peak)
        self.node_peaks = {key: _figures(use.peak) for key, use in attempt.use.ray_nodes.items()}
        self.workers = {r.worker.world_rank: _restored(r.use) for r in workers if r.HasField("use")}
        self.throttled_shares: dict[str, float] = {}
        """By Ray node, smoothed."""
        self._read_at: float | None = None
        self._seconds = self._weight = 0.0
        """What the latest reading stands for."""

    def take(self, reading: Reading, moment: float, period: float = 1) -> None:
        """`take_workers` must follow for all ranks. `period` is the usual time between two."""
        since = moment if self._read_at is None else self._read_at
        self._seconds = min(moment - since, LONGEST_STEP_SECONDS + 2 * (period - 1))
        self._weight = 1 - math.exp(-self._seconds / SMOOTHING_SECONDS)
        self.latest, self._read_at = reading, moment
        _raise_to(self.peak, reading.total)
        for key, figures in reading.ray_nodes.items():
            node_peak = self.node_peaks.setdefault(key, {})
            _raise_to(node_peak, figures)
            # It may have peaked while another node was unseen, and a sum is no less than its part.
            _raise_to(self.peak, {name: node_peak.get(name, 0) for name in self.peak})
        self.throttled_shares = {
            key: _smoothed(self.throttled_shares.get(key), share, self._weight)
            for key, share in reading.throttled_shares.items()
        }

    def take_workers(self, ranks: Iterable[int], *, training: bool) -> None:
        for rank in ranks:
            figures = self.latest.workers.get(rank)
            if (uuids := self.latest.gpu_uuids.get(rank)) is not None:
                is_shown = bool(figures and figures.get("gpu_memory_bytes"))
                self._worker(rank).place(uuids, is_shown=is_shown)
            if figures is not None:
                worker = self._worker(rank)
                _raise_to(worker.peak, figures)
                if training:
                    worker.train(figures.get("cpu_cores"), self._seconds, self._weight)

    def store(self, attempt: AttemptRecord) -> None:
        attempt.use.peak.CopyFrom(ResourceUse(**self.peak))
        for key, peak in self.node_peaks.items():
            attempt.use.ray_nodes[key].peak.CopyFrom(ResourceUse(**peak))

    def store_workers(self, records: Iterable[WorkerRecord]) -> None:
        for record in records:
            if (worker := self.workers.get(record.worker.world_rank)) is None:
                continue
            use = WorkerUse(
                peak=ResourceUse(**worker.peak),
                watched_seconds=worker.watched_seconds,
                steady_seconds=worker.steady_seconds,
                steady_cpu_seconds=worker.steady_cpu_seconds,
                busiest_cpu_cores=worker.busiest_cpu_cores,
                gpu_uuids=worker.gpu_uuids,
            )
            overwrite(record.use, use)

    def _worker(self, rank: int) -> WorkerGauge:
        if rank not in self.workers:
            self.workers[rank] = WorkerGauge()
        return self.workers[rank]


def _restored(use: WorkerUse) -> WorkerGauge:
    return WorkerGauge(
        _figures(use.peak),
        use.watched_seconds,
        use.steady_seconds,
        use.steady_cpu_seconds,
        use.busiest_cpu_cores,
        list(use.gpu_uuids),
    )


def _figures(use: ResourceUse) -> Figures:
    return {known.name: value for known, value in use.ListFields()}


def _raise_to(peak: Figures, figures: Figures) -> None:
    for name, value in figures.items():
        if value > peak.get(name, -1):
            peak[name] = value


def _smoothed(before: float | None, value: float, weight: float) -> float:
    return value if before is None else before + weight * (value - before)
