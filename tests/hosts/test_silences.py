"""What a silence comes to, and by when. Rank 2 is on cat."""

import signal

import pytest

from rankwatch_protos import clock
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1 import run_pb2
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED, Subject
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, NODE_STATE_STALE
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_RAYLET, ExceptionInfo
from tests.diagnosis.replays import said
from tests.hosts.world import Clock, World
from tests.support.scripted_agent import VALUE_ERROR, entry, exited

REAPED = ExceptionInfo(
    type="ray.exceptions.ActorDiedError",
    message="The actor is dead because its worker process has died. Worker exit type: SYSTEM_ERROR",
)


@pytest.fixture
def time(monkeypatch):
    monkeypatch.setattr(clock, "time", made := Clock())
    return made


@pytest.fixture
def world(time):
    return World(time)


@pytest.fixture
def cat(world):
    return world.agents[2]


def kill_raylet(agent, status=signal.SIGKILL):
    death = exited(Subject(role=PROCESS_ROLE_RAYLET, pid=50), status)
    death.ClearField("subject")
    death.exit.ray_node_id = agent.ray_node_id
    agent.send(death)


def is_lost(failure, *ranks):
    return (failure.cause, failure.culprit_ranks) == (pb.CAUSE_NODE_LOST, list(ranks))


@pytest.mark.parametrize("phase", [0, 0.25, 0.5, 0.75])
@pytest.mark.parametrize("ray_answers", [True, False])
def test_stale_within_5_s_and_lost_within_20_while_peers_only_wait(world, cat, phase, ray_answers):
    world.wait(phase)
    cat.fall_silent()
    world.block()
    if not ray_answers:
        world.nodes.take_fates({})
    world.wait(2.75)
    assert world.nodes.by_id["cat"].state == NODE_STATE_ONLINE
    assert world.wait(2.25) is None
    assert world.nodes.by_id["cat"].state == NODE_STATE_STALE
    failure = world.wait(15)
    assert is_lost(failure, 2)
    assert (failure.confidence, failure.victim_ranks) == (pb.CONFIDENCE_MEDIUM, [0, 1])
    figures = "memory 12 GiB of 16 GiB, GPUs 90% busy, the hottest GPU at 88 °C, rank 2 at 3 GiB"
    assert figures in said(failure)
    assert ("could not be asked" in said(failure)) != ray_answers
    assert world.tracked.latest.workers[2].worker.state == run_pb2.WORKER_STATE_LOST


def test_a_partition_that_heals_in_time_explains_no_later_death(world, cat):
    cat.fall_silent()
    world.block()
    assert is_lost(world.wait(25), 2)
    cat.connect()
    assert world.wait(0.25) is None
    world.unblock()
    world.wait(3)
    world.script.fail_attempt(2, signal.SIGKILL)
    assert world.wait(1).cause == pb.CAUSE_KILLED


def test_a_connection_can_break_after_the_partition_has_healed(world, cat):
    cat.fall_silent()
    world.block()
    world.wait(25)
    cat.connect()
    world.unblock()
    assert world.wait(10) is None
    world.end_attempt(2)
    assert "cat was cut off" in world.wait(1).summary


@pytest.mark.parametrize(("delay", "is_named"), [(0, True), (10, True), (30, False)])
def test_long_usual_pauses_excuse_only_a_wait_that_begins_later(world, cat, delay, is_named):
    world.rhythm_seconds = 120
    cat.fall_silent()
    world.wait(delay)
    world.block()
    assert (world.wait(20 - delay if is_named else 50) is not None) == is_named


@pytest.mark.parametrize("how", ["die", "fall_silent"])
def test_a_silent_agent_is_no_failure_while_the_ranks_move(world, cat, how):
    getattr(cat, how)()
    world.wait(100)
    world.block()
    world.wait(30)
    assert (world.causes, world.tracked.record.run.state) == (set(), run_pb2.RUN_STATE_RUNNING)
    (note,) = (f for f in world.tracked.record.findings if f.kind == pb.FINDING_KIND_AGENT_MISSING)
    assert note.ranks == [2]
    assert ("hung up" in note.evidence[0].text) == (how == "die")


def test_a_wait_proves_nothing_of_a_node_whose_agent_hung_up(world, cat):
    cat.die()
    world.block()
    world.wait(30)
    assert not world.causes


def test_a_node_that_passes_rays_checks_for_long_was_not_lost(world, cat):
    cat.fall_silent()
    world.block()
    assert is_lost(world.wait(60), 2)
    assert world.wait(35) is None


def test_peers_errors_confirm_it_at_once(world, cat):
    cat.die()
    world.lose_a_peer(0, 1)
    assert "cat went down" in world.wait(0.25).summary
    world.end_attempt(2)
    world.wait(15)
    world.ray_says("UNANSWERING", cat, message="missed its heartbeats")
    failure = world.wait(0.25)
    assert (failure.confidence, world.causes) == (pb.CONFIDENCE_HIGH, {pb.CAUSE_NODE_LOST})
    cat.connect(restarted=True)
    assert "has come back" in world.wait(1).summary


def test_several_nodes_go_together(world, cat):
    for agent in world.agents[1:]:
        agent.fall_silent()
    world.block()
    failure = world.wait(20)
    assert is_lost(failure, 1, 2)
    assert "(and cat, with rank 2)" in failure.summary


def test_another_ranks_failure_is_not_laid_on_a_silent_node(world, cat):
    cat.die()
    world.wait(10)
    ending = {"outcome": OUTCOME_FAILED, "exception": VALUE_ERROR}
    world.agents[1].send(entry(world.script.workers[1], worker_ended=ending))
    world.lose_a_peer(0)
    assert world.wait(30).culprit_ranks == [1]
    assert world.causes == {pb.CAUSE_USER_EXCEPTION}


def test_a_rank_that_died_unseen_is_not_a_lost_node(world, cat):
    cat.fall_silent()
    world.wait(10)
    cat.send(exited(world.script.workers[2], signal.SIGKILL))
    world.end_attempt(2, REAPED)
    world.lose_a_peer(0, 1)
    assert world.wait(20).cause == pb.CAUSE_UNKNOWN
    cat.connect()
    assert world.wait(1).cause == pb.CAUSE_KILLED


@pytest.mark.parametrize(
    ("raylet_first", "words"), [(True, "raylet on cat was killed"), (False, "it stayed up")]
)
def test_the_order_of_events_corrects_the_verdict(world, cat, raylet_first, words):
    cat.fall_silent()
    world.block()
    if raylet_first:
        kill_raylet(cat)
    world.wait(60)
    world.ray_says("UNANSWERING", cat)
    world.end_attempt(2)
    assert "down or cut off" in world.wait(5).summary
    if not raylet_first:
        kill_raylet(cat, 1)
    cat.send(exited(world.script.workers[2], 1))
    cat.connect()
    failure = world.wait(1)
    assert is_lost(failure, 2)
    assert words in failure.summary


def test_ray_gives_up_a_node_whose_agent_is_heard(world, cat):
    world.ray_says("UNANSWERING", cat)
    assert "though the machine is up" in world.wait(0.25).summary


@pytest.mark.parametrize(
    ("notice", "end", "cause"),
    [
        ("DRAINING", "STOPPED", pb.CAUSE_PREEMPTED),
        ("DRAINING", "UNANSWERING", pb.CAUSE_PREEMPTED),
        ("ALIVE", "DRAINED", pb.CAUSE_PREEMPTED),
        ("ALIVE", "STOPPED", pb.CAUSE_NODE_LOST),
    ],
)
def test_a_drain(world, cat, notice, end, cause):
    world.ray_says(notice, cat)
    assert world.wait(5) is None
    assert ("draining cat" in world.tracked.record.run.state_details) == (notice == "DRAINING")
    kill_raylet(cat, 0)
    cat.send(exited(world.script.workers[2], 1))
    world.ray_says(end, cat)
    world.end_attempt(2)
    failure = world.wait(1)
    assert (failure.cause, failure.culprit_ranks) == (cause, [2])


@pytest.mark.parametrize("end", ["DRAINED", "STOPPED", "UNANSWERING"])
@pytest.mark.parametrize("was_hidden", [False, True])
def test_what_befalls_a_node_later_changes_no_old_verdict(world, cat, end, was_hidden):
    if was_hidden:
        cat.fall_silent()
        world.wait(6)
    cat.send(exited(world.script.workers[2], signal.SIGKILL))
    world.end_attempt(2, REAPED)
    world.wait(5)
    cat.connect()
    world.wait(10)
    cat.die()
    world.ray_says(end, cat)
    assert world.wait(30).cause == pb.CAUSE_KILLED


@pytest.mark.parametrize(("gcs_answers", "host"), [(False, "head"), (True, "cat")])
def test_raylets_that_outlive_a_head_with_no_ranks_are_not_the_cause(time, gcs_answers, host):
    world = World(time, spare_the_head=True)
    head, _, cat = world.agents
    head.fall_silent()
    if not gcs_answers:
        world.nodes.take_fates({})
    assert world.wait(60) is None
    kill_raylet(cat, 1)
    cat.send(exited(world.script.workers[2], 1))
    failure = world.wait(1)
    assert (failure.cause, failure.hostname) == (pb.CAUSE_NODE_LOST, host)
