"""One job takes each fault in turn. The seconds are printed; test_silences.py holds the limits."""

import pytest

from rankwatch import Cause, Confidence, FindingKind, JobState, NodeState, RunState, WorkerState
from tests.hosts.rig import RAY
from tests.hosts.training import Training

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def shared_job(rig):
    # A partition outlasts this timeout, and must not be taken for a hang.
    training = Training(rig, "faults", on_hang="restart", hang_timeout=40)
    yield training
    job = training.ready().finish()
    assert (job.state, job.actions) == (JobState.SUCCEEDED, ())


@pytest.fixture
def job(shared_job):
    return shared_job.ready()


def await_state(rig, job, host, state):
    job.timed(f"{host.name} is {state.name}", lambda: rig.node(host).state is state)


def assert_blames(failure, job, host, cause):
    rank = job.rank_on(host)
    assert (failure.cause, failure.hostname, failure.culprit_ranks) == (cause, host.name, (rank,))
    assert set(failure.victim_ranks) == {0, 1, 2} - {rank}


def test_each_rank_is_on_a_host_with_its_own_address(rig, job):
    for host in rig.hosts:
        worker, node = job.workers[host.name], rig.node(host)
        assert (worker.node_ip, worker.node_id) == (host.ip, node.id)
        assert [ray_node.id for ray_node in node.ray_nodes] == [worker.ray_node_id]
        assert "RayTrainWorker" in host.run("cat", f"/proc/{worker.pid}/cmdline")
        assert "default" not in host.run("ip", "route")


def test_a_dead_agent_is_no_failure(rig, job):
    rig.kill_agent(rig.cat)
    await_state(rig, job, rig.cat, NodeState.STALE)
    await_state(rig, job, rig.cat, NodeState.LOST)
    job.wait_for_steps()
    assert "the agent on cat has hung up" in job.show("dead_agent")
    diagnosis = rig.client.get_diagnosis(job.id)
    assert (diagnosis.run.state, job.causes_so_far()) == (RunState.RUNNING, set())
    (missing,) = (f for f in diagnosis.findings if f.kind is FindingKind.AGENT_MISSING)
    assert missing.ranks == (job.rank_on(rig.cat),)


def test_missed_events_arrive_once_and_in_order(rig, job):
    """The head is hidden, so neither its agent nor Ray can be heard while the job reports."""
    wish = job.gate.with_suffix(".report")
    rig.network.hide(rig.head)
    try:
        before, first = len(rig.client.list_reports(job.id)), job.steps()
        wish.touch()
        await_state(rig, job, rig.head, NodeState.LOST)
        job.wait_for_steps(3)
        wish.unlink()
        assert len(rig.client.list_reports(job.id)) == before
        made = job.steps() - first
    finally:
        rig.network.reveal(rig.head)
    job.start_stopwatch()
    await_state(rig, job, rig.head, NodeState.ONLINE)
    job.wait_for_steps(30)
    numbers = [event.report.number for event in job.history() if event.report]
    assert numbers == list(range(1, len(numbers) + 1))
    assert len(numbers) >= before + made - 2
    assert (rig.client.get_run(job.id).state, job.causes_so_far()) == (RunState.RUNNING, set())


def test_a_short_partition_is_named_and_then_withdrawn(rig, job):
    rig.network.cut_off(rig.cat)
    try:
        await_state(rig, job, rig.cat, NodeState.STALE)
        failure = job.timed("NODE_LOST, while its peers only wait", job.verdict)
        states = {worker.hostname: worker.state for worker in rig.client.list_workers(job.id)}
        job.show("cut_off")
    finally:
        rig.network.reconnect(rig.cat)
    assert_blames(failure, job, rig.cat, Cause.NODE_LOST)
    assert (failure.confidence, states["cat"]) == (Confidence.MEDIUM, WorkerState.LOST)
    job.start_stopwatch()
    job.timed("withdrawn after the partition healed", lambda: not job.verdict("is down"))
    # A report shows that the controller reaches every rank. Its connection may have broken.
    reports, wish = len(rig.client.list_reports(job.id)), job.gate.with_suffix(".report")
    wish.touch()
    job.timed("it goes on", lambda: job.is_retried() or rig.client.list_reports(job.id)[reports:])
    wish.unlink()
    if job.is_retried():
        assert_blames(job.verdict("it stayed up"), job, rig.cat, Cause.NODE_LOST)
    assert job.causes_so_far() == {Cause.NODE_LOST}


def test_a_long_partition_is_told_from_a_crash_once_it_heals(rig, job):
    rig.network.cut_off(rig.bee)
    try:
        job.timed("NODE_LOST, while its peers only wait", lambda: job.verdict("last sample"))
        failure = job.timed("Ray confirms it", lambda: job.verdict("Ray marked it dead"))
        job.timed("Ray retries", job.is_retried)
        job.show("given_up")
    finally:
        rig.network.reconnect(rig.bee)
    assert "down or cut off" in failure.summary
    job.start_stopwatch()
    job.timed("corrected after the partition healed", lambda: job.verdict("it stayed up"))
    corrected = job.timed("its raylet has left", lambda: job.verdict("raylet ended only later"))
    job.show("healed")
    assert_blames(corrected, job, rig.bee, Cause.NODE_LOST)
    assert (corrected.id, job.causes_so_far()) == (failure.id, {Cause.NODE_LOST})


def test_a_host_that_goes_down_is_named_at_its_peers_errors(rig, job):
    rig.cat.kill(rig.cat.processes())
    first = job.timed("NODE_LOST", lambda: job.verdict("last sample"))
    assert_blames(first, job, rig.cat, Cause.NODE_LOST)
    failure = job.timed("Ray confirms it", lambda: job.verdict("Ray marked it dead"))
    job.show("went_down")
    assert ("cat went down" in failure.summary, failure.confidence) == (True, Confidence.HIGH)
    rig.mend()
    assert_blames(job.verdict("has come back"), job, rig.cat, Cause.NODE_LOST)


def test_a_verdict_made_without_an_agent_is_corrected(rig, job):
    rig.network.hide(rig.bee)
    try:
        await_state(rig, job, rig.bee, NodeState.STALE)
        rig.bee.run("sh", "-c", f"kill -KILL {job.workers['bee'].pid}")
        blind = job.timed("Ray names the rank", lambda: job.verdict("the node was up"))
        job.show("hidden")
    finally:
        rig.network.reveal(rig.bee)
    assert_blames(blind, job, rig.bee, Cause.UNKNOWN)
    job.start_stopwatch()
    failure = job.timed("corrected", lambda: job.verdict(f"pid {job.workers['bee'].pid}"))
    job.show("revealed")
    assert (failure.id, failure.culprit_ranks) == (blind.id, blind.culprit_ranks)
    # Before Linux 6.15 an agent gets no exit status.
    assert failure.cause is (Cause.KILLED if failure.signal else Cause.UNKNOWN)


def test_a_dead_raylet(rig, job):
    rig.cat.kill(rig.cat.processes("raylet/raylet"))
    failure = job.timed("NODE_LOST", lambda: job.verdict("the raylet on cat"))
    job.show("dead_raylet")
    assert_blames(failure, job, rig.cat, Cause.NODE_LOST)
    assert rig.node(rig.cat).state is NodeState.ONLINE


def test_a_drained_host(rig, job):
    which = f"--address={rig.gcs_address}", f"--node-id={job.workers['bee'].ray_node_id}"
    why = "--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=spot reclaim"
    deadline = "--deadline-remaining-seconds=120"
    rig.head.run(*RAY, "drain-node", *which, *why, deadline, env=rig.variables())
    job.start_stopwatch()
    job.timed("draining", lambda: "draining bee" in rig.client.get_run(job.id).state_details)
    assert not job.verdict()
    job.start_stopwatch()
    for raylet in rig.bee.processes("raylet/raylet"):
        raylet.terminate()
    job.timed("PREEMPTED", lambda: job.verdict("bee was drained"))
    job.timed("Ray retries", job.is_retried)
    job.show("drained")
    assert_blames(job.verdict(), job, rig.bee, Cause.PREEMPTED)
    causes = [failure.cause for failure in rig.client.list_failures(job.id)]
    assert causes.count(Cause.PREEMPTED) == 1
