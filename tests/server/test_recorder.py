"""The taking of points and their way to the disk, one turn at a time."""

import asyncio
import contextlib
import sqlite3

import pytest

from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_ONLINE, NODE_STATE_STALE, Node
from rankwatch_protos.v1.records_pb2 import AttemptRecord
from rankwatch_server.placement.use.gauge import Gauge
from rankwatch_server.queries.use_timelines import of_node
from rankwatch_server.store.database import Database
from rankwatch_server.store.samples import Subject
from rankwatch_server.tracking.family import TrackedAttempt, UseWatch
from rankwatch_server.tracking.samples import backlog, recorder
from rankwatch_server.tracking.samples.recorder import Recorder


class Rig:
    """Each node's memory is the second at which it was heard."""

    def __init__(self, db, count=1):
        self.db = db
        self.nodes = {str(n): Node(id=str(n), memory={"total_bytes": 9999}) for n in range(count)}
        self.recorder = Recorder(db, self.nodes, lambda: False)

    def hear(self, *seconds, state=NODE_STATE_ONLINE):
        for second in seconds:
            for node in self.nodes.values():
                node.state, node.last_seen_time.seconds = state, second
                node.memory.used_bytes = second
            self.recorder.take_nodes()

    def stretches(self, node_id="0"):
        (line,) = asyncio.run(of_node(self.db, self.recorder, self.nodes[node_id], 0)).timelines
        return [list(stretch.values) for stretch in line.stretches]


@pytest.fixture
def db(tmp_path):
    with contextlib.closing(Database(tmp_path / "rankwatch.db")) as opened:
        yield opened


def test_a_silence_a_long_wait_and_a_clock_set_back_each_make_a_gap(db):
    rig = Rig(db)
    rig.hear(101, 102, 102)
    rig.hear(102, state=NODE_STATE_STALE)
    rig.hear(104, 105, 120, 121, 50, 51)
    assert rig.stretches() == [[101, 102], [104, 105], [120, 121], [50, 51]]


def test_a_lost_node_is_stored_and_leaves_memory(db):
    rig = Rig(db)
    rig.hear(*range(1, 71))
    rig.hear(70, state=NODE_STATE_LOST)
    asyncio.run(rig.recorder.backlog.write())
    assert rig.recorder.unstored(Subject(node_id="0")) == []
    assert rig.stretches() == [list(range(1, 71))]


def test_very_many_nodes_and_workers_take_turns_and_get_no_gaps(db, monkeypatch):
    monkeypatch.setattr(recorder, "NODES_PER_TURN", 1)
    monkeypatch.setattr(recorder, "WORKERS_PER_TURN", 2)
    rig, attempts = Rig(db, 7), []
    for run_id, size in (("a", 1), ("b", 1), ("c", 4)):
        record = AttemptRecord(attempt={"run_id": run_id, "number": 1})
        attempts.append(attempt := TrackedAttempt(record, watch=UseWatch(Gauge(record, ()), False)))
        for rank in range(size):
            attempt.worker(rank).worker.node_id = "0"
            attempt.watch.gauge.latest.workers[rank] = {"memory_bytes": 1}
    for second in range(1, 23):
        rig.hear(second)
        for attempt in attempts:
            attempt.watch.gauge.latest.heard_at["0"] = 1000 * second
        rig.recorder.take_workers(attempts)
    assert rig.stretches("1") == [[2, 9, 16]]
    workers = [Subject("a", 1, 0), Subject("b", 1, 0), *(Subject("c", 1, n) for n in range(4))]
    times = [list(rig.recorder.unstored(worker)[0].times) for worker in workers]
    assert times == [list(range(1000 * first, 23_000, 3000)) for first in (1, 2, 3) * 2]


def test_where_points_are_rare_a_block_is_stored_before_it_is_full(db, monkeypatch):
    monkeypatch.setattr(recorder, "NODES_PER_TURN", 1)
    rig = Rig(db, 30)
    rig.hear(*range(1, 1300))
    for node_id in rig.nodes:
        blocks = rig.recorder.unstored(Subject(node_id=node_id))
        assert max(block.times[-1] - block.times[0] for block in blocks) == 570_000
    assert rig.stretches("29") == [list(range(30, 1300, 30))]


def test_while_the_disk_is_full_memory_is_bounded_and_what_is_dropped_is_a_gap(
    db, monkeypatch, caplog
):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    rig = Rig(db)
    monkeypatch.setattr(backlog, "STUCK_TRACKS", 1)
    rig.hear(*range(1, 62))
    asyncio.run(rig.recorder.backlog.write())
    with monkeypatch.context() as patch:
        patch.setattr(backlog, "add_blocks", full)
        for first in (62, 122):
            rig.hear(*range(first, first + 60))
            asyncio.run(rig.recorder.backlog.write())
    kept = [list(range(1, 61)), list(range(121, 182))]
    assert rig.stretches() == kept
    assert caplog.text.count("disk is full") == 1
    asyncio.run(rig.recorder.store_all())
    rig.recorder = Recorder(db, rig.nodes, lambda: False)
    assert rig.stretches() == kept
