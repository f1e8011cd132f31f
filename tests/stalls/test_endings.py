"""What becomes of a stall or a hang: it resolves, is ended, times out, or goes out of sight."""

import signal

import pytest

from rankwatch_protos.v1 import run_pb2 as pb
from rankwatch_protos.v1.journal_pb2 import OUTCOME_ABORTED, OUTCOME_FAILED, Ending
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_STALE
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_server.diagnosis.stalls import ENDED_BY_US, standing_hang
from rankwatch_server.diagnosis.stalls.sights import look
from rankwatch_server.tracking import stalls
from rankwatch_server.tracking.stalls import StallWatch
from tests.stalls.rig import Pose, Rig, moving, said, waiting
from tests.support.scripted_agent import entry, exited

HANG = [("HANG", [1])]
TIMEOUT = ExceptionInfo(
    type="RuntimeError",
    message="[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 3000ms for recv operation",
)
LOST_PEER = ExceptionInfo(type="RuntimeError", message="[gloo] Connection closed by peer")
OURS = ExceptionInfo(type="RuntimeError", message=f"{ENDED_BY_US}rank 1 is stuck")


def stuck(seconds, timeout=12, pose=None):
    return Rig(timeout=timeout).pose(waiting(), pose or Pose(), waiting()).wait(seconds)


def raises(rig, rank, error):
    ending = Ending(outcome=OUTCOME_FAILED, exception=error)
    rig.run.agent_of(rank).send(entry(rig.run.workers[rank], worker_ended=ending))


def end_attempt(rig, outcome, error=None):
    ending = Ending(outcome=outcome, exception=error)
    rig.agents[0].send(entry(rig.run.controller, rig.run.attempt, attempt_ended=ending))


def kill_all(rig):
    for rank, subject in enumerate(rig.run.workers):
        rig.run.agent_of(rank).send(exited(subject, signal.SIGKILL))


def restart_server(rig):
    rig.watch, rig.tracked.latest.glimpse = StallWatch(), None
    for number in range(3):
        rig.silence(number, NODE_STATE_STALE)
    rig.wait(3)
    for agent in reversed(rig.agents):
        agent.silent = False
        rig.wait(1)


def test_a_hung_attempt_still_runs_and_the_verdict_goes_when_it_moves():
    rig = stuck(15)
    culprit, first = rig.tracked.latest.workers[1].worker, rig.failure
    assert (rig.record.attempt.state, culprit.state, culprit.blame) == (
        pb.ATTEMPT_STATE_RUNNING,
        pb.WORKER_STATE_RUNNING,
        pb.BLAME_CULPRIT,
    )
    assert standing_hang(rig.record, rig.family.failures.values()) == first
    assert 'File "/job/data.py", line 88, in load' in first.traceback
    rig.pose(moving(), moving(), moving()).wait(1)
    assert (rig.failure, rig.finding, culprit.blame) == (None, None, pb.BLAME_UNSPECIFIED)
    assert rig.pose(waiting(), Pose(), waiting()).wait(15).record.stall.number == 2
    assert rig.failure.id != first.id


def test_a_culprit_that_takes_up_work_is_no_longer_hung():
    rig = stuck(15)
    rig.bodies[1].pose.cores = 1
    assert rig.wait(2).failure is None
    assert "busy" in rig.finding.summary


@pytest.mark.parametrize("kills_come_first", [False, True])
def test_our_own_ending_leaves_the_verdict(kills_come_first):
    rig = stuck(15)
    rig.job.recovery.ended_attempts.append(f"{rig.run.id}/1")
    if not kills_come_first:
        end_attempt(rig, OUTCOME_FAILED, OURS)
    raises(rig, 0, LOST_PEER)
    kill_all(rig)
    rig.pose(moving(), moving(), moving()).wait(2)
    end_attempt(rig, OUTCOME_FAILED, OURS)
    assert rig.record.attempt.state == pb.ATTEMPT_STATE_FAILED
    rig.run.start_attempt()
    rig.take_workers()
    assert rig.finding is None
    rig.run.succeed()
    assert (rig.verdicts, rig.failure.attempt) == (HANG, 1)


def test_an_ending_that_overtakes_the_withdrawal_is_not_the_users_error():
    rig = stuck(15).pose(moving(), moving(), moving()).wait(9)
    end_attempt(rig, OUTCOME_FAILED, OURS)
    assert [cause for cause, _ in rig.verdicts] == ["HANG", "HANG"]
    assert "moved again" in said(rig.failure)


@pytest.mark.parametrize("aborts", [False, True])
@pytest.mark.parametrize(
    ("reason", "state"), [("", pb.RUN_STATE_STOPPED), ("hung", pb.RUN_STATE_FAILED)]
)
def test_a_stop_leaves_the_verdict(aborts, reason, state):
    rig = stuck(15)
    rig.job.stop_requested, rig.job.recovery.stop_reason = True, reason
    if aborts:
        end_attempt(rig, OUTCOME_ABORTED)
        rig.run.end(OUTCOME_ABORTED)
    kill_all(rig)
    rig.agents[0].send(exited(rig.run.controller, signal.SIGKILL))
    assert (rig.verdicts, rig.tracked.record.run.state) == (HANG, state)
    assert rig.failure.culprit_ranks == [1]


def test_a_stop_before_the_limit_keeps_the_finding_and_makes_no_failure():
    rig = stuck(7)
    rig.job.stop_requested = True
    rig.wait(20)
    kill_all(rig)
    assert (rig.finding.ranks, rig.verdicts) == ([1], [])


def test_a_fault_of_its_own_outranks_the_hang_before_it():
    rig = stuck(15)
    rig.run.fail(1)
    assert rig.verdicts[-1] == ("USER_EXCEPTION", [1])
    assert "before that, rank 1 is stuck" in said(rig.failure)


@pytest.mark.parametrize("seconds", [3, 8, 15])
def test_torchs_timeout_blames_the_rank_that_never_arrived(seconds):
    rig = stuck(seconds).pose(Pose(), None, Pose()).wait(seconds < 12)
    raises(rig, 0, TIMEOUT)
    raises(rig, 2, LOST_PEER)
    rig.run.fail(0, TIMEOUT)
    assert rig.verdicts == HANG
    assert "load, data.py:88" in rig.failure.summary
    assert "timed out" in said(rig.failure) or "Timed out" in said(rig.failure)


def test_a_timeout_behind_a_busy_rank_advises_a_longer_one():
    rig = stuck(20, pose=Pose(cores=1))
    rig.run.fail(0, TIMEOUT)
    assert rig.failure.summary.startswith("rank 1 is busy at load, data.py:88 and never arrived")
    assert "raise the timeout" in said(rig.failure)


def test_a_silent_node_is_unknown_and_never_a_hang():
    rig = Rig(timeout=12).silence(1, NODE_STATE_LOST).pose(waiting(), Pose(), waiting()).wait(60)
    assert "perhaps for rank 1, which can't be seen" in rig.finding.summary
    assert not rig.verdicts
    assert Rig().silence(1, NODE_STATE_LOST).pose(Pose(), Pose(), Pose()).wait(30).writes == 0


def test_time_out_of_sight_does_not_count_towards_the_limit():
    rig = stuck(10, timeout=30).silence(1, NODE_STATE_STALE).wait(14)
    assert rig.finding.ranks == [1]
    assert "can't be seen" in rig.silence(1, NODE_STATE_LOST).wait(60).finding.summary
    rig.agents[1].silent = False
    assert (rig.wait(10).finding.ranks, rig.verdicts) == ([1], [])
    assert rig.wait(15).verdicts == HANG


def test_a_hang_outlasts_its_nodes_silence_until_the_others_move():
    rig = stuck(15).silence(1, NODE_STATE_LOST).wait(30)
    assert rig.failure.culprit_ranks == [1]
    assert rig.pose(moving(), moving(), moving()).wait(1).failure is None


def test_a_stall_and_its_clock_survive_a_restart_of_the_server():
    rig = stuck(40, timeout=60)
    restart_server(rig)
    assert rig.wait(10).failure is None
    assert rig.wait(30).verdicts == HANG
    assert (rig.record.stall.number, rig.record.stall_count) == (1, 1)
    writes, failure = rig.writes, rig.failure
    restart_server(rig)
    assert (rig.wait(6).writes, rig.failure) == (writes, failure)


def test_a_hang_that_ended_while_the_server_was_down_is_withdrawn():
    rig = stuck(30).pose(waiting(), Pose(cores=1), waiting())
    restart_server(rig)
    assert rig.failure is None
    assert rig.wait(5).record.stall.number == 2


def test_a_silent_node_costs_no_close_look_while_the_others_move(monkeypatch):
    rig, views = Rig().silence(1, NODE_STATE_STALE), []
    monkeypatch.setattr(rig.nodes, "is_silent", lambda node_id: node_id == rig.agents[1].name)
    monkeypatch.setattr(stalls, "look", lambda case: views.append(look(case)) or views[-1])
    rig.derive()
    assert rig.wait(10).tracked.latest.record.absences[0].silent
    assert not views
    assert "can't be seen" in rig.pose(waiting(), None, waiting()).wait(7).finding.summary
