"""What became of a node, in a line, with the evidence and what to do."""

from collections.abc import Iterator

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1 import records_pb2 as records
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.absences.proof import (
    HEALTH_CHECK_SECONDS,
    Suspect,
    is_dead,
    seconds_between,
)
from rankwatch_server.diagnosis.figures.curves import format_seconds

# Ray gives up a node that refuses its checks in 15 s.
REFUSAL_SECONDS = 30.0
REJOIN = "run `ray start` on {host} again: Ray does not take back a node that it has given up"
RAYS_WORD = {
    records.FATE_KIND_ALIVE: "Ray has not given it up yet; its health checks can take a minute",
    records.FATE_KIND_DRAINING: "Ray is draining it",
    records.FATE_KIND_DEAD: "Ray marked it dead",
    records.FATE_KIND_UNANSWERING: "Ray marked it dead",
    records.FATE_KIND_STOPPED: "its raylet signed off",
    records.FATE_KIND_DRAINED: "Ray was told to drain it",
}


def judge(suspect: Suspect) -> pb.Failure:
    absence, host, ranks = suspect.absence, suspect.hostname, name_ranks(suspect.ranks)
    failure = pb.Failure(cause=pb.CAUSE_NODE_LOST, confidence=pb.CONFIDENCE_HIGH)
    if absence.drained and is_dead(absence.fate):
        failure.cause, failure.summary = pb.CAUSE_PREEMPTED, f"{host} was drained, with {ranks}"
        advice = ["your code is not at fault; save checkpoints often, or use on-demand nodes"]
    elif absence.fate.kind == records.FATE_KIND_STOPPED:
        failure.summary = f"Ray was stopped on {host}, with {ranks}"
        advice = ["find what stopped it: `ray stop`, a shutdown, or the deletion of its pod"]
    elif absence.silent and _agent_went_before(absence):
        failure.summary = f"Ray lost {host}, with {ranks}; its agent had been silent for longer"
        advice = [f"check whether {host} is up and reachable, and read raylet.out there"]
    elif absence.agent_survived:
        failure.summary = f"{host} was cut off from the network, with {ranks}; it stayed up"
        advice = [f"look at the link, the switch and the firewall of {host} at that time"]
    elif absence.HasField("agent_survived"):
        failure.summary = f"{host} went down, with {ranks}, and has come back"
        advice = [f"read `journalctl -k -b -1` on {host}, or its pod's events, for why"]
    elif absence.silent and absence.hung_up:
        failure.summary = f"{host} went down, with {ranks}: its agent ended too"
        advice = [f"find what ended all on {host}: a shutdown, an eviction, or its memory limit"]
    elif absence.silent:
        failure.summary = f"{host} is down or cut off from the network, with {ranks}"
        advice = [f"check whether {host} ({suspect.workers[0].worker.node_ip}) is up and reachable"]
    elif absence.HasField("last_sample"):
        failure.summary = f"Ray gave up {host}, with {ranks}, though the machine is up"
        advice = [f"check that the head can reach {host}, and read raylet.out there"]
    else:
        failure.summary = f"Ray lost {host}, with {ranks}"
        advice = [f"check whether {host} is up and reachable, and read raylet.out there"]
    if not is_dead(absence.fate):
        failure.confidence = pb.CONFIDENCE_MEDIUM
    elif absence.agent_survived:
        advice.append(REJOIN.format(host=host))
    failure.advice.extend(advice)
    failure.blind_spots.extend(_blind_spots(suspect, failure))
    return failure


def _agent_went_before(absence: records.Absence) -> bool:
    delay = seconds_between(absence.last_sample.last_seen_time, absence.doubt_time)
    return delay > (REFUSAL_SECONDS if absence.hung_up else HEALTH_CHECK_SECONDS)


def rays_word(absence: records.Absence) -> Iterator[pb.Evidence]:
    fate = absence.fate
    is_back = fate.kind == records.FATE_KIND_ALIVE and absence.HasField("return_time")
    if fate.kind in RAYS_WORD and not is_back:
        text = RAYS_WORD[fate.kind] + f": {fate.message}" * bool(fate.message)
        if absence.drained and is_dead(fate) and fate.kind != records.FATE_KIND_DRAINED:
            text = f"Ray had been told to drain it; then {text}"
        yield pb.Evidence(source=pb.EVIDENCE_SOURCE_RAY, text=text)


def agents_word(suspect: Suspect) -> Iterator[pb.Evidence]:
    absence = suspect.absence
    if not absence.HasField("last_sample"):
        return
    how = "closed its connection" if absence.hung_up else "fell silent, with no goodbye"
    text = f"its agent {how}" if absence.silent else "its agent was heard all the while"
    if absence.HasField("return_time"):
        gap = seconds_between(absence.last_sample.last_seen_time, absence.return_time)
        text += f", and was heard again after {format_seconds(gap)}"
        if absence.HasField("agent_survived"):
            text += "; it had kept running" if absence.agent_survived else ", as a new process"
    yield pb.Evidence(source=pb.EVIDENCE_SOURCE_NODE, text=text)
    if absence.silent and (figures := list(_figures(suspect))):
        yield pb.Evidence(source=pb.EVIDENCE_SOURCE_NODE, text=f"last sample: {', '.join(figures)}")


def _figures(suspect: Suspect) -> Iterator[str]:
    sample = suspect.absence.last_sample
    for name, part in (("memory", sample.memory), ("/dev/shm", sample.shm)):
        if part.total_bytes:
            yield f"{name} {format_bytes(part.used_bytes)} of {format_bytes(part.total_bytes)}"
    if sample.cpu.HasField("used_cores"):
        yield f"{sample.cpu.used_cores:.1f} of {sample.cpu.core_count} cores busy"
    if busy := [g.utilization_percent for g in sample.gpus if g.HasField("utilization_percent")]:
        yield f"GPUs {sum(busy) / len(busy):.0f}% busy"
    if heat := [g.temperature_celsius for g in sample.gpus if g.HasField("temperature_celsius")]:
        yield f"the hottest GPU at {max(heat)} °C"
    sizes = {process.pid: process.rss_bytes for process in sample.processes}
    held = [(sizes.get(node_pid(w.worker), 0), w.worker.world_rank) for w in suspect.workers]
    if (largest := max(held, default=(0, 0)))[0]:
        yield f"rank {largest[1]} at {format_bytes(largest[0])}"


def _blind_spots(suspect: Suspect, failure: pb.Failure) -> Iterator[str]:
    absence = suspect.absence
    if not absence.fate.kind:
        yield "Ray's own word on the node: its GCS could not be asked"
    if failure.cause != pb.CAUSE_NODE_LOST:
        return
    if not absence.HasField("last_sample"):
        yield f"what happened on {suspect.hostname}: no agent watched it"
    elif suspect.is_quiet:
        yield f"what has happened on {suspect.hostname} since; this is corrected if it returns"
