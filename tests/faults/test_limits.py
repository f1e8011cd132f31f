"""Greedy and slow callers, against the real server."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor, as_completed, wait

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from rankwatch_protos import limits
from rankwatch_protos.v1 import run_pb2
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.quotas import KINDS, Throttle
from tests.faults.rig import MANUAL, EagerAgent, reports, rows
from tests.server.harness import METHODS, Api, TunedServer, refused
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun
from tests.support.waiting import wait_for

MIB = 1 << 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    small = {"WATCH_STREAMS": 3, "ANONYMOUS_STREAMS": 2, "LOG_LINE_CALLS": 2}
    small |= {"LOG_BYTES_PER_SECOND": MIB, "EVENT_BYTES": MIB}
    with TunedServer(tmp_path_factory.mktemp("home"), **small) as running:
        yield running


def admitted_watch(api):
    """The server notices a moment later that an earlier one has hung up."""

    def attempt():
        with contextlib.suppress(grpc.RpcError):
            next(call := api.WatchEvents())
            return [call]

    return wait_for(attempt)[0]


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.isupper()])
def test_the_manual_states_each_limit(name):
    value = getattr(limits, name)
    assert (format_bytes(value) if "BYTES" in name else f"{value:,}") in MANUAL


def test_every_stream_is_counted():
    services = health_pb2.DESCRIPTOR.services_by_name, reflection_pb2.DESCRIPTOR.services_by_name
    standard = [method for each in services for one in each.values() for method in one.methods]
    streams = {
        method.name
        for method in (*METHODS.values(), *standard)
        if method.client_streaming or method.server_streaming
    }
    assert streams == set(KINDS)


def test_a_throttle_passes_a_seconds_worth_and_then_keeps_its_rate():
    throttle = Throttle(100)
    assert [throttle.delay(50, 1000) for _ in range(4)] == [0, 0, 0.5, 1]
    assert [throttle.delay(100, 2000) for _ in range(2)] == [0, 1]


def test_a_message_past_the_limit_is_refused(server):
    with refused("NOT_FOUND"):
        server.api.GetNode(node_id="x" * (limits.MESSAGE_BYTES - 100))
    with refused("RESOURCE_EXHAUSTED", "larger than max", str(limits.MESSAGE_BYTES)):
        server.api.GetNode(node_id="x" * limits.MESSAGE_BYTES)


def test_a_stream_past_the_limit_is_refused_until_one_ends(server):
    api = server.api
    calls = [admitted_watch(api) for _ in range(3)]
    with refused("RESOURCE_EXHAUSTED", "3 streams open for watches"):
        next(api.WatchEvents())
    with ScriptedAgent(server) as agent:
        assert api.GetNode(node_id=agent.node_id)
    calls.pop().cancel()
    for call in (*calls, admitted_watch(api)):
        call.cancel()


def test_streams_that_take_no_token_are_counted_too(server):
    health, request = (
        health_pb2_grpc.HealthStub(server.api.channel),
        health_pb2.HealthCheckRequest(),
    )
    reflect = reflection_pb2_grpc.ServerReflectionStub(server.api.channel).ServerReflectionInfo
    listing = [reflection_pb2.ServerReflectionRequest(list_services="")]

    def reflects():
        with contextlib.suppress(grpc.RpcError):
            return list(reflect(iter(listing), timeout=30))

    calls = [health.Watch(request, timeout=30) for _ in range(2)]
    assert [next(call).status for call in calls] == [health_pb2.HealthCheckResponse.SERVING] * 2
    with refused("RESOURCE_EXHAUSTED", "2 streams open for health watches and reflection"):
        next(reflect(iter(listing), timeout=30))
    assert health.Check(request, timeout=30).status == health_pb2.HealthCheckResponse.SERVING
    for call in calls:
        call.cancel()
    wait_for(reflects)


def test_a_call_for_lines_past_the_limit_is_refused_until_one_ends(server):
    api = server.api
    with ThreadPoolExecutor() as pool, ScriptedAgent(server, "deaf") as agent:
        rank = {"run_id": ScriptedRun([agent]).start().id, "rank": 0}
        agent.ignores_commands = True
        waiting = [pool.submit(api.GetLogLines, **rank) for _ in range(3)]
        with refused("RESOURCE_EXHAUSTED", "lines of logs for 2 calls"):
            next(as_completed(waiting)).result()
        assert sum(call.done() for call in waiting) == 1
        agent.ignores_commands = False
        agent.connect()
        wait(waiting)
        assert api.GetLogLines(**rank).at_end


def test_a_log_past_its_rate_is_slowed_and_whole(server):
    with ScriptedAgent(server, "talks") as agent:
        run, text = ScriptedRun([agent]).start(), "step 1 loss 0.5\n" * (MIB // 8)
        agent.files[run.logs[0].stdout_path] = text.encode()
        began = time.monotonic()
        assert "".join(c.text for c in server.api.StreamLog(run_id=run.id, rank=0)) == text
        assert time.monotonic() - began > 0.7


def test_a_watcher_that_does_not_read_costs_little_and_misses_nothing(server):
    with (
        ScriptedAgent(server, "watched") as agent,
        contextlib.closing(Api(server.address, f"Bearer {server.token}")) as own,
    ):
        run = ScriptedRun([agent]).start()
        slow, process = admitted_watch(own), psutil.Process(server.process.pid)
        for number in range(1, 61):
            agent.send(*reports(run, [number], size=MIB))
            if number == 15:
                before = process.memory_info().rss
        assert process.memory_info().rss - before < 30 * MIB
        run.succeed()
        assert list(server.api.WatchRun(run_id=run.id))[-1].events[-1].run.settled
        numbers = []
        while numbers[-1:] != [60]:
            numbers += [e.report.number for e in next(slow).events if e.HasField("report")]
        assert numbers == list(range(1, 61))


def test_a_flooding_agent_is_slowed_and_holds_up_nobody(server):
    with EagerAgent(server, "floods") as flooder, ScriptedAgent(server, "calm") as calm:
        first = flooder.acknowledged
        flooder.pour([AgentEvent() for _ in range(15 * limits.EVENTS_PER_SECOND)])
        wait_for(lambda: flooder.acknowledged > first)
        run = ScriptedRun([calm]).start().succeed()
        assert server.api.settled_run(run.id).state == run_pb2.RUN_STATE_SUCCEEDED
        assert flooder.acknowledged < flooder.sent[-1].sequence


def test_sigterm_under_load_leaves_one_whole_file_with_all_that_was_acknowledged(tmp_path):
    with TunedServer(tmp_path) as server, EagerAgent(server) as agent:
        run = ScriptedRun([agent]).start()
        with contextlib.closing(Api(server.address, f"Bearer {server.token}")) as own:
            watcher, first = admitted_watch(own), agent.acknowledged
            for start in range(1, 10_000, 1000):
                agent.pour(reports(run, range(start, start + 1000)))
            wait_for(lambda: agent.acknowledged > first)
            assert server.end(signal.SIGTERM) == 0
            with pytest.raises(grpc.RpcError) as caught:
                list(watcher)
    assert caught.value.code().name in ("UNAVAILABLE", "CANCELLED")
    assert "ERROR" not in server.output()
    assert [path.name for path in tmp_path.glob("rankwatch.db*")] == ["rankwatch.db"]
    stored = rows(tmp_path / "rankwatch.db", "SELECT number FROM reports ORDER BY number")
    assert stored == list(zip(range(1, len(stored) + 1)))
    assert len(stored) >= agent.acknowledged - first
