"""Whether a node that is silent, or that Ray has given up, is what ended an attempt.

Silence alone proves nothing, since the agent may be all that has died.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.v1 import records_pb2 as pb
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_RAYLET
from rankwatch_server.diagnosis.blame import told_by_raylet
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.exceptions import lost_a_peer, timed_out

# By default Ray gives up a node that has answered none of its checks for 65 s at most.
HEALTH_CHECK_SECONDS = 90.0
ENDS = (pb.FATE_KIND_DEAD, pb.FATE_KIND_UNANSWERING, pb.FATE_KIND_STOPPED, pb.FATE_KIND_DRAINED)


@dataclass(frozen=True)
class Suspect:
    absence: pb.Absence
    workers: Sequence[pb.WorkerRecord]
    """Those that it held, by rank."""

    @property
    def ranks(self) -> list[int]:
        return [record.worker.world_rank for record in self.workers]

    @property
    def hostname(self) -> str:
        worker = self.workers[0].worker
        return worker.hostname or worker.node_ip

    @property
    def is_quiet(self) -> bool:
        return self.absence.silent and not self.absence.HasField("return_time")

    def by_servers_clock(self, own_time: Timestamp) -> Timestamp:
        sample, moved = self.absence.last_sample, Timestamp()
        known = sample.HasField("sample_time") and sample.HasField("last_seen_time")
        behind = seconds_between(sample.sample_time, sample.last_seen_time) if known else 0
        moved.FromMicroseconds(own_time.ToMicroseconds() + round(behind * 1e6))
        return moved


def seconds_between(earlier: Timestamp, later: Timestamp) -> float:
    return (later.ToMicroseconds() - earlier.ToMicroseconds()) / 1e6


def is_dead(fate: pb.Fate) -> bool:
    return fate.kind in ENDS


def misses_a_peer(record: pb.WorkerRecord) -> bool:
    if not record.worker.HasField("exception"):
        return False
    error = record.worker.exception
    return bool(error.type) and (lost_a_peer(error) or timed_out(error))


def by_ray_node(workers: Iterable[pb.WorkerRecord]) -> dict[str, list[pb.WorkerRecord]]:
    groups: dict[str, list[pb.WorkerRecord]] = {}
    for record in workers:
        if record.worker.ray_node_id:
            groups.setdefault(record.worker.ray_node_id, []).append(record)
    return groups


def suspects(case: Case) -> list[Suspect]:
    groups = by_ray_node(case.workers) if case.attempt.absences else {}
    absences = (each for each in case.attempt.absences if each.ray_node_id in groups)
    return [Suspect(absence, groups[absence.ray_node_id]) for absence in absences]


def confirmed(case: Case) -> list[Suspect]:
    """Those whose loss something else bears out, and on which nothing was seen to fail first."""
    found = [each for each in suspects(case) if each.absence.HasField("doubt_time")]
    has_errors = bool(found) and any(map(misses_a_peer, case.troubled))
    return [
        suspect
        for suspect in found
        if _is_borne_out(case, suspect, has_errors=has_errors)
        and (_was_drained(suspect) or not _failed_first(case, suspect))
    ]


def _was_drained(suspect: Suspect) -> bool:
    return suspect.absence.drained and is_dead(suspect.absence.fate)


def _is_borne_out(case: Case, suspect: Suspect, *, has_errors: bool) -> bool:
    absence = suspect.absence
    if all(record.returned for record in suspect.workers):
        return False
    if is_dead(absence.fate):
        return True
    if any(map(told_by_raylet, suspect.workers)):
        return False
    delay = seconds_between(absence.last_sample.last_seen_time, absence.doubt_time)
    if not absence.silent or absence.vouched or delay > HEALTH_CHECK_SECONDS:
        return False
    if any(record.HasField("ray_error") for record in suspect.workers):
        return not (absence.hung_up and absence.agent_survived)
    is_awaited = absence.awaited and not absence.hung_up
    if absence.agent_survived:
        return has_errors and is_awaited
    return has_errors or (is_awaited and absence.overdue and suspect.is_quiet)


def _failed_first(case: Case, suspect: Suspect) -> bool:
    """A node that is cut off reports deaths too, once it is back. Those came after."""
    absence = suspect.absence
    times = list(_raise_times(suspect))
    if absence.fate.kind != pb.FATE_KIND_STOPPED:
        times += _exit_times(case, suspect)
    return any(seconds_between(suspect.by_servers_clock(t), absence.doubt_time) > 0 for t in times)


def _raise_times(suspect: Suspect) -> Iterator[Timestamp]:
    for record in suspect.workers:
        if record.HasField("raise_time") and not misses_a_peer(record):
            yield record.raise_time


def _exit_times(case: Case, suspect: Suspect) -> Iterator[Timestamp]:
    for record in suspect.workers:
        if record.worker.HasField("exit") and not record.returned:
            yield record.worker.exit.exit_time
    if (death := raylets_death(case, suspect)) is not None:
        yield death.exit.exit_time


def raylets_death(case: Case, suspect: Suspect) -> pb.Death | None:
    deaths = (death for death in case.daemon_deaths if death.exit.role == PROCESS_ROLE_RAYLET)
    return next((d for d in deaths if d.exit.ray_node_id == suspect.absence.ray_node_id), None)
