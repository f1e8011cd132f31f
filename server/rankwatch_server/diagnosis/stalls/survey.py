"""Puts the waits and the efforts together as a Stall."""

from collections.abc import Iterable, Mapping, Sequence

from rankwatch_protos.v1 import stall_pb2 as pb
from rankwatch_server.diagnosis.frames import users_frame
from rankwatch_server.diagnosis.stalls.effort import STUCK, Meter
from rankwatch_server.diagnosis.stalls.meetings import Block, find_block
from rankwatch_server.diagnosis.stalls.sights import Call, Sight, View, glimpse_seconds

STALL_SECONDS = 5.0
STALL_RHYTHMS = 4
STALL_SECONDS_WITHOUT_RHYTHM = 10.0
HANG_SECONDS = 300.0
HANG_RHYTHMS = 10
STANDS_KEPT = 4
# No rank is awaited in these, so only the lack of work tells them from a long step.
EVEN_KINDS = (pb.STALL_KIND_IDLE, pb.STALL_KIND_JAMMED)
HOPELESS_KINDS = (pb.STALL_KIND_RETURNED, pb.STALL_KIND_DIFFERENT_CALLS)
MISMATCH_KINDS = (*HOPELESS_KINDS, pb.STALL_KIND_CYCLE)


def survey_stall(
    view: View, meters: Mapping[int, Meter], timeout_seconds: float, *, is_open: bool
) -> pb.Stall | None:
    """Busy ranks may take as long as their usual pauses, such as an evaluation in each epoch."""
    stall = _survey(view, meters, _stuck_patience(view, timeout_seconds), timeout_seconds)
    if stall is None or stall.stuck_seconds or is_open:
        return stall
    return stall if stall.seconds >= _patience(view.rhythm_seconds) else None


def survey_parting(view: View, meters: Mapping[int, Meter]) -> pb.Stall | None:
    """A wait that began as a node fell silent is no usual pause, however long those are."""
    stall = _survey(view, meters, STALL_SECONDS, 0)
    return stall if stall and stall.kind == pb.STALL_KIND_UNSEEN else None


def _patience(rhythm_seconds: float | None) -> float:
    if rhythm_seconds is None:
        return STALL_SECONDS_WITHOUT_RHYTHM
    return max(STALL_SECONDS, STALL_RHYTHMS * rhythm_seconds)


def _stuck_patience(view: View, timeout_seconds: float) -> float:
    seconds = _patience(view.recent_rhythm_seconds)
    return max(STALL_SECONDS, min(seconds, timeout_seconds or seconds))


def _survey(
    view: View, meters: Mapping[int, Meter], patience_seconds: float, timeout_seconds: float
) -> pb.Stall | None:
    """The stall that has lasted so long, with no number and no time. A timeout of 0 is unset."""
    live = [sight for sight in view.sights if not sight.returned]
    block = find_block(view, patience_seconds)
    if block is None and live and not view.unseen_ranks and not any(s.calls for s in live):
        block = Block(pb.STALL_KIND_IDLE, live)
    if block is None:
        return None
    waiting = [sight for sight, _ in block.nearest]
    absent = [sight for sight in block.culprits if not sight.returned and not sight.calls]
    sides = (side for side in (waiting, absent) if side)
    seconds = min(max(sight.still_seconds for sight in side) for side in sides)
    measured = (meters[s.rank].stuck_seconds for s in absent or waiting if s.rank in meters)
    stuck = min(seconds, min(measured, default=0.0))
    if block.kind == pb.STALL_KIND_IDLE:
        # No rank waits, so a loop that mostly sleeps, as for a remote service, may be going well.
        stuck = min(stuck, *(meters[sight.rank].inert_seconds for sight in absent))
    if block.kind in EVEN_KINDS:
        seconds = min(stuck, *(sight.still_seconds for sight in absent or waiting))
    if seconds < patience_seconds:
        return None
    limit = timeout_seconds or max(HANG_SECONDS, HANG_RHYTHMS * (view.rhythm_seconds or 0))
    earliest = _stuck_patience(view, timeout_seconds)
    if block.kind in MISMATCH_KINDS and all(call.number for _, call in block.nearest):
        limit = min(limit, 2 * earliest)
        stuck = seconds if block.kind in HOPELESS_KINDS else stuck
    elif block.kind == pb.STALL_KIND_UNSEEN:
        stuck = 0.0
    stall = pb.Stall(
        kind=block.kind,
        seconds=seconds,
        rhythm_seconds=view.recent_rhythm_seconds,
        unseen_ranks=view.unseen_ranks,
        stuck_seconds=stuck,
        limit_seconds=limit,
        hung=stuck >= max(limit, earliest),
        groups_error=view.groups_error,
    )
    _add_stands(stall, block, live, meters)
    return stall


def glimpse_of(view: View, meters: Mapping[int, Meter]) -> pb.Stall | None:
    """A wait for certain ranks that is too short to be a stall."""
    stall = _survey(view, meters, glimpse_seconds(view.recent_rhythm_seconds), 0)
    return stall if stall and stall.kind not in EVEN_KINDS and not stall.hung else None


def _add_stands(
    stall: pb.Stall, block: Block, live: Sequence[Sight], meters: Mapping[int, Meter]
) -> None:
    blamed = {sight.rank for sight in block.culprits}
    waits = {sight.rank: (sight, call) for sight, call in block.nearest}
    for sight in live:
        if sight.calls:
            waits.setdefault(sight.rank, (sight, sight.calls[0]))
    culprits = [waits.get(sight.rank, (sight, None)) for sight in block.culprits]
    stands = _stands(culprits, meters)
    stall.culprits.extend(sorted(stands, key=lambda stand: stand.effort.work not in STUCK))
    stall.waiters.extend(_stands((w for rank, w in waits.items() if rank not in blamed), meters))
    stall.culprit_ranks.extend(sorted(blamed))
    stall.waiting_ranks.extend(sorted(waits.keys() - blamed))


def _stands(
    waits: Iterable[tuple[Sight, Call | None]], meters: Mapping[int, Meter]
) -> list[pb.Stand]:
    alike: dict[object, list[tuple[Sight, Call | None]]] = {}
    for sight, call in waits:
        alike.setdefault(call or _way(sight, meters), []).append((sight, call))
    return [_stand(group, meters) for group in list(alike.values())[:STANDS_KEPT]]


def _way(sight: Sight, meters: Mapping[int, Meter]) -> object:
    if sight.returned:
        return None
    frame = None if sight.silent else users_frame(sight.pulse.beat.stack)
    is_stuck = meters[sight.rank].work in STUCK
    return (
        is_stuck,
        sight.silent,
        sight.pulse.stopped,
        is_stuck and frame and (frame.file, frame.line),
    )


def _stand(group: list[tuple[Sight, Call | None]], meters: Mapping[int, Meter]) -> pb.Stand:
    sight, call = group[0]
    stand = pb.Stand(ranks=sorted(each.rank for each, _ in group))
    if sight.returned:
        return stand
    if sight.rank in meters:
        stand.effort.CopyFrom(meters[sight.rank].effort(sight))
    stand.stopped, stand.uninterruptible = sight.pulse.stopped, sight.pulse.uninterruptible
    stand.silent = sight.silent
    if call is not None:
        stand.call.CopyFrom(pb.Call(**call._asdict()))
    if not sight.silent:
        stand.activity = sight.pulse.beat.activity
        stand.stack.extend(sight.pulse.beat.stack)
    return stand
