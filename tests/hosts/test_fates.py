"""What the real server makes of the GCS's word on nodes, and of a link that closes."""

import pytest

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.gcs_pb2 import GcsNodeInfos
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED
from rankwatch_server.gcs.reading import DEAD, DRAINING
from tests.diagnosis.replays import said
from tests.hosts.world import RESET
from tests.server.harness import TunedServer
from tests.support.gcs import Gcs, ray_id
from tests.support.jobs_api import JobsApi
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun, entry
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def gcs():
    with Gcs() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def server(tmp_path_factory, gcs):
    home, flags = tmp_path_factory.mktemp("home"), ["--ray-gcs-address", gcs.address]
    with JobsApi() as ray, TunedServer(home, ray.address, flags, GCS_POLL_SECONDS=0.05) as running:
        yield running


def verdict(server, run, words):
    def found():
        failures = server.api.ListFailures(run_id=run.id).failures
        return next((failure for failure in failures if words in said(failure)), None)

    return wait_for(found, what=words)


@pytest.mark.parametrize(
    ("reason", "drained", "cause", "words"),
    [
        (2, False, pb.CAUSE_NODE_LOST, "Ray marked it dead: its own words"),
        (1, False, pb.CAUSE_NODE_LOST, "Ray was stopped on"),
        (1, True, pb.CAUSE_PREEMPTED, "was drained"),
        (3, False, pb.CAUSE_PREEMPTED, "told to drain it: its own words"),
        (99, False, pb.CAUSE_NODE_LOST, "Ray marked it dead"),
    ],
)
def test_rays_reason_reaches_the_verdict(server, gcs, reason, drained, cause, words):
    name = f"node-{reason}-{drained}"
    node = gcs.add_node(name, CPU=1)
    with ScriptedAgent(server, name) as agent:
        agent.ray_node_id = ray_id(name)
        run = ScriptedRun([agent], workers=1).start()
        if drained:
            node.status = DRAINING
            wait_for(lambda: "draining" in server.api.GetRun(run_id=run.id).state_details)
        death = {"reason": reason, "reason_message": "its own\nwords"}
        infos = GcsNodeInfos(node_info_list=[{"node_id": node.node_id, "death_info": death}])
        gcs.fixed_answers["GetAllNodeInfo"] = infos.SerializeToString()
        node.status = DEAD
        failure = verdict(server, run, words)
    assert (failure.cause, failure.culprit_ranks, failure.hostname) == (cause, [0], name)


def test_a_verdict_on_a_closed_link_outlasts_a_restart_of_the_server(server):
    with ScriptedAgent(server, "stays") as stays:
        with ScriptedAgent(server, "goes") as goes:
            run = ScriptedRun([stays, goes]).start()
        ending = {"outcome": OUTCOME_FAILED, "exception": RESET}
        stays.send(entry(run.workers[0], worker_ended=ending))
        before = verdict(server, run, "goes went down, with rank 1")
        assert "last sample: memory 2 GiB of 16 GiB" in said(before)
        server.crash_and_restart()
        stays.connect()
        run.report(loss=1)
        assert verdict(server, run, "goes").summary == before.summary
