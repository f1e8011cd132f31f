"""Whatever a node's clock and sensors say, every page is served."""

import math

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_server.web.dashboard import urls
from rankwatch_server.web.dashboard.render import OUR_FAULT
from tests.dashboard.browsing import read
from tests.support import scripted_agent
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun
from tests.support.waiting import wait_for

FIRST_SECOND, LAST_SECOND = -62_135_596_800, 253_402_300_799


def fill(message, real, whole, depth=0):
    """Sets every number below it, and gives every enum a value of a newer agent's."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and not field.message_type.GetOptions().map_entry and depth < 4:
            if hasattr(value, "add"):
                value = value[0] if value else value.add()
            fill(value, real, whole, depth + 1)
        elif field.enum_type and isinstance(value, int):
            setattr(message, field.name, 99)
        elif isinstance(value, float):
            setattr(message, field.name, real)
        elif field.name.endswith("_bytes"):
            setattr(message, field.name, whole)
        elif field.name == "nanos":
            setattr(message, field.name, 999_999_999)
        elif field.name == "seconds":
            setattr(message, field.name, min(whole, LAST_SECOND))


def visit(server, agent, run):
    paths = [urls.runs(), urls.cluster(), urls.node(agent.node_id), urls.workers(run.id)]
    paths += [urls.worker(run.id, 1, 0), urls.log(run.id, "controller"), urls.stacks(run.id)]
    for path in (*paths, urls.run(run.id, colour="gpu")):
        assert OUR_FAULT not in read(server, path), server.output()
    server.api.GetTop()


@pytest.mark.parametrize(("real", "whole"), [(math.nan, 0), (math.inf, 2**63 - 1), (-1.0, 1)])
def test_odd_readings(server, real, whole):
    with ScriptedAgent(server, f"odd/{real}", node_id=f"id-{real}") as agent:
        run = ScriptedRun([agent], name="../a.b/{c}").start()
        run.report(loss=real)
        agent.sample.processes.add(pid=run.workers[0].pid)
        agent.sample.gpus.add(uuid="GPU-0")
        fill(agent.sample, real, whole)
        wait_for(lambda: server.api.GetWorkerTimelines(run_id=run.id).timelines)
        visit(server, agent, run)


@pytest.mark.parametrize("seconds", [FIRST_SECOND, LAST_SECOND])
def test_a_clock_at_an_end_of_the_calendar(server, agents, monkeypatch, seconds):
    monkeypatch.setattr(scripted_agent, "now", lambda: Timestamp(seconds=seconds))
    run = ScriptedRun(agents).start()
    run.report(loss=1)
    run.succeed()
    visit(server, agents[0], run)
