"""A stall in one line, and the evidence for that."""

from collections.abc import Iterator

from rankwatch_protos.v1 import pulse_pb2
from rankwatch_protos.v1 import stall_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import EVIDENCE_SOURCE_NODE, Evidence
from rankwatch_protos.v1.records_pb2 import AttemptRecord
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.figures.curves import format_seconds
from rankwatch_server.diagnosis.stalls.effort import STUCK
from rankwatch_server.diagnosis.stalls.places import loaders_of, place_of
from rankwatch_server.diagnosis.stalls.sights import REPORT

DOING = {
    pulse_pb2.ACTIVITY_LOADING: "loading a batch",
    pulse_pb2.ACTIVITY_CHECKPOINTING: "saving a checkpoint",
    pulse_pb2.ACTIVITY_COMPILING: "compiling",
}
SIGNS = {
    pb.WORK_UNSPECIFIED: "whether it works is not known",
    pb.WORK_NONE: "stuck",
    pb.WORK_SPINNING: "stuck in one call, with no change in its memory",
    pb.WORK_IO: "busy with I/O",
    pb.WORK_GPU: "busy on its GPU",
    pb.WORK_CPU: "busy computing",
    pb.WORK_STACK: "busy, as its stack keeps changing",
    pb.WORK_TASKS: "perhaps busy, as it waits on Ray while tasks or actors compute",
}


def summarise(attempt: AttemptRecord) -> str:
    """It has no figure, so that it stays the same while the stall lasts."""
    stall = attempt.stall
    if stall.kind == pb.STALL_KIND_IDLE:
        return f"{holding_up(attempt)}, and no rank works"
    if stall.kind in (pb.STALL_KIND_DIFFERENT_CALLS, pb.STALL_KIND_CYCLE):
        one, other = [*stall.culprits[:1], *stall.waiters, *stall.culprits[1:]][:2]
        shapes = one.call.operation == other.call.operation
        at = _at(attempt, one)
        return (
            f"{_are(one)} in {_name_call(one.call, shapes)}{at}, "
            f"while {_are(other)} in {_name_call(other.call, shapes)}"
        )
    first = stall.waiters[0]
    who, call = name_ranks(first.ranks), _name_call(first.call)
    if stall.kind == pb.STALL_KIND_JAMMED:
        return f"{_are(first)} in {call}{_at(attempt, first)}: none is missing, yet it does not end"
    if stall.kind == pb.STALL_KIND_UNSEEN:
        unseen = name_ranks(stall.unseen_ranks)
        return f"{_are(first)} waiting in {call}, perhaps for {unseen}, which can't be seen"
    behind = set(stall.waiting_ranks) - set(first.ranks)
    more = f" and {name_ranks(behind)} elsewhere" if behind else ""
    return f"{holding_up(attempt)}, with {who} waiting in {call}{more}"


def holding_up(attempt: AttemptRecord) -> str:
    """Such as "rank 1 is stuck at load, data.py:88"."""
    stall, stand = attempt.stall, attempt.stall.culprits[0]
    if stall.kind == pb.STALL_KIND_RETURNED:
        return f"{name_ranks(stand.ranks)} returned from the training function"
    state = "stuck" if stand.effort.work in STUCK else "busy" if stand.effort.work else "late"
    if stand.stopped:
        state = "stopped by a signal"
    elif stand.uninterruptible and state == "stuck":
        state += " in the kernel"
    elif stand.silent:
        state += " holding the GIL"
    elif stand.activity in DOING:
        state += f" {DOING[stand.activity]}"
    others = set(stall.culprit_ranks) - set(stand.ranks)
    more = f" ({name_ranks(others)} elsewhere)" if others else ""
    return f"{_are(stand)} {state}{_at(attempt, stand)}{more}"


def evidence_of(attempt: AttemptRecord) -> list[Evidence]:
    return [Evidence(source=EVIDENCE_SOURCE_NODE, text=text) for text in _evidence(attempt)]


def _evidence(attempt: AttemptRecord) -> Iterator[str]:
    stall = attempt.stall
    text = f"no progress for {format_seconds(stall.seconds)}"
    if stall.HasField("rhythm_seconds"):
        rhythm = stall.rhythm_seconds
        text += f", where {f'{rhythm:.2g} s' if rhythm < 10 else format_seconds(rhythm)} is usual"
    yield text
    for stand in stall.culprits:
        if stand.HasField("call"):
            yield _wait(attempt, stand)
        elif stand.HasField("effort"):
            yield from _effort(attempt, stand)
    yield from (_wait(attempt, stand) for stand in stall.waiters)


def _effort(attempt: AttemptRecord, stand: pb.Stand) -> Iterator[str]:
    effort, who, figures = stand.effort, name_ranks(stand.ranks), []
    if effort.HasField("cpu_cores"):
        figures.append(f"{effort.cpu_cores:.2f} cores")
    if effort.HasField("io_bytes_per_second"):
        figures.append(f"{format_bytes(effort.io_bytes_per_second)}/s of I/O")
    if effort.HasField("gpu_percent"):
        figures.append(f"GPU at {effort.gpu_percent}%")
    if effort.stack_still_seconds >= 1:
        figures.append(f"the same stack for {format_seconds(effort.stack_still_seconds)}")
    at = _at(attempt, stand) * (len(attempt.stall.culprits) > 1)
    yield f"{who}{at}: {SIGNS[effort.work]}" + f" ({', '.join(figures)})" * bool(figures)
    if stand.stopped:
        yield f"the kernel shows {who} as stopped, as by SIGSTOP or a debugger"
    elif stand.silent:
        yield f"no other Python thread of {who} gets to run, so one call keeps the GIL"
    for group in loaders_of(attempt, stand):
        yield f"its DataLoader's worker, pid {group.pids[0]}, stood at {group.summary}"


def _wait(attempt: AttemptRecord, stand: pb.Stand) -> str:
    call = stand.call
    which = f", call {call.number}" * bool(call.number) + f" of group {call.group}" * bool(
        call.group
    )
    name = _name_call(pb.Call(operation=call.operation, input=call.input), shapes=True)
    return f"{name_ranks(stand.ranks)}{_at(attempt, stand)}: in {name}{which}"


def _name_call(call: pb.Call, shapes: bool = False) -> str:
    name = call.operation or "a collective"
    if shapes and call.input and call.operation != REPORT:
        name += f" of {call.input}"
    return name + f" (group {call.group})" * (call.group not in ("", "0"))


def _are(stand: pb.Stand) -> str:
    return f"{name_ranks(stand.ranks)} {'is' if len(stand.ranks) == 1 else 'are'}"


def _at(attempt: AttemptRecord, stand: pb.Stand) -> str:
    return f" at {place}" if (place := place_of(attempt, stand)) else ""
