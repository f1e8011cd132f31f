"""What the history of samples costs, with made-up samples and a clock that does not wait.

python -m benchmarks.timelines
"""

import asyncio
import contextlib
import random
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.records_pb2 import AttemptRecord, RunRecord
from rankwatch_protos.v1.run_pb2 import Attempt, Report, Run
from rankwatch_protos.v1.run_service_pb2 import GetReportTimelinesRequest
from rankwatch_protos.wording.units import GIB, MIB, format_bytes
from rankwatch_server.placement.use.gauge import Gauge
from rankwatch_server.placement.use.readings import Figures
from rankwatch_server.queries import use_timelines
from rankwatch_server.queries.report_timelines import ReportTimelines
from rankwatch_server.store import rows
from rankwatch_server.store.database import Database, used_bytes
from rankwatch_server.tracking.family import TrackedAttempt, UseWatch
from rankwatch_server.tracking.samples.recorder import Recorder

GPUS = 8
RUN_ID = "run"
DAY_SECONDS = 86400
# More than a block has points, so that no block compresses better than a real one.
VARIANTS = 67


class Fleet:
    """One run with a rank on each GPU. Every figure is noise, which compresses worst."""

    def __init__(self, node_count: int) -> None:
        self.second = int(time.time()) - DAY_SECONDS
        self.nodes = {f"node-{n}": _node(f"node-{n}") for n in range(node_count)}
        record = AttemptRecord(attempt=Attempt(run_id=RUN_ID, number=1))
        self.attempt = TrackedAttempt(record, watch=UseWatch(Gauge(record, ()), False))
        assert self.attempt.watch
        self._reading = self.attempt.watch.gauge.latest
        self._samples = [_node("").SerializeToString() for _ in range(VARIANTS)]
        self._figures = [_figures() for _ in range(VARIANTS)]
        for rank in range(node_count * GPUS):
            self.attempt.worker(rank).worker.node_id = f"node-{rank // GPUS}"
            self._reading.gpu_uuids[rank] = [_uuid(rank % GPUS)]

    def tick(self) -> None:
        self.second += 1
        for node_id in self.nodes:
            node = self.nodes[node_id] = Node.FromString(self._samples[self.second % VARIANTS])
            node.id, node.last_seen_time.seconds = node_id, self.second
            self._reading.heard_at[node_id] = 1000 * self.second
        for rank in self.attempt.workers:
            self._reading.workers[rank] = self._figures[(self.second + rank) % VARIANTS]


def _uuid(index: int) -> str:
    return f"GPU-{random.Random(index).getrandbits(144):x}"


def _bytes() -> int:
    return random.randrange(GIB, 60 * GIB)


def _node(node_id: str) -> Node:
    node = Node(id=node_id, state=NODE_STATE_ONLINE)
    node.cpu.core_count, node.cpu.used_cores = 96, random.uniform(0, 96)
    node.memory.total_bytes, node.memory.used_bytes = 1024 * GIB, _bytes()
    node.shm.total_bytes, node.shm.used_bytes = 64 * GIB, _bytes()
    for index in range(GPUS):
        gpu = node.gpus.add(index=index, uuid=_uuid(index), memory_total_bytes=80 * GIB)
        gpu.memory_used_bytes = _bytes() // MIB * MIB
        gpu.utilization_percent = random.randrange(101)
        gpu.temperature_celsius = random.randrange(40, 80)
    return node


def _figures() -> Figures:
    sizes = "memory_bytes", "summed_memory_bytes", "device_memory_bytes", "gpu_memory_bytes"
    shares = {"cpu_cores": random.uniform(0, 4), "busy_gpus": random.randrange(101) / 100}
    return shares | {name: _bytes() for name in sizes}


@contextlib.contextmanager
def database(run: Run) -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Database(Path(folder, "rankwatch.db"))) as db,
    ):
        with db.direct:
            db.direct.execute(*rows.put_run(RunRecord(run=run), is_open=True))
        yield db


async def large_cluster(node_count: int, seconds: int, timed_seconds: int) -> int:
    """Only the end is timed. Returns by how many bytes the process grew."""
    fleet, process = Fleet(node_count), psutil.Process()
    fleet.tick()
    with database(Run(id=RUN_ID)) as db:
        before, recorder = process.memory_info().rss, Recorder(db, fleet.nodes, lambda: False)
        costs, stalls = [], []
        for _ in range(seconds):
            fleet.tick()
            start = time.process_time()
            recorder.take_nodes()
            recorder.take_workers([fleet.attempt])
            stalls.append(time.process_time() - start)
            await recorder.backlog.write()
            costs.append(time.process_time() - start)
        print(
            f"{node_count:,} nodes: {sum(costs[-timed_seconds:]) / timed_seconds:.1%} of a core; "
            "on the event loop "
            f"{sorted(stalls)[seconds // 2] * 1000:.0f} ms a second, "
            f"{max(stalls) * 1000:.0f} at most"
        )
        return int(process.memory_info().rss - before)


async def one_node() -> None:
    fleet = Fleet(1)
    with database(Run(id=RUN_ID)) as db:
        before, recorder = used_bytes(db.direct), Recorder(db, fleet.nodes, lambda: False)
        for second in range(1, DAY_SECONDS + 1):
            fleet.tick()
            recorder.take_nodes()
            recorder.take_workers([fleet.attempt])
            if second % 600 == 0:
                await recorder.backlog.write()
            if second in (3600, DAY_SECONDS // 4, DAY_SECONDS):
                size = format_bytes(used_bytes(db.direct) - before)
                print(f"one node and its ranks after {second // 3600} h: {size} in the database")
        start = time.process_time()
        await use_timelines.of_node(db, recorder, fleet.nodes["node-0"], 0)
        print(f"all that node's timelines: {(time.process_time() - start) * 1000:.0f} ms")


def _add_reports(db: sqlite3.Connection, count: int, metric_count: int) -> None:

    metrics = {f"metric/{n}": random.random() for n in range(metric_count)}
    report = Report(run_id=RUN_ID, attempt=1, metrics=metrics)
    for number in range(1, count + 1):
        report.number, report.report_time.seconds = number, 2 * number
        db.execute(
            "INSERT INTO reports VALUES (?, ?, 0, ?)", (RUN_ID, number, report.SerializeToString())
        )


def long_run(count: int, metric_count: int) -> None:
    with database(Run(id=RUN_ID, latest_report=Report(number=count))) as db:
        with db.direct:
            _add_reports(db.direct, count, metric_count)
        timelines, took = ReportTimelines(), []
        for _ in range(11):
            start = time.process_time()
            reply = timelines.get(db.direct, GetReportTimelinesRequest(run_id=RUN_ID))
            took.append((time.process_time() - start) * 1000)
        print(
            f"{count:,} reports of {metric_count} metrics: {took[0]:.0f} ms at first, then "
            f"{sorted(took)[5]:.0f} ms for each {(count - reply.unread_report_count) // 11:,}"
        )


def main() -> None:
    random.seed(0)
    grown = asyncio.run(large_cluster(2048, seconds=560, timed_seconds=480))
    print(f"their memory: {format_bytes(grown)}")
    # It takes as many points in a second, and comes to merging them eight times sooner.
    asyncio.run(large_cluster(256, seconds=620, timed_seconds=240))
    asyncio.run(one_node())
    long_run(1_000_000, 5)
    long_run(20_000, 200)


if __name__ == "__main__":
    main()
