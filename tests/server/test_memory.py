"""What keeps a server's memory bounded while one run lasts for weeks, or it falls behind."""

import asyncio
import copy
import gc
import itertools
import random
import signal
import weakref
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.fleet import Fleet, Shape
from rankwatch_protos.v1.pulse_pb2 import Pulse
from rankwatch_protos.v1.records_pb2 import JobRecord, WorkerRecord
from rankwatch_server import garbage
from rankwatch_server.diagnosis.pace.tallies import read
from rankwatch_server.in_place import overwrite
from rankwatch_server.tracking import findings
from rankwatch_server.tracking.derive import derive
from rankwatch_server.tracking.family import Family
from rankwatch_server.tracking.nodes import Nodes
from rankwatch_server.tracking.run_state import derive_run
from rankwatch_server.tracking.sessions import Sessions
from tests.placement.use_rig import GIB, Rig
from tests.server.harness import TunedServer
from tests.support.waiting import wait_for


def assert_takes_no_memory(action, times):
    before = psutil.Process().memory_info().rss
    for _ in range(times):
        action()
    assert psutil.Process().memory_info().rss - before < 4 << 20


def some_record(chance):
    def maybe(**fields):
        return {name: value for name, value in fields.items() if chance.random() < 0.7}

    def number():
        return chance.randrange(3)

    shares, custom = maybe(waiting=number(), loading=number()), maybe(a=number(), b=number())
    return WorkerRecord(
        **maybe(
            use=maybe(peak=maybe(cpu_cores=number()), gpu_uuids=["GPU-1"] * number()),
            progress=maybe(report_count=number(), report_lag=number(), shares=shares),
            worker=maybe(hostname="a" * number(), requested={"custom": custom}),
            returned=bool(number()),
        )
    )


def test_overwriting_gives_what_copying_does():
    chance, target = random.Random(1), WorkerRecord()
    for _ in range(2000):
        source = some_record(chance)
        overwrite(target, copy.deepcopy(source))
        assert target == source


def test_storing_a_workers_figures_for_weeks_takes_no_memory():
    rig = Rig("a").use(cores=1, memory=GIB).watch(2)
    gauge, records = rig.attempt.watch.gauge, list(rig.attempt.workers.values())
    gauge.workers[0].gpu_uuids = ["GPU-" + "0" * 2000]
    assert_takes_no_memory(lambda: gauge.store_workers(records), 20_000)
    assert list(records[0].use.gpu_uuids) == gauge.workers[0].gpu_uuids


def test_deriving_a_run_that_has_restarted_takes_no_memory():
    rig = Rig("a" * 50)
    for record in rig.attempt.workers.values():
        record.worker.exception.type = "Error" * 30
    rig.start_attempt("a")
    dossier = rig.tracked.dossier(None, rig.nodes)
    assert_takes_no_memory(lambda: derive_run(rig.tracked, dossier, out_of_sight=False), 1500)
    assert rig.tracked.attempts[1].workers[49].worker.state_details.startswith("raised ErrorError")


@pytest.mark.parametrize("source", ["its run", "its stop"])
def test_deriving_a_job_whose_state_has_details_takes_no_memory(source):
    rig, long = Rig("a"), "long " * 4000
    record = JobRecord(job={"id": "job"}, ray={"status": "RUNNING"})
    if source == "its stop":
        record.stop_requested, record.recovery.stop_reason = True, long
    run = rig.tracked.record.run
    run.settled, run.state_details = True, long
    rig.tracked.record.ending.SetInParent()
    family, nodes, sessions = Family(record, {"run": rig.tracked}), Nodes(()), Sessions(())
    assert_takes_no_memory(lambda: derive(family, nodes, sessions), 4000)
    assert record.job.state_details.endswith(long)


def test_ranks_that_keep_step_share_their_counts():
    pulses = (Pulse(beat={"groups": [{"name": "0", "entered": count}]}) for count in (7, 8, 7))
    first, ahead, last = (read(pulse).entered for pulse in pulses)
    assert (first, ahead) == ({"0": 7}, {"0": 8})
    assert last is first


def test_a_pressure_that_lasts_is_reworded_rarely_unless_little_time_is_left(monkeypatch):
    rig, clock = Rig("a"), SimpleNamespace(monotonic=lambda: moment)
    monkeypatch.setattr(findings, "time", clock)
    family, pid = Family(None, {"run": rig.tracked}), rig.attempt.workers[0].worker.pid
    trend = rig.nodes["a"].memory_trends.add(memory={"total_bytes": 1000 * GIB}, pids=[pid])
    summaries = []
    for moment in range(1, 4301):
        trend.memory.used_bytes = (910 + moment % 83) * GIB
        trend.growth_bytes_per_second = GIB * (moment > 4200)
        findings.derive_pressure(family, rig.nodes)
        summaries.append(rig.tracked.record.findings[0].summary)
    young, old, urgent = summaries[:50], summaries[3600:4200], summaries[4200:4250]
    assert [len(list(itertools.groupby(its))) for its in (young, old, urgent)] == [50, 11, 50]


@pytest.mark.parametrize("is_old", [False, True])
def test_garbage_is_collected_however_little_there_is(monkeypatch, is_old):
    class Loop:
        pass

    async def main():
        loop, gone = Loop(), asyncio.Event()
        loop.itself = loop
        weakref.finalize(loop, gone.set)
        if is_old:
            gc.collect()
        del loop
        collecting = asyncio.create_task(garbage.collect_garbage())
        await asyncio.wait_for(gone.wait(), 30)
        collecting.cancel()
        return gone.is_set()

    monkeypatch.setattr(garbage, "YOUNG_SECONDS", 0.001)
    gc.disable()
    try:
        assert asyncio.run(main())
    finally:
        gc.enable()


def test_a_server_that_falls_behind_is_sent_few_old_samples(tmp_path):
    with (
        TunedServer(tmp_path) as server,
        Fleet(server.address, server.token, Shape(1, sample_seconds=0.005)) as fleet,
    ):
        fleet.start()
        server.process.send_signal(signal.SIGSTOP)
        try:
            counts = [fleet.sample_count()]

            def has_stopped_sending():
                counts.append(fleet.sample_count())
                return len(counts) > 5 and counts[-1] == counts[-5]

            wait_for(has_stopped_sending)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert counts[-1] - counts[0] <= 16
        assert wait_for(lambda: fleet.sample_count() > counts[-1] + 16)
