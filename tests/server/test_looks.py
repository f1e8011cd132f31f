"""What changes when the server watches very many ranks, and what must not."""

import asyncio
import contextlib
import math
import resource
import sqlite3
import threading
from collections import Counter

import psutil
import pytest

from benchmarks.fleet import Fleet, Shape
from rankwatch_protos.v1.records_pb2 import WorkerRecord
from rankwatch_protos.v1.run_service_pb2 import Event
from rankwatch_server.store import database, rows
from rankwatch_server.store.database import Database, used_bytes
from rankwatch_server.store.schema import migrate
from rankwatch_server.tracking import looks
from tests.placement.use_rig import GIB, Rig
from tests.server.harness import TunedServer
from tests.support.waiting import wait_for


def counting(done, steps=3):
    for step in range(steps):
        if step:
            yield
        done.append(step)
    return True


def test_a_look_of_one_part_ends_at_once():
    done, changes = [], []
    looks.Looks().take("a", counting(done, 1), lambda: True, lambda: changes.append(1))
    assert (done, changes) == ([0], [1])


def test_a_long_look_lets_others_in_and_is_not_begun_twice():
    async def main():
        under_way, done, ended = looks.Looks(), [], asyncio.Event()
        for _ in range(2):
            under_way.take("a", counting(done), lambda: True, ended.set)
        assert done == [0]
        await ended.wait()
        assert done == [0, 1, 2]

    asyncio.run(main())


def test_looks_take_turns_and_the_loop_turns_between_any_two_parts():
    async def main():
        under_way, done, ended = looks.Looks(), [], asyncio.Queue()
        for key in "abc":
            under_way.take(key, counting(done), lambda: True, lambda: ended.put_nowait(1))
        counts = [len(done)]
        while ended.qsize() < 3:
            await asyncio.sleep(0)
            counts.append(len(done))
        return done, sorted(set(counts))

    assert asyncio.run(main()) == ([0, 0, 0, 1, 1, 1, 2, 2, 2], [3, 4, 5, 6, 7, 8, 9])


@pytest.mark.parametrize("seconds", [4, 20])
def test_turns_that_begin_together_are_spread_and_keep_their_period(seconds):
    first = [looks.next_turn(1000.0, seconds, number) for number in range(2048)]
    in_each_second = Counter(math.ceil(turn - 1000) for turn in first)
    assert set(in_each_second) == set(range(1, seconds + 1))
    assert max(in_each_second.values()) < 1.05 * 2048 / seconds
    later = [looks.next_turn(turn + 0.9, seconds, number) for number, turn in enumerate(first)]
    assert later == pytest.approx([turn + seconds for turn in first])


def test_a_call_that_has_arrived_counts_as_a_query_for_a_moment(tmp_path, monkeypatch):
    with contextlib.closing(Database(tmp_path / "db")) as db:
        db.expect_query()
        assert wait_for(lambda: not db.is_queried())
        monkeypatch.setattr(database, "APPROACH_SECONDS", 60)
        db.expect_query()
        assert db.is_queried()


def test_a_look_is_dropped_once_its_attempt_has_ended():
    async def main():
        done, asked = [], asyncio.Event()
        looks.Looks().take("a", counting(done), asked.set, pytest.fail)
        await asked.wait()
        await asyncio.sleep(0)
        assert done == [0]
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


def test_a_look_gives_way_to_queries_but_not_for_ever(monkeypatch):
    async def main(is_queried):
        done, ended, seen = [], asyncio.Event(), []

        def ask():
            seen.append(len(done))
            return is_queried(len(seen))

        looks.Looks(ask).take("a", counting(done), lambda: True, ended.set)
        await ended.wait()
        return seen

    monkeypatch.setattr(looks, "COURTESY_SECONDS", 60)
    assert asyncio.run(main(lambda asked: asked <= 3)) == [1, 1, 1, 1, 2]
    monkeypatch.setattr(looks, "COURTESY_SECONDS", 0.02)
    assert set(asyncio.run(main(lambda asked: True))) == {1}


def test_many_looks_give_way_together_and_not_one_after_another(monkeypatch):
    async def main():
        done, asked, ended = [], [], asyncio.Queue()
        under_way = looks.Looks(lambda: asked.append(1) or True)
        for key in range(20):
            under_way.take(key, counting(done, 2), lambda: True, lambda: ended.put_nowait(1))
        for _ in range(20):
            await ended.get()
        return len(asked)

    monkeypatch.setattr(looks, "COURTESY_SECONDS", 10 * looks.BREATH_SECONDS)
    assert asyncio.run(main()) <= 2 * 20


@pytest.mark.parametrize("wanted", [0, 2047, 2048, 4999, 5000])
def test_a_glance_in_parts_misses_none(wanted):
    assert looks.finish(looks.any_of(lambda n: n == wanted, range(5000))) == (wanted < 5000)


def test_a_chore_and_a_query_never_wait_long_for_each_other(tmp_path):
    async def main(db):
        for slow, quick in (db.read_aside, db.read), (db.read, db.read_aside):
            release = threading.Event()
            held = asyncio.create_task(slow(lambda _, release=release: release.wait(60)))
            await asyncio.sleep(0)
            assert db.is_queried() == (slow == db.read)
            assert await quick(used_bytes) > 0
            release.set()
            assert await held

    with contextlib.closing(Database(tmp_path / "db")) as db:
        asyncio.run(main(db))
        assert not db.is_queried()


def test_figures_that_are_saved_in_slices_all_reach_the_disk(tmp_path):
    with (
        TunedServer(tmp_path, SLICE_RANKS=3, STORE_SECONDS=0.5) as server,
        Fleet(server.address, server.token, Shape(2, 4, 4, sample_seconds=0.1)) as fleet,
        contextlib.closing(sqlite3.connect(tmp_path / "rankwatch.db")) as db,
    ):
        fleet.start()

        def are_stored():
            records = rows.load(db, WorkerRecord, "SELECT body FROM workers")
            return sum(r.use.watched_seconds > 0 and r.HasField("progress") for r in records) == 8

        assert wait_for(are_stored)


def test_parts_split_no_group():
    assert list(looks.in_parts([[1, 2], [3, 4], [5], [6]], 3)) == [[1, 2, 3, 4], [5, 6]]


def test_a_run_in_many_parts_is_read_as_a_whole():
    homes = [name for name in "abcdefgh" for _ in range(80)]
    rig = Rig(homes).use(cores=1, memory=GIB).use(639, cores=3, memory=GIB).watch(2)
    placement = rig.end().placement()
    assert (placement.peak.cpu_cores, placement.workers[639].peak.cpu_cores) == (642, 3)
    assert [node.peak.cpu_cores for node in placement.nodes] == [80] * 7 + [82]


def test_in_a_crowd_use_is_read_less_often_and_all_the_time_still_counts():
    rig = Rig("a", cpus=2).use(cores=6)
    rig.tracked.crowd = 16_384
    rig.watch().use(cores=9).watch(30).use(cores=6).watch(130)
    (gauge,) = rig.attempt.watch.gauge.workers.values()
    assert (gauge.peak["cpu_cores"], gauge.watched_seconds) == (6, 160)
    assert rig.kinds == ["OVER_REQUEST"]


def test_joined_statements_store_the_same():
    workers = [
        WorkerRecord(worker={"run_id": "r", "world_rank": n % 400, "pid": n}) for n in range(500)
    ]
    events = [rows.add_event(Event(worker=record.worker), "", "r") for record in workers]
    deletes = [("DELETE FROM workers WHERE rank = ?", (rank,)) for rank in (7, 8)]
    statements, dumps = [*map(rows.put_worker, workers), *events, *deletes], []
    for version in statements, list(rows.joined(statements)):
        migrate(db := sqlite3.connect(":memory:"), "test")
        for statement in version:
            assert len(statement[1]) <= 999
            db.execute(*statement)
        dumps.append(list(db.iterdump()))
    assert dumps[0] == dumps[1]
    assert len(version) < 10


def test_the_server_takes_more_agents_than_the_soft_limit_on_files(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(512, soft), hard))
    try:
        with TunedServer(tmp_path) as server:
            limits = psutil.Process(server.process.pid).rlimit(resource.RLIMIT_NOFILE)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert limits == (hard, hard)
