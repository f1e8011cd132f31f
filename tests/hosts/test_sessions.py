"""The head goes down, Ray is started anew, and at last nothing of the cluster is left."""

import pytest

from rankwatch import Cause, JobState, NodeState, SessionState
from tests.hosts.training import SECONDS, Training
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def story(client, job_id):
    workers = [(w.world_rank, w.hostname, w.pid, w.state) for w in client.list_workers(job_id)]
    run = client.get_run(job_id)
    return run.id, run.session_id, run.state, workers, client.list_reports(job_id)


def log(client, job_id, **which):
    return "".join(chunk.text for chunk in client.logs(job_id, **which))


def test_old_runs_and_their_logs_outlast_their_cluster(rig):
    client = rig.client
    finished = Training(rig, "finished").ready()
    old = finished.finish()
    assert old.state is JobState.SUCCEEDED
    before = story(client, old.id)

    cut_short = Training(rig, "cut-short", spare_the_head=True).ready()
    rig.head.kill(rig.head.processes())
    cut_short.timed("LOST", lambda: "head, with its" in client.get_job(cut_short.id).state_details)
    failure = cut_short.timed("NODE_LOST", lambda: cut_short.verdict("head went down"))
    cut_short.show("head_down")
    assert (failure.cause, failure.victim_ranks) == (Cause.NODE_LOST, (0, 1))

    rig.mend()
    ended = client.wait(cut_short.id, timeout=SECONDS)
    print(rig.cli("why", ended.id))
    assert ended.state in (JobState.FAILED, JobState.LOST)
    assert cut_short.verdict().summary == failure.summary
    new = rig.wait_for_ray(rig.head).session_id
    states = {new: SessionState.ACTIVE, old.session_id: SessionState.ENDED}
    wait_for(lambda: {s.id: s.state for s in client.list_sessions()} == states, what="two sessions")

    try:
        for host in rig.hosts:
            host.kill(host.processes())
        wait_for(lambda: all(rig.node(h).state is not NodeState.ONLINE for h in rig.hosts))
        assert story(client, old.id) == before
        assert "the driver begins" in log(client, old.id)
        assert "worker group" in log(client, old.id, controller=True)
        for rank in range(3):
            assert f"rank {rank} is done" in log(client, old.id, rank=rank)
    finally:
        rig.mend()
