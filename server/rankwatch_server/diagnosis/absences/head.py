"""The loss of a head that held no rank. It shows when the other raylets give up on it."""

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_server.diagnosis import ranks
from rankwatch_server.diagnosis.absences.proof import Suspect, seconds_between
from rankwatch_server.diagnosis.absences.words import agents_word
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.figures.curves import format_seconds

# By default a raylet waits 60 s for the GCS.
SOONEST_SECONDS = 30.0


def head_lost(case: Case) -> pb.Failure | None:
    absence = case.attempt.head_absence
    if not absence.HasField("doubt_time") or absence.fate.kind:
        return None
    raylet, sample = ranks.raylet_died(case), absence.last_sample
    if raylet is None or raylet.cause != pb.CAUSE_NODE_LOST or raylet.signal_name == "SIGKILL":
        return None
    if (delay := seconds_between(sample.last_seen_time, raylet.occur_time)) < SOONEST_SECONDS:
        return None
    if absence.agent_survived:
        how = "was cut off from the network"
    elif absence.hung_up or absence.HasField("agent_survived"):
        how = "went down"
    else:
        how = "is down or cut off from the network"
    host = sample.hostname
    failure = pb.Failure(
        cause=pb.CAUSE_NODE_LOST,
        confidence=pb.CONFIDENCE_MEDIUM,
        summary=f"{host} {how}, with the controller",
        node_id=sample.id,
        hostname=host,
        occur_time=sample.last_seen_time,
        evidence=agents_word(Suspect(absence, ())),
        advice=[f"check {host}; then start Ray anew on every node, and submit the job again"],
    )
    failure.evidence.add(source=pb.EVIDENCE_SOURCE_RAY, text="Ray's GCS did not answer either")
    text = f"the raylet on {case.hostname(raylet.node_id)} ended"
    text += f" {format_seconds(delay)} later, as one does that has lost the GCS"
    failure.evidence.add(source=pb.EVIDENCE_SOURCE_PROCESS_EXIT, text=text)
    if not absence.HasField("return_time"):
        failure.blind_spots.append(f"what has happened on {host} since")
    return failure
