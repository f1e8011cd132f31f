"""Who is waited for, whether it works, and when that becomes a hang."""

import random
from unittest.mock import ANY

import pytest

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1 import pulse_pb2
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_ACTOR
from rankwatch_server.tracking import stalls
from tests.stalls.rig import (
    BACKWARD,
    LIBRARY,
    LOAD,
    LOOP,
    Pose,
    Rig,
    moving,
    reporting,
    said,
    waiting,
)
from tests.support.scripted_agent import entry

C10D = f"{LIBRARY}/torch/distributed/distributed_c10d.py"
RAY_DATA = pulse_pb2.Frame(function="next", file=f"{LIBRARY}/ray/data/iterator.py")
STUCK = {
    "asleep": (Pose(), "rank 1 is stuck at load, data.py:88"),
    "gil": (Pose(silent=True, cores=1), "rank 1 is stuck holding the GIL"),
    "stopped": (Pose(stopped=True, cores=0), "rank 1 is stopped by a signal"),
    "loader": (Pose(activity=pulse_pb2.ACTIVITY_LOADING), "rank 1 is stuck loading a batch"),
}
BUSY = {
    "saving": (Pose(activity=pulse_pb2.ACTIVITY_CHECKPOINTING, io_rate=4 << 20), "4 MiB/s"),
    "computing": (Pose(cores=1), "1.00 cores"),
    "starved of a core": (Pose(cores=0.03, delay=0.9), "busy computing"),
    "at ever other lines": (Pose(wanders=True), "keeps changing"),
    "unpickling": (Pose(silent=True, cores=1, rss_rate=5 << 20), "busy computing"),
}


def leave(rig, rank):
    ended = entry(rig.run.workers[rank], worker_ended={"outcome": "OUTCOME_SUCCEEDED"})
    rig.bodies[rank].pose = Pose((), pulse_pb2.ACTIVITY_ENDED)
    rig.run.agent_of(rank).send(ended)
    return rig


@pytest.mark.parametrize("rank", [0, 2, 4, 6])
def test_a_stall_of_one_part_of_a_large_run_is_found(monkeypatch, rank):
    monkeypatch.setattr(stalls, "RANKS_A_SECOND", 2)
    poses = {rank: Pose(), rank + 1: waiting(group="pair")}
    rig = Rig(8, nodes=8, groups={"pair": poses}).pose(*map(poses.get, range(8)))
    assert list(rig.wait(30).finding.ranks) == [rank]


@pytest.mark.parametrize(("pose", "words"), STUCK.values(), ids=STUCK)
def test_a_stuck_rank_is_named_soon_and_is_a_hang_only_past_the_limit(pose, words):
    rig = Rig(timeout=30).pose(waiting(), pose, waiting())
    assert rig.wait(4).finding is None
    assert rig.wait(3).finding.ranks == [1]
    assert words in rig.finding.summary
    assert "ranks 0, 2 waiting in all_reduce" in rig.finding.summary
    assert rig.wait(22).failure is None
    assert rig.wait(5).verdicts == [("HANG", [1])]
    assert (rig.failure.victim_ranks, rig.failure.hostname) == ([0, 2], "node-1")


@pytest.mark.parametrize(("pose", "words"), BUSY.values(), ids=BUSY)
def test_a_busy_rank_is_never_a_hang_and_its_stall_closes(pose, words):
    rig = Rig(timeout=12).pose(pose, waiting(), waiting()).wait(60)
    assert "rank 0 is busy" in rig.finding.summary
    assert words in said(rig.finding)
    assert rig.pose(moving(), moving(), moving()).wait(1).finding is None
    assert not rig.verdicts
    assert rig.record.stalled_seconds == pytest.approx(60, abs=1)
    assert rig.writes < 12


def test_work_starts_the_clock_anew():
    rig = Rig(timeout=30).pose(waiting(), Pose(), waiting()).wait(25)
    rig.bodies[1].pose.cores = 1
    rig.wait(3).bodies[1].pose.cores = 0
    assert rig.wait(25).failure is None
    assert rig.wait(10).verdicts == [("HANG", [1])]


def test_a_rank_that_polls_for_a_busy_one_is_no_hang():
    rig = Rig(timeout=12).pose(Pose(cores=1), Pose(), waiting()).wait(40)
    assert (rig.finding.ranks, rig.verdicts) == ([0, 1], [])


def test_a_poll_caught_away_from_its_sleep_is_no_work():
    rig = Rig(timeout=20).pose(waiting(), Pose(), waiting())
    for _ in range(4):
        rig.wait(5).bodies[1].pose.wanders = True
        rig.wait(1).bodies[1].pose.wanders = False
    assert rig.verdicts == [("HANG", [1])]


@pytest.mark.parametrize(("percent", "verdicts"), [(90, []), (0, [("HANG", [1])])])
def test_the_culprits_gpu_counts_as_work(percent, verdicts):
    rig = Rig(timeout=12)
    rig.tracked.latest.workers[1].worker.gpu_ids.append("GPU-1")
    rig.agents[1].sample.gpus.add(uuid="GPU-1", utilization_percent=percent)
    rig.pose(waiting(), Pose(), waiting()).wait(20)
    assert rig.verdicts == verdicts
    assert f"GPU at {percent}%" in said(rig.finding)


def test_waiting_for_ray_data_that_computes_is_no_hang():
    rig = Rig(timeout=12)
    rig.agents[0].sample.processes.add(pid=5, role=PROCESS_ROLE_ACTOR, cpu_cores=1)
    rig.pose(*[Pose((RAY_DATA, LOOP), pulse_pb2.ACTIVITY_LOADING)] * 3).wait(30)
    assert not rig.verdicts
    rig.agents[0].sample.ClearField("processes")
    assert rig.wait(15).verdicts == [("HANG", [0, 1, 2])]


def test_thresholds_scale_with_the_rhythm():
    rig = Rig(rhythm=50).pose(waiting(), Pose(), waiting())
    assert rig.wait(195).finding is None
    assert rig.wait(10).record.stall.limit_seconds == 500


def test_a_long_evaluation_in_each_epoch_is_no_stall_and_hides_none():
    rig = Rig(rhythm=120, timeout=60)
    rig.recent_rhythm = 0.1
    assert rig.pose(Pose(cores=1), waiting(), waiting()).wait(130).record.stall_count == 0
    rig.pose(moving(), moving(), moving()).wait(20).pose(waiting(), Pose(), waiting())
    assert "where 0.1 s is usual" in said(rig.wait(7).finding)
    assert rig.wait(50).verdicts == []
    assert rig.wait(8).verdicts == [("HANG", [1])]


def test_a_stall_stays_one_when_its_rank_turns_from_stuck_to_busy():
    rig = Rig(rhythm=120)
    rig.recent_rhythm = 0.1
    rig.pose(waiting(), Pose(), waiting()).wait(10)
    rig.bodies[1].pose.cores = 1
    assert "busy" in said(rig.wait(20).finding)
    assert rig.record.stall_count == 1


def test_the_jobs_own_limit_holds_however_slow_its_steps():
    rig = Rig(rhythm=50, timeout=60).pose(waiting(), Pose(), waiting())
    assert rig.wait(58).verdicts == []
    assert rig.wait(12).verdicts == [("HANG", [1])]


def test_a_loop_that_mostly_sleeps_is_no_hang_unless_a_rank_waits_for_it():
    rig = Rig(1, nodes=1, timeout=20, rhythm=None).pose(Pose(wakes=True))
    assert rig.wait(60).record.stall_count == 0
    assert rig.pose(Pose()).wait(25).verdicts == [("HANG", [0])]
    assert Rig(timeout=20).pose(waiting(), Pose(wakes=True), waiting()).wait(25).failure


def test_all_ranks_that_poll_a_stuck_dataloader_hang():
    loading = Pose(activity=pulse_pb2.ACTIVITY_LOADING, wakes=True)
    assert Rig(timeout=20).pose(*[loading] * 3).wait(25).verdicts == [("HANG", [0, 1, 2])]


def test_a_report_against_a_collective_may_be_either_sides_fault():
    failure = Rig(2, nodes=2).pose(waiting(), reporting()).wait(15).failure
    assert (failure.confidence, failure.culprit_ranks) == (pb.CONFIDENCE_MEDIUM, [1])
    assert "the same number of batches" in said(failure)


def test_a_run_with_no_job_hangs_after_five_minutes():
    rig = Rig(has_job=False).pose(waiting(), Pose(), waiting())
    assert rig.wait(295).failure is None
    assert rig.wait(10).verdicts == [("HANG", [1])]


def test_all_ranks_stuck_alike():
    rig = Rig(timeout=12).pose(Pose(), Pose(), Pose()).wait(8)
    assert rig.finding.summary == "ranks 0-2 are stuck at load, data.py:88, and no rank works"
    assert rig.wait(8).verdicts == [("HANG", [0, 1, 2])]


def test_ranks_that_all_work_or_wait_for_moving_ones_have_no_stall():
    assert Rig().pose(Pose(cores=1), Pose(cores=1), Pose()).wait(30).writes == 0
    assert Rig().pose(waiting("barrier"), moving(), moving()).wait(30).writes == 0
    assert leave(leave(Rig(), 1), 2).pose(Pose(cores=1), None, None).wait(30).writes == 0


def test_a_chain_through_several_groups_blames_its_root():
    rig = Rig(5, timeout=12, groups={"1": [2, 3], "2": [3, 4]})
    rig.pose(waiting(), waiting(), waiting(group="1"), waiting(group="2"), Pose()).wait(15)
    assert rig.verdicts == [("HANG", [4])]
    assert "rank 3 waiting in all_reduce (group 2) and ranks 0-2 elsewhere" in rig.failure.summary


def test_a_stuck_rank_that_none_waits_for_is_not_blamed():
    rig = Rig(groups={"1": [0, 1]}).pose(waiting(group="1"), Pose(), Pose()).wait(7)
    assert rig.finding.ranks == [1]


def test_a_chain_through_a_receive():
    receiving = Pose((pulse_pb2.Frame(function="recv", file=C10D), LOOP))
    rig = Rig().pose(waiting(), receiving, Pose()).wait(7)
    assert rig.finding.ranks == [2]
    assert "rank 1 at train, train.py:20: in recv" in said(rig.finding)


def test_a_rank_stopped_inside_the_collective():
    rig = Rig().pose(waiting(), waiting(stopped=True), waiting()).wait(7)
    assert rig.finding.ranks == [1]


def test_a_collective_that_all_have_entered_blames_none():
    rig = Rig(timeout=12)
    for record in rig.tracked.latest.workers.values():
        record.worker.gpu_ids.append("0")
    rig.pose(*[waiting(cores=1)] * 3).wait(15)
    assert rig.verdicts == [("HANG", [])]
    assert "none is missing" in rig.failure.summary


def test_without_counts_stacks_show_who_waits():
    rig = Rig(timeout=20)
    rig.groups_error = "the recorder is off"
    rig.pose(Pose((BACKWARD, LOOP)), Pose(), Pose((BACKWARD, LOOP))).wait(11)
    assert "load, data.py:88, with ranks 0, 2 waiting in backward" in rig.finding.summary
    assert rig.wait(12).verdicts == [("HANG", [1])]
    assert rig.failure.confidence == pb.CONFIDENCE_MEDIUM
    assert "the recorder is off" in rig.failure.blind_spots[0]


MISMATCHES = {
    "extra report": ((waiting(), reporting(), waiting()), [1], "rank 1 is in ray.train.report"),
    "skipped report": ((reporting(), waiting(), reporting()), [1], "rank 1 is in all_reduce"),
    "report on one of two": ((reporting(), waiting()), [0], "rank 0 is in ray.train.report"),
    "operation": ((waiting(), waiting("broadcast"), waiting()), [1], "rank 1 is in broadcast"),
    "shape": ((waiting(), waiting(), waiting(shape="Float[4]")), [2], "all_reduce of Float[4]"),
    "tie": ((waiting(), waiting("broadcast")), [], "while rank 1 is in broadcast"),
}


@pytest.mark.parametrize(("poses", "culprits", "words"), MISMATCHES.values(), ids=MISMATCHES)
def test_calls_that_do_not_match_need_not_wait_for_the_limit(poses, culprits, words):
    rig = Rig(len(poses)).pose(*poses).wait(13)
    assert rig.verdicts == [("COLLECTIVE_MISMATCH", culprits)]
    assert words in rig.failure.summary


def test_ranks_that_queue_behind_a_cycle_are_not_blamed():
    rig = Rig(4, groups={"1": [1, 2, 3], "2": [1, 2, 3]})
    rig.pose(waiting(), waiting(group="1"), waiting(group="1"), waiting(group="2")).wait(13)
    assert rig.verdicts == [("COLLECTIVE_MISMATCH", [3])]


@pytest.mark.parametrize("pose", [waiting(), reporting()], ids=["collective", "report"])
def test_a_rank_that_returns_early(pose):
    rig = leave(Rig().pose(pose, None, pose), 1).wait(13)
    assert rig.verdicts == [("COLLECTIVE_MISMATCH", [1])]
    assert "rank 1 returned" in rig.failure.summary


def test_a_report_that_the_controller_does_not_take_is_no_mismatch():
    rig = Rig(timeout=12).pose(reporting(), waiting(reports=1), waiting(reports=1)).wait(15)
    assert rig.verdicts == [("HANG", [])]
    assert "controller" in said(rig.failure)


def test_stacks_taken_from_outside_place_a_silent_rank_and_a_loader():
    rig = Rig().pose(waiting(), Pose(silent=True, cores=1), waiting()).wait(7)
    stacks = rig.record.stall_stacks
    group = stacks.groups.add(ranks=[1], frames=[LOAD, LOOP])
    group.loaders.add(pids=[77], frames=[LOAD], summary="__getitem__, data.py:12")
    stacks.take_time.CopyFrom(rig.record.stall.start_time)
    rig.derive()
    assert "data.py" not in said(rig.finding)  # They are not of this stall.
    stacks.stall_number = rig.record.stall.number
    rig.derive()
    assert "holding the GIL at load, data.py:88" in rig.finding.summary
    assert "pid 77, stood at __getitem__, data.py:12" in said(rig.finding)


def any_pose(rng, groups):
    if rng.random() < 0.3:
        return rng.choice(
            [moving(), reporting(), *(p for p, _ in (*STUCK.values(), *BUSY.values()))]
        )
    calls = [(name, shape) for name in ("all_reduce", "broadcast", "") for shape in ("A", "B")]
    calls = calls[: rng.choice([1, 1, 6])]
    waits = {group: rng.choice(calls) for group in rng.sample(groups, rng.randint(0, len(groups)))}
    return Pose((BACKWARD, LOOP), pulse_pb2.ACTIVITY_COLLECTIVE, waits)


def test_any_tangle_of_waits_can_be_told_and_no_busy_rank_is_hung():
    for seed in range(150):
        rng = random.Random(seed)
        groups = {name: rng.sample(range(4), rng.randint(2, 4)) for name in "12"}
        rig = Rig(4, nodes=1, timeout=6, groups=groups)
        poses = [any_pose(rng, list(body.groups)) for body in rig.bodies]
        rig.pose(*poses)
        if rng.random() < 0.2:
            leave(rig, 3)
        if failure := rig.wait(9).failure:
            blamed = [rig.bodies[rank].pose for rank in failure.culprit_ranks]
            assert not any(pose.moves or (pose, ANY) in BUSY.values() for pose in blamed), seed
            assert failure.summary == rig.finding.summary
