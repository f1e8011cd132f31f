"""Each rank's progress, on simulated jobs."""

import pytest

from rankwatch_protos.v1 import node_pb2, pulse_pb2
from tests.pace.rig import Rig
from tests.pace.simulation import Job


def test_rates_follow_the_present_and_ranks_in_step_never_lag():
    job = Job()
    job.run(1)
    assert job.run(30, lambda: any(job.progress(r).collective_lag for r in range(3))) is None
    assert job.progress(0).collectives_per_second == pytest.approx(9.5, rel=0.03)
    job.slow(1, by=1, activity="loading").run(25)
    fast, slow = job.progress(0), job.progress(1)
    assert fast.current
    assert fast.collectives_per_second == pytest.approx(4.8, rel=0.03)
    assert (fast.shares.waiting, slow.shares.loading) == pytest.approx((0.5, 0.5), abs=0.06)


def test_the_rank_that_is_awaited_lags():
    job = Job()
    job.run(10)
    job.pause(1, 100).run(30)
    ranks = [job.progress(rank) for rank in range(3)]
    assert [each.collective_lag for each in ranks] == [0, 1, 0]
    assert [each.collectives_per_second for each in ranks] == [0, 0, 0]
    assert ranks[0].activity == pulse_pb2.ACTIVITY_COLLECTIVE


def test_counts_that_sends_inflate_are_no_lag():
    rig = Rig("ab")
    for second in range(1, 10):
        rig.moment = second
        counts = [{"groups": [{"name": "0", "entered": second * n}]} for n in (2, 4)]
        rig.hear({rank: pulse_pb2.Pulse(beat=beat) for rank, beat in enumerate(counts)})
        rig.watch()
    assert (rig.progress(0).HasField("collective_lag"), rig.progress(0).collective_lag) == (True, 0)


def test_a_silent_node_s_ranks_are_as_last_known():
    job = Job()
    job.run(10)
    count = job.progress(1).collective_count
    job.nodes["b"].state = node_pb2.NODE_STATE_STALE
    job.run(10)
    last = job.progress(1)
    assert (last.current, last.collective_count, last.activity) == (False, count, 0)
    assert job.progress(0).collective_count > count


def test_a_silent_hook_is_not_current_and_a_rank_with_no_word_is_unknown():
    rig = Rig("ab")
    beat = {"groups": [{"name": "0", "entered": 7}], "activity": "ACTIVITY_COMPUTING"}
    rig.hear({0: pulse_pb2.Pulse(beat=beat, silent_seconds=9), 1: pulse_pb2.Pulse()})
    rig.watch()
    silent = rig.progress(0)
    assert [field.name for field, _ in silent.ListFields()] == ["collective_count"]
    assert rig.progress(1) is None


def test_the_last_word_is_stored_with_the_whole_attempt_s_rate():
    job = Job()
    job.run(20)
    job.slow(1, by=1).run(20)
    count = job.progress(2).collective_count
    job.end()
    stored = job.attempt.workers[2].progress
    assert (stored.current, stored.collective_count, job.progress(2)) == (False, count, None)
    assert stored.collectives_per_second == pytest.approx(7.2, rel=0.05)


@pytest.mark.parametrize(("activity", "is_known"), [("COMPUTING", False), ("ENDED", True)])
def test_a_rank_that_was_heard_only_at_its_start_has_no_counts_of_zero(activity, is_known):
    rig = Rig("a")
    rig.hear(
        {0: pulse_pb2.Pulse(beat={"uptime_seconds": 0.01, "activity": f"ACTIVITY_{activity}"})}
    )
    rig.watch()
    assert rig.progress(0).collective_count == 0
    rig.end()
    assert rig.attempt.workers[0].HasField("progress") == is_known
