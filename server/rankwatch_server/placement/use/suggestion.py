"""A better-fitting request, from an attempt that has ended."""

import copy
import math
from collections import Counter
from dataclasses import dataclass

from rankwatch_protos.v1 import placement_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import FINDING_KIND_CPU_STARVED
from rankwatch_protos.v1.job_pb2 import Resources
from rankwatch_protos.v1.records_pb2 import WorkerUse
from rankwatch_protos.v1.run_pb2 import ATTEMPT_STATE_SUCCEEDED
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.figures.curves import format_seconds
from rankwatch_server.placement.use import amounts, gauge
from rankwatch_server.placement.use.amounts import say_cpus

SHORTEST_STEADY_SECONDS = 20.0
# Less is suggested only if the workers were seen for this share of the training.
WATCHED_SHARE = 0.8
MORE_CPU_FACTOR = 1.5
LESS_SHARE = 0.6
# A worker that holds less need not reserve any.
NOTABLE_BYTES = amounts.GIB


@dataclass(frozen=True)
class _Choice:
    amount: float
    reason: str
    is_judged: bool = True
    """False if the amount stays for want of evidence or room, and not because it fits."""


def suggest(case: Case, *, ran_out_of_memory: bool) -> pb.Suggestion:
    """`ran_out_of_memory` is about any attempt of the run."""
    uses = [record.use for record in case.workers if record.use.peak.HasField("memory_bytes")]
    if not uses or not case.run.run.HasField("scaling"):
        why = "no agent saw what its workers used" if case.workers else "it had no workers"
        return pb.Suggestion(summary=f"no suggestion: {why}")
    if max(use.steady_seconds for use in uses) < SHORTEST_STEADY_SECONDS:
        seen = format_seconds(max(use.watched_seconds for use in uses))
        needed = format_seconds(gauge.STARTUP_SECONDS + SHORTEST_STEADY_SECONDS)
        return pb.Suggestion(
            summary=f"no suggestion: it was seen to train for only {seen}, and one takes {needed}"
        )
    scaling = copy.copy(case.run.run.scaling)
    reserved, doubt = scaling.resources_per_worker, _doubt(case, uses)
    room = _room(case)
    cpu = _choose_cpus(case, uses, reserved, room, doubt)
    memory = _choose_memory(uses, reserved, room, doubt, ran_out_of_memory)
    reasons = [f"CPU: {cpu.reason}", f"memory: {memory.reason}"]
    if (cpu.amount, memory.amount) != (reserved.cpus, reserved.memory_bytes):
        reserved.cpus, reserved.memory_bytes = cpu.amount, int(memory.amount)
        wanted = [say_cpus(cpu.amount)] * bool(cpu.amount)
        wanted += [format_bytes(memory.amount)] * bool(memory.amount)
        return pb.Suggestion(
            fit=pb.REQUEST_FIT_POOR,
            summary=f"reserve {' and '.join(wanted)} for each worker",
            reasons=reasons,
            scaling=scaling,
            flags=amounts.as_flags(scaling),
            scaling_config=amounts.as_scaling_config(scaling),
        )
    if cpu.is_judged and memory.is_judged and not doubt:
        summary = "the request for CPU and memory fits well"
        return pb.Suggestion(fit=pb.REQUEST_FIT_GOOD, summary=summary, reasons=reasons)
    why = doubt or "what was seen supports no other request"
    return pb.Suggestion(summary=f"no suggestion: {why}", reasons=reasons)


def _doubt(case: Case, uses: list[WorkerUse]) -> str:
    """Why the workers may need more than they were seen to use."""
    attempt = case.attempt.attempt
    if attempt.state != ATTEMPT_STATE_SUCCEEDED:
        return "it did not finish, so it may need more than was seen"
    if len(uses) < len(case.workers):
        return f"only {len(uses)} of its {len(case.workers)} workers were seen"
    seconds = attempt.end_time.seconds - attempt.start_time.seconds
    if min(use.watched_seconds for use in uses) < WATCHED_SHARE * seconds:
        return "part of its training was not seen"
    return ""


def _room(case: Case) -> tuple[float, float]:
    """The most CPUs and memory with which the workers still fit where they ran."""
    cpus = memory = math.inf
    offers = case.attempt.use.ray_nodes
    for key, count in Counter(record.worker.ray_node_id for record in case.workers).items():
        if key in offers and (offered := offers[key].offered).cpus:
            cpus = min(cpus, (offered.cpus - 1) // count)  # One is left for Ray Data.
        if key in offers and (size := offers[key].offered.memory_bytes // count):
            memory = min(memory, size - size % amounts.memory_step(size))
    return cpus, memory


def _choose_cpus(
    case: Case, uses: list[WorkerUse], reserved: Resources, room: tuple[float, float], doubt: str
) -> _Choice:
    steady = [use for use in uses if use.steady_seconds >= SHORTEST_STEADY_SECONDS]
    mean = max(use.steady_cpu_seconds / use.steady_seconds for use in steady)
    seen = f"the busiest worker used {mean:.1f} cores in steady training"
    seen += f", with {say_cpus(reserved.cpus)} reserved"
    if any(finding.kind == FINDING_KIND_CPU_STARVED for finding in case.run.findings):
        return _Choice(reserved.cpus, f"{seen}; it was starved, so that is not its need", False)
    if mean > MORE_CPU_FACTOR * max(1, reserved.cpus):
        return _raised(reserved.cpus, amounts.cpus_for(mean), room[0], seen)
    enough = amounts.cpus_for(max(use.busiest_cpu_cores for use in steady))
    if enough <= LESS_SHARE * reserved.cpus:
        return _lowered(reserved.cpus, enough, doubt, seen)
    return _Choice(reserved.cpus, seen)


def _choose_memory(
    uses: list[WorkerUse],
    reserved: Resources,
    room: tuple[float, float],
    doubt: str,
    ran_out: bool,
) -> _Choice:
    """More rests on the least that was held, and less on the most that can have been."""
    least = max(use.peak.memory_bytes for use in uses)
    most = max(use.peak.summed_memory_bytes for use in uses)
    has = reserved.memory_bytes
    seen = f"the largest worker peaked at {format_bytes(least)}"
    if most > amounts.MEMORY_HEADROOM * least:
        seen += f" (up to {format_bytes(most)} with its children, if they share nothing)"
    seen += f", with {amounts.say_memory(has)} reserved"
    if ran_out:
        seen += "; memory ran out in this run, so it may need more"
    if least > (has or NOTABLE_BYTES):
        return _raised(has, amounts.memory_for(least), room[1], seen)
    if not ran_out and (enough := amounts.memory_for(most)) <= LESS_SHARE * has:
        return _lowered(has, enough, doubt, seen)
    return _Choice(has, seen, not ran_out)


def _raised(has: float, wanted: float, room: float, seen: str) -> _Choice:
    if wanted <= room:
        return _Choice(wanted, seen)
    reason = f"{seen}; to reserve all of that takes more or larger nodes"
    return _Choice(max(has, room), reason, False)


def _lowered(has: float, enough: float, doubt: str, seen: str) -> _Choice:
    return _Choice(has, seen, False) if doubt else _Choice(enough, seen)
