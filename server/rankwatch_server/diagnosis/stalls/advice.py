"""What to try about a stall, and what could not be seen of it."""

from collections.abc import Iterator

from rankwatch_protos.v1 import stall_pb2 as pb
from rankwatch_protos.v1.pulse_pb2 import ACTIVITY_LOADING
from rankwatch_protos.v1.records_pb2 import AttemptRecord
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis.signs.distributed import CHECK_NETWORK, SAME_CALLS
from rankwatch_server.diagnosis.stalls.effort import STUCK
from rankwatch_server.diagnosis.stalls.places import place_of
from rankwatch_server.diagnosis.stalls.sights import REPORT
from rankwatch_server.diagnosis.stalls.survey import MISMATCH_KINDS


def advise(attempt: AttemptRecord) -> Iterator[str]:
    stall = attempt.stall
    in_report = any(stand.call.operation == REPORT for stand in (*stall.culprits, *stall.waiters))
    if stall.kind == pb.STALL_KIND_UNSEEN:
        yield "`rankwatch nodes` shows whether a node or its agent is down"
    elif stall.kind == pb.STALL_KIND_JAMMED and stall.waiters[0].call.operation == REPORT:
        yield "a report waits for the run's controller: read its log, and check the storage"
    elif stall.kind == pb.STALL_KIND_JAMMED:
        yield CHECK_NETWORK
        yield "TORCH_DISTRIBUTED_DEBUG=DETAIL checks that the ranks' calls agree"
    elif stall.kind in MISMATCH_KINDS and in_report:
        yield f"call {REPORT} equally often on every rank, also on those that have no checkpoint"
        if stall.kind == pb.STALL_KIND_CYCLE:
            yield "if each epoch ends with one, give every rank the same number of batches"
    elif stall.kind == pb.STALL_KIND_RETURNED:
        yield "give every rank the same number of batches, and let all agree on an early stop"
    elif stall.kind in MISMATCH_KINDS:
        yield SAME_CALLS
    else:
        yield _for_culprit(stall.culprits[0])


def blind_spots(attempt: AttemptRecord) -> Iterator[str]:
    stall = attempt.stall
    if stall.groups_error:
        yield f"counts of collectives, so stacks had to show who waits: {stall.groups_error}"
    elif stall.kind in MISMATCH_KINDS and any(
        stand.HasField("call") and not stand.call.number
        for stand in (*stall.culprits, *stall.waiters)
    ):
        yield "whom a call that is not counted, such as a send or a receive, waited for"
    if stall.unseen_ranks:
        yield f"what {name_ranks(stall.unseen_ranks)} did: no agent reported that"
    if not stall.culprit_ranks:
        yield "which rank is at fault"
    elif stall.kind == pb.STALL_KIND_CYCLE and len(stall.culprit_ranks) == len(stall.waiting_ranks):
        yield "whether one side has a report too many, or the other a batch too many"
    for stand in stall.culprits[:1]:
        if stand.HasField("effort") and not place_of(attempt, stand):
            yield f"where {name_ranks(stand.ranks)} stood: no stack could be taken"
        if stand.effort.work == pb.WORK_SPINNING:
            yield "whether the call that keeps the GIL would ever end"


def _for_culprit(stand: pb.Stand) -> str:
    if stand.stopped:
        return "find what stopped it; `kill -CONT PID` on its node lets it go on"
    if stand.effort.work == pb.WORK_STACK:
        return "it uses next to no CPU: if it retries without end, stop it, since that is no hang"
    if stand.effort.work not in STUCK:
        return "if this is meant, do nothing; else share that work out, or move it off the loop"
    if stand.uninterruptible:
        return "check the disks and mounts on its node; `dmesg -T` there may name the device"
    if stand.silent:
        return "look there for native code that does not return, such as a regular expression"
    if stand.activity == ACTIVITY_LOADING:
        return "look in the dataset for a read that never returns, or a lock taken before a fork"
    return "look there for a lock, a sleep or a request with no timeout"
