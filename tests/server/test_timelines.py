import math
import signal

import pytest

import rankwatch
from rankwatch_protos.v1 import timeline_pb2 as pb
from tests.faults.rig import rows
from tests.server.harness import TunedServer, refused
from tests.support.gpus import GIB
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun, entry
from tests.support.timelines import climb, give_gpu, report_many, values_of
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def server(tmp_path_factory, jobs_api):
    home = tmp_path_factory.mktemp("home")
    with TunedServer(home, jobs_api.address, READ_VALUES=5000) as running:
        yield running


def test_reports_have_a_stretch_for_each_attempt_and_the_loss_comes_first(server, api, agents):
    run = ScriptedRun(agents).start()
    assert api.GetReportTimelines(run_id=run.id) == pb.Timelines()
    run.report(loss=3, eval_loss=4, **dict.fromkeys("abcdef", 1))
    run.report(loss=math.inf)
    run.fail_attempt(1).start_attempt().report(loss=2)
    reply = api.GetReportTimelines(run_id=run.name)
    assert reply.metric_names == ["loss", "eval_loss", *"abcdef"]
    assert [line.name for line in reply.timelines] == reply.metric_names[:6]
    assert [s.values for s in reply.timelines[0].stretches] == [[3, math.inf], [2]]
    with rankwatch.Client(server.address, token=server.token) as client:
        (line,) = client.get_report_timelines(run.id, metric_names=["f", "none", "f"]).timelines
        assert len(client.get_report_timelines(run.id, metric_names="loss").timelines) == 1
    assert (line.name, line.measure, line.limit) == ("f", rankwatch.Measure.REPORTED, None)


def test_a_long_run_is_sampled_from_end_to_end_and_then_read_for_its_spikes(api, agents):
    run = ScriptedRun(agents).start()
    report_many(run, [{"loss": 99 if n == 1776 else 1 + n % 3} for n in range(2000)])
    reply = api.GetReportTimelines(run_id=run.id)
    times = reply.timelines[0].stretches[0].unix_seconds
    assert (times[-1] - times[0], reply.unread_report_count > 1000) == (1999, True)
    for _ in range(3):
        reply = api.GetReportTimelines(run_id=run.id)
    (stretch,) = reply.timelines[0].stretches
    assert (reply.unread_report_count, min(stretch.values), max(stretch.values)) == (0, 1, 99)
    assert len(set(stretch.unix_seconds)) == len(stretch.values) < 400


def test_a_report_from_a_mad_clock_is_still_answered(api, agents):
    run = ScriptedRun(agents).start()
    for number, seconds in enumerate((-(2**62), 2**62), 1):
        event = entry(run.controller, 1, report={"number": number, "metrics": {"loss": number}})
        event.entry.entry_time.seconds = seconds
        agents[0].send(event)
    assert values_of(api.GetReportTimelines(run_id=run.id), pb.MEASURE_REPORTED) == [1, 2]


def test_bad_requests_are_refused(api, agents):
    run = ScriptedRun(agents).start()
    with refused("INVALID_ARGUMENT", "24 at most"):
        api.GetReportTimelines(run_id=run.id, metric_names=map(str, range(25)))
    with refused("NOT_FOUND", "has no rank 2"):
        api.GetWorkerTimelines(run_id=run.id, rank=2)
    with refused("NOT_FOUND", "only attempt 1"):
        api.GetWorkerTimelines(run_id=run.id, attempt=2)
    with refused("NOT_FOUND", "no node"):
        api.GetNodeTimelines(node_id="nowhere")
    for seconds in (-1, math.nan):
        with refused("INVALID_ARGUMENT", "last_seconds"):
            api.GetNodeTimelines(node_id="node-a", last_seconds=seconds)


def test_the_climb_before_a_kill_outlives_a_restart_and_goes_with_retention(own_server):
    server = own_server
    with ScriptedAgent(server) as agent:
        run = ScriptedRun([agent])
        give_gpu(run.start(), rank=1)
        climb(server.api, run, rank=1, sizes=[GIB, 2 * GIB, 15 * GIB])
        server.api.settled_run(run.fail(1, signal.SIGKILL).id)
    assert server.end() == 0
    api = server.start().api

    worker = api.GetWorkerTimelines(run_id=run.id, rank=1)
    assert values_of(worker, pb.MEASURE_MEMORY_BYTES) == [GIB, 2 * GIB, 15 * GIB]
    assert {
        line.measure: (line.stretches[-1].values[-1], line.limit) for line in worker.timelines
    } == {
        pb.MEASURE_CPU_CORES: (1.5, 0),
        pb.MEASURE_MEMORY_BYTES: (15 * GIB, 16 * GIB),
        pb.MEASURE_SUMMED_MEMORY_BYTES: (15 * GIB, 0),
        pb.MEASURE_GPU_UTILIZATION_PERCENT: (90, 0),
        pb.MEASURE_GPU_MEMORY_BYTES: (20 * GIB, 80 * GIB),
        pb.MEASURE_HELD_GPU_MEMORY_BYTES: (20 * GIB, 80 * GIB),
    }
    with rankwatch.Client(server.address, token=server.token) as client:
        last = client.get_worker_timelines(run.id, rank=1, attempt=1, last_seconds=0.001)
        assert last.timelines[1].stretches[0].values == (15 * GIB,)
        assert client.get_worker_timelines(run.id).timelines == ()
        node = client.get_node_timelines("node-a")
    # The GPU gives no temperature, so there is no line of zeros.
    assert [(line.measure.name, line.name, line.limit) for line in node.timelines] == [
        ("CPU_CORES", "", 8),
        ("MEMORY_BYTES", "", 16 * GIB),
        ("SHM_BYTES", "", 8 * GIB),
        ("GPU_UTILIZATION_PERCENT", "GPU 0", None),
        ("GPU_MEMORY_BYTES", "GPU 0", 80 * GIB),
    ]

    assert server.end() == 0
    with TunedServer(server.home, arguments=["--keep-for", "1s"], PRUNE_SECONDS=0.1):
        wait_for(lambda: not rows(server.home / "rankwatch.db", "SELECT 1 FROM samples"))
