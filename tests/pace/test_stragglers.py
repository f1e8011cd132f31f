"""STRAGGLER, on simulated jobs."""

import math
import re

import pytest

from rankwatch_protos.v1 import failure_pb2, gpu_pb2, node_pb2, pulse_pb2
from rankwatch_server.diagnosis.pace import tallies
from tests.pace.measure import JOBS, PAIRS, detect, false_alarms
from tests.pace.simulation import Job


def slowed(*ranks, homes="abc", by=0.25, activity="computing", **shape):
    job = Job(homes, **shape)
    job.run(30)
    return job.slow(*ranks, by=by, activity=activity)


def words(job):
    job.run(15)
    finding = job.finding()
    return "\n".join([finding.summary, *(each.text for each in finding.evidence), *finding.advice])


@pytest.mark.parametrize("after", [0, 40])
@pytest.mark.parametrize("name", [name for name in JOBS if "60%" not in name])
def test_steps_that_are_a_fifth_slower_are_seen_in_time(name, after):
    took, allowed = detect(0, after, **JOBS[name])
    assert took <= allowed


@pytest.mark.parametrize("name", JOBS)
def test_noise_and_pauses_raise_nothing(name):
    assert false_alarms(0, 200, **JOBS[name]) == 0


@pytest.mark.parametrize(
    ("by", "cost"), [(0.25, r"2\d% slower"), (2, r"(2\.9|3\.\d) times as long")]
)
def test_it_says_what_the_rank_costs(by, cost):
    job = slowed(1, by=by)
    job.run(45)
    finding = job.finding()
    assert (finding.ranks, finding.node_id) == ([1], "b")
    assert re.match(rf"rank 1 on b makes steps about {cost}", finding.summary)
    minutes = int(re.search(r"costs (\d+) min of each hour", finding.summary)[1])
    assert minutes == pytest.approx(60 * by / (1 + by), abs=2)
    assert finding.summary.endswith("no reason is evident")


@pytest.mark.parametrize("seed", range(3))
def test_an_evaluation_before_each_report_makes_no_straggler(seed):
    job = Job(seed=seed)
    job.report_every, job.evaluation_seconds = 40, 2
    assert job.run(120, until=job.finding) is None


def test_data_loading_is_named():
    assert "the likely reason is data loading\n" in words(slowed(1, activity="loading"))


def test_a_rank_that_waits_for_a_core_has_a_busy_neighbour():
    job = slowed(1, activity="delayed")
    job.nodes["b"].cpu.MergeFrom(node_pb2.Cpu(core_count=8, used_cores=7.9))
    assert re.search(r"is a busy neighbour\n(.|\n)*7.9 of the 8 cores", words(job))


@pytest.mark.parametrize(
    ("homes", "reason"), [("abc", "the likely reason is CPU throttling"), ("bbb", "no reason")]
)
def test_a_quota_is_a_reason_unless_it_holds_the_others_too(homes, reason):
    job = slowed(1, homes=homes)
    job.nodes["b"].ray_nodes[0].cpu_quota.MergeFrom(node_pb2.CpuQuota(cores=2, throttled_share=0.7))
    assert reason in words(job)


@pytest.mark.parametrize(
    ("throttle", "reason"), [("SOFTWARE_THERMAL", "is a hot GPU"), ("POWER_CAP", "no reason")]
)
def test_a_hot_gpu_is_a_reason_and_one_at_full_power_is_not(throttle, reason):
    job = slowed(1)
    job.attempt.workers[1].worker.gpu_ids.append("0")
    throttling = gpu_pb2.Throttling(reasons=[f"THROTTLE_REASON_{throttle}"])
    job.nodes["b"].gpus.add(index=0, uuid="GPU-b", temperature_celsius=91, throttling=throttling)
    assert reason in words(job)


def test_a_stranger_on_its_gpu_is_a_reason():
    job = slowed(1)
    job.tracked.record.findings.add(kind=failure_pb2.FINDING_KIND_GPU_FOREIGN_PROCESS, ranks=[1])
    assert "a busy neighbour on its GPU" in words(job)


def test_a_whole_node_is_one_finding():
    job = slowed(4, 5, 6, 7, homes="aaaabbbb")
    assert words(job).startswith("ranks 4-7 on b make steps")


def test_a_rank_is_found_through_the_groups_between():
    job = slowed(3, homes="abcd", rounds=PAIRS)
    job.run(30)
    assert job.history == [[3]]


def test_teams_that_never_meet_are_not_compared():
    job = Job("abcd", rounds=[{"0": range(4)}])
    job.run(1)
    job.rounds = [{"1": (0, 1), "2": (2, 3)}]
    job.slow(0, 1, by=1, activity="collective").run(120)
    assert job.history == []
    job.slow(3, by=0.3).run(15)
    assert job.history == [[3]]


def test_one_of_many_ranks():
    job = Job([f"node-{rank // 8}" for rank in range(512)], step=0.5).slow(300)
    job.run(18)
    assert job.history == [[300]]


@pytest.mark.parametrize("activity", ["computing", "checkpointing"])
@pytest.mark.parametrize(("after", "seconds"), [(0, 25), (30, 2), (30, 8), (30, 60)])
def test_a_slow_first_step_or_a_pause_raises_nothing(after, seconds, activity):
    job = Job()
    job.run(after)
    job.pause(0, seconds, activity).run(seconds + 45)
    assert job.history == []


def test_a_rank_that_evaluates_each_minute_raises_nothing():
    job = Job()
    for _ in range(4):
        job.pause(0, 20).run(60)
    assert job.history == []


def test_a_few_slow_seconds_raise_nothing():
    job = slowed(1, by=2)
    job.run(4)
    job.extra.clear()
    job.run(45)
    assert job.history == []


@pytest.mark.parametrize("activity", ["delayed", "loading"])
def test_a_machine_that_is_slow_for_all_raises_nothing(activity):
    job = slowed(0, 1, 2, by=1.5, activity=activity)
    job.jitter = 0.4
    job.run(120)
    assert job.history == []


@pytest.mark.parametrize("ranks", [[0], [0, 1, 2]])
def test_saving_often_makes_nobody_a_straggler(ranks):
    job = slowed(*ranks, by=0.5, activity="checkpointing")
    job.run(60)
    assert job.history == []


def test_it_stays_through_a_stall_and_closes_once_when_it_is_over():
    job = slowed(1, by=0.2)
    job.run(150)
    job.pause(2, 40).run(60)
    assert job.history == [[1]]
    job.extra.clear()
    assert job.run(25, lambda: not job.slow_ranks)
    job.run(120)
    assert job.history == [[1], []]
    assert job.saves < job.moment / 8


@pytest.mark.parametrize("by", [0.05, 0.09, 0.13])
def test_a_rank_near_the_limit_does_not_flap(by):
    job = slowed(1, by=by)
    job.run(400)
    assert job.history in ([], [[1]])


def test_another_rank_takes_over():
    job = slowed(1)
    job.run(60)
    job.extra.clear()
    job.slow(2, by=0.25).run(60)
    assert job.slow_ranks == [2]


def test_it_outlasts_a_silent_node_and_a_restart_of_the_server():
    job = slowed(1)
    job.run(15)
    job.nodes["b"].state = node_pb2.NODE_STATE_STALE
    job.run(40)
    job.nodes["b"].state = node_pb2.NODE_STATE_ONLINE
    job.restart_server()
    job.run(40)
    assert job.history == [[1]]
    job.extra.clear()
    job.restart_server()
    assert job.run(30, lambda: not job.slow_ranks)


def test_it_is_kept_at_the_end_and_a_new_attempt_starts_without_it():
    job = slowed(1)
    job.run(15)
    job.end_attempt("FAILED")
    job.watch()
    assert job.slow_ranks == [1]
    job.start_attempt()
    job.watch()
    assert job.slow_ranks == []


def test_a_rank_whose_waits_are_not_seen_is_not_accused():
    job = Job(transfer=0.5)
    pulse = job.hooks[1].pulse

    def blind(moment):
        beat = pulse(moment).beat
        spent = {"computing_seconds": beat.uptime_seconds}
        return pulse_pb2.Pulse(beat={"groups_error": "no recorder", "spent": spent})

    job.hooks[1].pulse = blind
    job.run(60)
    assert job.history == []
    assert not job.progress(1).HasField("collective_count")
    assert not job.progress(1).shares.HasField("waiting")


@pytest.mark.parametrize("figure", [math.nan, math.inf, -5, 1e300])
def test_a_hook_that_talks_nonsense_is_unknown_and_hides_nothing(figure):
    job = Job("abcd").slow(1, by=0.3)
    job.hooks[3].pulse = lambda _: pulse_pb2.Pulse(beat={"spent": {"computing_seconds": figure}})
    job.run(15)
    assert (job.history, job.progress(3)) == ([[1]], None)


@pytest.mark.parametrize("seed", range(3))
def test_among_16384_ranks_it_takes_longer_and_no_time_is_lost(seed):
    job = Job(seed=seed, step=0.5)
    job.tracked.crowd = 16_384
    job.run(400)
    assert (job.history, job.attempt.record.pace.unheard_seconds) == ([], 0)
    assert job.slow(1, by=0.25).run(120, until=lambda: job.slow_ranks == [1])


def test_sums_that_wrap_around_change_nothing(monkeypatch):
    def said():
        job = slowed(1)
        job.run(30)
        return words(job)

    expected = said()
    monkeypatch.setattr(tallies, "WRAP", (1 << 16) - 1)  # After 65 s.
    assert said() == expected
