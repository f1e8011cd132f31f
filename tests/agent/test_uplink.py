"""The stream to the server: backoff, resuming, and a real server that restarts."""

import asyncio
import contextlib
import gc
import random
import signal

import grpc
import pytest
import uvloop

from rankwatch_agent import uplink as module
from rankwatch_agent.sampler import node_id
from rankwatch_agent.spool import Spool
from rankwatch_agent.uplink import Uplink, retry_delay
from rankwatch_hook.journal import Journal
from rankwatch_protos.channels import Endpoint
from rankwatch_protos.v1 import agent_pb2 as pb
from rankwatch_protos.v1.agent_pb2_grpc import add_AgentServiceServicer_to_server
from rankwatch_protos.v1.node_pb2 import Node
from tests.agent.loops import until
from tests.support.daemons import Agent, Server
from tests.support.waiting import wait_for


@pytest.mark.parametrize(("failures", "bound"), [(0, 0.25), (1, 0.5), (3, 2), (4, 4), (10**6, 4)])
def test_delays_spread_over_the_upper_half_of_a_doubling_bound(failures, bound, monkeypatch):
    monkeypatch.setattr(module, "random", random.Random(1))
    delays = [retry_delay(failures) for _ in range(300)]
    assert bound / 2 <= min(delays) < bound * 0.55
    assert bound * 0.95 < max(delays) <= bound


class Peer:
    """A server that notes what each link brings, and says what the test puts in its outbox."""

    def __init__(self):
        self.links = []
        self.outbox = asyncio.Queue()
        self.refusal = ""

    async def Link(self, requests, context):
        received = []
        self.links.append(received)
        if self.refusal:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, self.refusal)

        async def receive():
            async for request in requests:
                received.append(request)

        receiving = asyncio.create_task(receive())
        try:
            while (response := await self.outbox.get()) is not None:
                yield response
        finally:
            receiving.cancel()

    def say(self, **fields):
        self.outbox.put_nowait(pb.LinkResponse(**fields))

    async def heard(self, link, count):
        await until(lambda: len(self.links) > link and len(self.links[link]) >= count, seconds=10)
        return self.links[link]


async def obey(command):
    if command.HasField("inspect"):
        await asyncio.sleep(command.inspect.limit_seconds)
    if command.HasField("end_job"):
        raise RuntimeError("a bug")
    return pb.CommandResult(id=command.id)


@pytest.fixture
def linked(tmp_path, monkeypatch):
    """Runs a scenario with an uplink that dials a Peer."""
    monkeypatch.setattr(module, "retry_delay", lambda failures: 0.01)

    async def run(scenario, locate):
        peer, server = Peer(), grpc.aio.server()
        add_AgentServiceServicer_to_server(peer, server)
        endpoint = Endpoint(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "token")
        await server.start()
        with contextlib.closing(Spool(tmp_path / "spool.db")) as spool:
            hello = pb.Hello(node_id="n")
            uplink = Uplink(lambda: locate(endpoint), hello, spool, obey)
            task = asyncio.create_task(uplink.run())
            try:
                await scenario(peer, uplink, spool)
                assert not task.done()
            finally:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
                await server.stop(None)

    return lambda scenario, locate=lambda endpoint: endpoint: uvloop.run(run(scenario, locate))


def test_events_resume_after_the_acknowledged_and_only_the_latest_sample_goes(linked):
    async def scenario(peer, uplink, spool):
        events = [pb.AgentEvent(session_id=name) for name in "abc"]
        for event in events:
            spool.append(event)
            uplink.offer(Node(hostname=event.session_id))
        peer.say(acknowledged_sequence=0)
        hello, batch, sample = await peer.heard(0, 3)
        assert (hello.hello.node_id, sample.sample.hostname) == ("n", "c")
        assert list(batch.events.events) == events
        peer.outbox.put_nowait(None)
        await peer.heard(1, 1)
        peer.say(acknowledged_sequence=events[0].sequence)
        _, batch = await peer.heard(1, 2)
        assert list(batch.events.events) == spool.after(0) == events[1:]

    linked(scenario)


def test_a_closed_link_takes_nothing_from_the_next(linked):
    async def scenario(peer, uplink, spool):
        for link in range(3):
            await peer.heard(link, 1)
            peer.say(acknowledged_sequence=0)
            peer.say(command=pb.Command(id=link + 7))
            assert (await peer.heard(link, 2))[1].result.id == link + 7
            peer.outbox.put_nowait(None)

    linked(scenario)


def test_a_slow_command_holds_up_no_event_sample_or_other_command(linked):
    async def scenario(peer, uplink, spool):
        peer.say(acknowledged_sequence=0)
        peer.say(command=pb.Command(id=1, inspect={"limit_seconds": 600}))
        peer.say(command=pb.Command(id=2))
        assert (await peer.heard(0, 2))[1].result.id == 2
        spool.append(pb.AgentEvent())
        uplink.offer(Node())
        assert [r.WhichOneof("kind") for r in (await peer.heard(0, 4))[2:]] == ["events", "sample"]

    linked(scenario)


def test_a_result_gets_through_though_a_sample_is_always_waiting(linked, monkeypatch):
    async def scenario(peer, uplink, spool):
        def request(**fields):
            uplink.offer(Node())
            return pb.LinkRequest(**fields)

        monkeypatch.setattr(module, "LinkRequest", request)
        uplink.offer(Node())
        peer.say(acknowledged_sequence=0)
        peer.say(command=pb.Command(id=2))
        received = await peer.heard(0, 2)
        await until(lambda: any(each.result.id for each in received), seconds=10)
        assert {each.WhichOneof("kind") for each in received[1:]} == {"sample", "result"}

    linked(scenario)


def test_a_late_result_does_not_reach_the_next_link(linked):
    async def scenario(peer, uplink, spool):
        for number in (1, 2):
            await peer.heard(number - 1, 1)
            peer.say(acknowledged_sequence=0)
            peer.say(command=pb.Command(id=number, inspect={"limit_seconds": 0.3}))
            if number == 1:
                peer.outbox.put_nowait(None)
        assert (await peer.heard(1, 2))[1].result.id == 2

    linked(scenario)


def test_a_command_that_fails_is_answered_and_the_link_stays(linked):
    async def scenario(peer, uplink, spool):
        peer.say(acknowledged_sequence=0)
        peer.say(command=pb.Command(id=1, end_job={}))
        assert "a bug" in (await peer.heard(0, 2))[1].result.error

    linked(scenario)


def test_a_refusal_is_logged_once_in_the_servers_words(linked, caplog):
    async def scenario(peer, uplink, spool):
        peer.refusal = "the token is wrong"
        await peer.heard(30, 0)

    linked(scenario)
    # gRPC can lose the reason, so the first line may have none.
    reasons = [message.partition(": ")[2] for message in caplog.messages]
    assert reasons in (["the token is wrong; retrying"], ["", "the token is wrong; retrying"])


def test_a_call_that_fails_as_the_agent_stops_logs_no_traceback(linked, caplog, monkeypatch):
    async def fail_when_cancelled(*_):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        raise grpc.RpcError

    monkeypatch.setattr(Uplink, "_receive", fail_when_cancelled)
    linked(lambda peer, uplink, spool: peer.heard(0, 1))
    gc.collect()
    assert caplog.messages == []


def test_a_fault_in_sending_is_logged_and_the_link_is_made_again(linked, caplog):
    async def scenario(peer, uplink, spool):
        spool.after = lambda sequence: 1 / 0
        peer.say(acknowledged_sequence=0)
        await peer.heard(1, 1)

    linked(scenario)
    assert "division by zero" in caplog.text


def test_settings_that_are_bad_for_a_while_do_not_end_the_agent(linked, caplog):
    calls = []

    def locate(endpoint):
        calls.append(endpoint)
        if len(calls) <= 2:
            raise ValueError("the address is garbled")
        return endpoint

    linked(lambda peer, uplink, spool: peer.heard(0, 1), locate)
    assert caplog.text.count("the address is garbled") == 1


def test_a_real_agent_delivers_across_restarts_of_both_ends(tmp_path, session_dir):
    home = tmp_path / "home"
    with contextlib.closing(Spool(home / "agents" / f"{node_id('test-node')}.db")) as spool:
        spool.remember_session(str(session_dir))

    def start_run(name):
        subject = {"role": "PROCESS_ROLE_CONTROLLER", "run_id": name * 32}
        Journal(str(session_dir), subject).write("run_started", {"id": name * 32, "name": name})

    def wait_for_runs(*names):
        with server.client() as client:

            def ours():
                return sorted(
                    r.name for r in client.list_runs() if r.session_id == session_dir.name
                )

            wait_for(lambda: ours() == list(names), what=f"runs {names}")
            (node,) = wait_for(lambda: [n for n in client.list_nodes() if n.state.name == "ONLINE"])
            assert node.id == node_id("test-node")

    with Server(home) as server, Agent(home) as agent:
        start_run("a")
        wait_for_runs("a")
        server.end(signal.SIGKILL)
        agent.wait_for_line("no link to the server")
        start_run("b")
        server.start()
        wait_for_runs("a", "b")
        agent.end(signal.SIGKILL)
        start_run("c")
        agent.start()
        wait_for_runs("a", "b", "c")
        assert agent.end(signal.SIGINT) == 0
        assert server.token not in agent.log.read_text()
