"""The verdict on an attempt that lost a node, and the notes on one that may yet."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_protos.v1.records_pb2 import (
    FATE_KIND_ALIVE,
    FATE_KIND_DRAINING,
    FATE_KIND_UNANSWERING,
)
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis import ranks
from rankwatch_server.diagnosis.absences import words
from rankwatch_server.diagnosis.absences.proof import (
    Suspect,
    confirmed,
    is_dead,
    misses_a_peer,
    raylets_death,
    seconds_between,
    suspects,
)
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.exceptions import one_line

OWN_FAILURES: tuple[Callable[[Case], pb.Failure | None], ...] = (
    ranks.raylet_died,
    ranks.ranks_died,
    ranks.ranks_raised,
)
# For clocks that differ.
MARGIN_SECONDS = 10.0
HOSTS_NAMED = 3
SOURCE_FILE = re.compile(r"\[\S+\.cc:\d+\] ")


def node_lost(case: Case) -> pb.Failure | None:
    lost = confirmed(case)
    if not lost or _another_failed_first(case, lost):
        return None
    first, *others = sorted(lost, key=lambda each: each.absence.doubt_time.seconds)
    failure, absence = words.judge(first), first.absence
    failure.culprit_ranks.extend(sorted(rank for suspect in lost for rank in suspect.ranks))
    failure.node_id, failure.hostname = first.workers[0].worker.node_id, first.hostname
    began = absence.last_sample.last_seen_time if absence.silent else absence.doubt_time
    failure.occur_time.CopyFrom(began)
    if others:
        theirs = name_ranks(rank for suspect in others for rank in suspect.ranks)
        failure.summary += f" (and {_name_hosts(others)}, with {theirs})"
        if absence.silent and not absence.hung_up:
            failure.advice.append("several went together: look at what they share, such as a rack")
    if absence.silent or failure.cause == pb.CAUSE_NODE_LOST:
        failure.evidence.extend(words.agents_word(first))
    failure.evidence.extend(_peers_word(case, first))
    failure.evidence.extend(words.rays_word(absence))
    was_given_up = absence.fate.kind == FATE_KIND_UNANSWERING
    if absence.agent_survived and was_given_up and raylets_death(case, first):
        text = "its raylet ended only later, as one does that has lost the cluster"
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_PROCESS_EXIT, text=text)
    return failure


def preempted(case: Case) -> pb.Failure | None:
    """Ray Train's own error, where the GCS has not told the same with its reason."""
    failure = ranks.preempted(case)
    if failure is not None and (lost := node_lost(case)) and lost.cause == pb.CAUSE_PREEMPTED:
        return lost
    return failure


def explain_silence(case: Case, findings: Sequence[pb.Finding]) -> list[pb.Finding]:
    """Says more of agents that were there before. A verdict on their node has said it all."""
    quiet = [suspect for suspect in suspects(case) if suspect.is_quiet]
    if not quiet:
        return list(findings)
    if node_lost(case) is not None:
        told = pb.FINDING_KIND_AGENT_MISSING, pb.FINDING_KIND_STALLED
        return [finding for finding in findings if finding.kind not in told]
    hosts = _name_hosts(quiet)
    for finding in findings:
        if finding.kind == pb.FINDING_KIND_AGENT_MISSING:
            has_ended = all(suspect.absence.hung_up for suspect in quiet)
            text = f"the agent on {hosts} " + ("has hung up" if has_ended else "has fallen silent")
            finding.evidence.add(source=pb.EVIDENCE_SOURCE_NODE, text=text)
            if all(suspect.absence.fate.kind == FATE_KIND_ALIVE for suspect in quiet):
                text = "Ray still has its node, and that alone ends no run"
                finding.evidence.add(source=pb.EVIDENCE_SOURCE_RAY, text=text)
            finding.advice[:] = [
                f"start `rankwatch agent` on {hosts} again, and read its log for why it ended"
                if has_ended
                else f"check that {hosts} is up and can reach the server"
            ]
    return list(findings)


def draining(case: Case) -> str:
    """A line for a run that is about to lose a node."""
    doomed = [each for each in suspects(case) if each.absence.fate.kind == FATE_KIND_DRAINING]
    held = name_ranks(rank for suspect in doomed for rank in suspect.ranks)
    return f"Ray is draining {_name_hosts(doomed)}, with {held}" if doomed else ""


def _another_failed_first(case: Case, lost: Sequence[Suspect]) -> bool:
    """The errors of its peers then say nothing of a node that happens to be silent."""
    gone = {rank for suspect in lost for rank in suspect.ranks}
    rest = [record for record in case.workers if record.worker.world_rank not in gone]
    others = dataclasses.replace(case, workers=rest)
    own = next(filter(None, (rule(others) for rule in OWN_FAILURES)), None)
    if own is None or own.confidence == pb.CONFIDENCE_LOW:
        return own is not None and not any(is_dead(each.absence.fate) for each in lost)
    delays = (seconds_between(each.absence.doubt_time, own.occur_time) for each in lost)
    return max(delays) < MARGIN_SECONDS


def _peers_word(case: Case, suspect: Suspect) -> Iterator[pb.Evidence]:
    own, stall = set(suspect.ranks), case.attempt.stall
    if suspect.absence.awaited and stall.waiters:
        call = stall.waiters[0].call.operation or "a collective"
        text = f"{name_ranks(stall.waiting_ranks)} then waited for it in {call}"
        yield pb.Evidence(source=pb.EVIDENCE_SOURCE_NODE, text=text)
    raised = [w for w in case.workers if misses_a_peer(w) and w.worker.world_rank not in own]
    if raised and not suspect.absence.awaited:
        who = name_ranks(record.worker.world_rank for record in raised)
        text = f"{who} lost a peer: {_gist(raised[0].worker.exception)}"
        yield pb.Evidence(source=pb.EVIDENCE_SOURCE_EXCEPTION, text=text)
    if any(w.HasField("ray_error") for w in suspect.workers) and not is_dead(suspect.absence.fate):
        text = f"the controller could no longer reach {name_ranks(own)}"
        yield pb.Evidence(source=pb.EVIDENCE_SOURCE_RAY, text=text)


def _gist(error: ExceptionInfo) -> str:
    """Without gloo's source file and its guess at the cause."""
    return SOURCE_FILE.sub("", one_line(error)).partition(". This is typically")[0]


def _name_hosts(found: Sequence[Suspect]) -> str:
    names = list(dict.fromkeys(suspect.hostname for suspect in found))
    rest = len(names) - HOSTS_NAMED
    return ", ".join(names[:HOSTS_NAMED]) + f" and {rest} more" * (rest > 0)
