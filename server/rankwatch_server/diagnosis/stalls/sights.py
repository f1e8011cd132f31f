"""What each rank's pulse says: whether it waits, in which calls, and for how long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import pulse_pb2 as pb
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.frames import AUTOGRAD_FUNCTION, C10D_FILE

# A hook speaks once a second and is read once a second, and a busy machine delays both.
SILENT_SECONDS = 3.0
GLIMPSE_SECONDS = 1.0
GLIMPSE_RHYTHMS = 1.25
REPORT = "ray.train.report"
BACKWARD = "backward"
TASK_FILES = ("/ray/data/", "/ray/_private/worker.py")


class Call(NamedTuple):
    """As the message of that name."""

    operation: str
    group: str = ""
    number: int = 0
    input: str = ""


@dataclass(slots=True)
class Sight:
    """A rank that has a current pulse, or has returned."""

    rank: int
    worker: Worker
    pulse: pb.Pulse
    returned: bool = False
    silent: bool = False
    still_seconds: float = 0.0
    calls: Sequence[Call] = ()
    """Those that it waits in."""

    @property
    def place(self) -> int:
        """The same for the same stack, and 0 for none."""
        stack = self.pulse.beat.stack
        return hash(tuple((frame.function, frame.line) for frame in stack)) if stack else 0

    @property
    def awaits_tasks(self) -> bool:
        files = (frame.file for frame in self.pulse.beat.stack)
        return not self.calls and any(part in file for file in files for part in TASK_FILES)


@dataclass
class View:
    """An attempt's ranks at one moment."""

    sights: list[Sight] = field(default_factory=list)
    unseen_ranks: list[int] = field(default_factory=list)
    rhythm_seconds: float | None = None
    recent_rhythm_seconds: float | None = None
    groups_error: str = ""
    is_ending: bool = False
    """A training function has ended, and it is not yet known how."""


def glimpse_seconds(rhythm_seconds: float | None, longest: float = math.inf) -> float:
    """From here on a wait is worth noting, as torch's timeout may be shorter than ours."""
    return max(GLIMPSE_SECONDS, min(GLIMPSE_RHYTHMS * (rhythm_seconds or 0), longest))


def longest_glimpse(timeout_seconds: float) -> float:
    """Under a job's hang timeout, where 0 is none."""
    return timeout_seconds / 10 or math.inf


def has_a_pause(case: Case, longest: float) -> bool:
    """Whether `look` is worth its cost, as it is for any wait of `longest`. Mostly all move."""
    for node in _homes(case):
        for pulse in node.pulses:
            beat = pulse.beat
            if (rest := beat.still_seconds) >= GLIMPSE_SECONDS:
                usual = None if beat.groups_error else _recent_rhythm(beat)
                if min(rest, beat.stack_still_seconds) >= glimpse_seconds(usual, longest):
                    return True
            if pulse.silent_seconds >= SILENT_SECONDS:
                return True
    return False


def look(case: Case) -> View:
    view, pulses, timed = View(), _pulses(case), []
    for record in case.workers:
        worker = record.worker
        pulse = pulses.get((worker.node_id, node_pid(worker)))
        if record.returned:
            view.sights.append(Sight(worker.world_rank, worker, pulse or pb.Pulse(), returned=True))
        elif pulse is None:
            view.unseen_ranks.append(worker.world_rank)
        else:
            beat, silence = pulse.beat, pulse.silent_seconds
            silent = pulse.stopped or silence >= SILENT_SECONDS
            still = beat.still_seconds + silence * silent
            view.sights.append(Sight(worker.world_rank, worker, pulse, False, silent, still))
            view.groups_error = view.groups_error or beat.groups_error
            view.is_ending |= beat.activity == pb.ACTIVITY_ENDED
            if beat.HasField("rhythm_seconds"):
                timed.append(beat)
    # With no collectives to count, a rhythm is that of the reports, which may be hours apart.
    if timed and not view.groups_error:
        view.rhythm_seconds = max(beat.rhythm_seconds for beat in timed)
        view.recent_rhythm_seconds = max(map(_recent_rhythm, timed))
    _find_waits(view)
    return view


def _recent_rhythm(beat: pb.Beat) -> float:
    is_given = beat.HasField("recent_rhythm_seconds")
    return beat.recent_rhythm_seconds if is_given else beat.rhythm_seconds


def _find_waits(view: View) -> None:
    """A silent rank's last word is old, so it never counts as waiting."""
    for sight in view.sights:
        if not sight.returned and not sight.silent:
            beat = sight.pulse.beat
            counted = [] if view.groups_error else _open_collectives(beat)
            sight.calls = _reports(beat) or counted or _by_stack(beat, bool(view.groups_error))
            if sight.calls and not sight.calls[0].number:
                sight.still_seconds = min(sight.still_seconds, beat.stack_still_seconds)


def _homes(case: Case) -> list[Node]:
    homes = (case.nodes.get(key) for key in {record.worker.node_id for record in case.workers})
    return [node for node in homes if node is not None and node.state == NODE_STATE_ONLINE]


def _pulses(case: Case) -> dict[tuple[str, int], pb.Pulse]:
    return {(node.id, p.pid): p for node in _homes(case) for p in node.pulses if p.HasField("beat")}


def _open_collectives(beat: pb.Beat) -> list[Call]:
    """Counts alone can show one as open when collectives have ended out of order."""
    waits = beat.activity == pb.ACTIVITY_COLLECTIVE
    groups = [group for group in beat.groups if group.entered > group.completed]
    named = [group for group in groups if group.pending_operation]
    return [
        Call(group.pending_operation, group.name, group.completed + 1, group.pending_input)
        for group in named or (groups if waits else ())
    ]


def _reports(beat: pb.Beat) -> list[Call]:
    if beat.activity != pb.ACTIVITY_REPORTING:
        return []
    called = [frame.function for frame in beat.stack if "/ray/train/" in frame.file]
    other = next((name for name in ("barrier", "broadcast_from_rank_zero") if name in called), "")
    if other and "report" not in called:
        return [Call(f"ray.train.collective.{other}")]
    return [Call(REPORT, number=beat.report_count)]


def _by_stack(beat: pb.Beat, is_uncounted: bool) -> list[Call]:
    stack = beat.stack
    if stack and stack[0].file.endswith(C10D_FILE):
        called = [frame.function for frame in stack if frame.file.endswith(C10D_FILE)]
        return [Call(called[-1])]
    if is_uncounted and stack and stack[0].function == AUTOGRAD_FUNCTION:
        return [Call(BACKWARD)]
    return [Call("")] if beat.activity == pb.ACTIVITY_COLLECTIVE else []
