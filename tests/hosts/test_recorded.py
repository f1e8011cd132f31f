"""Today's rules on what the three real hosts recorded of each fault."""

import pytest

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_server.diagnosis.dossier import diagnose
from rankwatch_server.diagnosis.findings import find
from rankwatch_server.explain.exported import read_export
from tests.diagnosis.replays import said
from tests.hosts.recordings import FOLDER

LOST, HIGH, MEDIUM = pb.CAUSE_NODE_LOST, pb.CONFIDENCE_HIGH, pb.CONFIDENCE_MEDIUM
VERDICTS = {
    "cut_off": (LOST, MEDIUM, "cat", ["down or cut off", "waited for it in", "last sample: mem"]),
    "given_up": (LOST, HIGH, "bee", ["down or cut off", "Ray marked it dead: health check"]),
    "healed": (LOST, HIGH, "bee", ["it stayed up", "had kept running", "`ray start` on bee"]),
    "went_down": (LOST, HIGH, "cat", ["cat went down", "closed its connection", "lost a peer"]),
    "dead_raylet": (LOST, HIGH, "cat", ["raylet on cat was killed by SIGKILL", "itself was up"]),
    "drained": (pb.CAUSE_PREEMPTED, HIGH, "bee", ["bee was drained"]),
    "hidden": (pb.CAUSE_UNKNOWN, pb.CONFIDENCE_LOW, "bee", ["the node was up"]),
    "revealed": (pb.CAUSE_KILLED, HIGH, "bee", ["killed by SIGKILL"]),
    "head_down": (LOST, MEDIUM, "head", ["head went down, with the controller", "lost the GCS"]),
}


def load(name):
    return read_export([(FOLDER / f"{name}.jsonl").read_text()])[0]


def test_every_scenario_has_a_recording():
    assert {path.stem for path in FOLDER.iterdir()} == {*VERDICTS, "dead_agent"}


@pytest.mark.parametrize("name", VERDICTS)
def test_the_cause_the_host_and_its_ranks(name):
    dossier, (cause, confidence, host, words) = load(name), VERDICTS[name]
    (failure,) = (each for each in diagnose(dossier).failures if each.attempt)
    assert (failure.cause, failure.confidence, failure.hostname) == (cause, confidence, host)
    homes = {each.worker.world_rank: each.worker.hostname for each in dossier.case().workers}
    assert failure.culprit_ranks == [rank for rank in homes if homes[rank] == host]
    assert failure.victim_ranks == [rank for rank in homes if homes[rank] != host]
    assert [word for word in words if word not in said(failure)] == [], said(failure)
    assert failure.advice
    assert failure.HasField("occur_time")


def test_a_dead_agent_is_a_note_and_no_failure():
    dossier = load("dead_agent")
    assert not diagnose(dossier).failures
    (note,) = find(dossier.case())
    assert note.kind == pb.FINDING_KIND_AGENT_MISSING
    assert "the agent on cat has hung up" in note.evidence[0].text
