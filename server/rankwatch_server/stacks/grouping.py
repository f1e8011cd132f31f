"""Sorts ranks into groups as their stacks come in, and keeps one stack of each. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rankwatch_protos.v1 import stacks_pb2 as pb
from rankwatch_protos.v1.pulse_pb2 import Frame
from rankwatch_server.diagnosis.frames import is_users
from rankwatch_server.stacks.places import Place, loader_place_of, trainer_place_of

MOST_NAMED = 8
MOST_NOTES = 8
MOST_LOADER_GROUPS = 3
LARGEST_KEPT = 2


@dataclass(frozen=True)
class Size:
    groups: int
    frames: int


SHOWN = Size(groups=64, frames=100)
# Kept stacks are written again with each change to their attempt's record.
KEPT = Size(groups=12, frames=40)


class Seat(NamedTuple):
    rank: int
    hostname: str
    returned: bool = False
    """Its training function has."""


@dataclass
class _Group:
    place: Place
    stopped: bool
    frames: list[Frame]
    seats: list[Seat] = field(default_factory=list)
    loaders: dict[Place, pb.LoaderGroup] = field(default_factory=dict)


class Grouping:
    def __init__(self) -> None:
        self._groups: dict[tuple[Place, bool], _Group] = {}
        self._places: dict[bytes, Place] = {}
        self._unread: defaultdict[str, list[Seat]] = defaultdict(list)
        self._notes: defaultdict[str, list[Seat]] = defaultdict(list)

    def add_unread(self, seats: Iterable[Seat], reason: str) -> None:
        self._unread[reason].extend(seats)

    def add(self, seat: Seat, stack: pb.ObservedStack) -> None:
        if not stack.frames:
            reasons = dict.fromkeys(filter(None, [stack.error, stack.spy_error]))
            self.add_unread([seat], "; ".join(reasons) or "its agent gave no stack")
            return
        if stack.spy_error:
            self._notes[f"taken by the hook, since {stack.spy_error}"].append(seat)
        place = self._place(stack)
        if stack.main_thread and seat.returned:
            place = Place("its training function has returned", False, ())
        elif stack.main_thread:
            place = replace(place, summary=f"outside its training function: {place.summary}")
        key = place, stack.stopped
        if key not in self._groups:
            self._groups[key] = _Group(place, stack.stopped, _copied(stack.frames))
        self._groups[key].seats.append(seat)
        for loader in stack.loaders:
            _add_loader(self._groups[key].loaders, loader)

    def finish(self, size: Size, culprits: Collection[int] = ()) -> pb.Stacks:
        def oddness(group: _Group) -> tuple[bool, int, bool, Seat]:
            is_odd = group.stopped or any(seat.rank in culprits for seat in group.seats)
            return not is_odd, len(group.seats), group.place.waits_for_ranks, min(group.seats)

        groups = sorted(self._groups.values(), key=oddness)
        middle = slice(size.groups - LARGEST_KEPT, -LARGEST_KEPT)
        others = sorted(seat.rank for group in groups[middle] for seat in group.seats)
        del groups[middle]
        return pb.Stacks(
            groups=[_describe(group, size) for group in groups],
            other_ranks=others,
            unread=_notes(self._unread, "other reasons"),
            notes=_notes(self._notes, "taken by the hook, for other reasons"),
        )

    def _place(self, stack: pb.ObservedStack) -> Place:
        """Most of thousands of stacks are the same, and bytes compare far faster than frames."""
        alone = pb.ObservedStack()
        alone.CopyFrom(stack)
        alone.ClearField("pid")
        alone.ClearField("loaders")
        key = alone.SerializeToString()
        if key not in self._places:
            self._places[key] = trainer_place_of(list(stack.frames))
        return self._places[key]


def _copied(frames: Iterable[Frame]) -> list[Frame]:
    """A part of a message keeps all of it in memory."""
    return [Frame(function=f.function, file=f.file, line=f.line) for f in frames]


def _add_loader(groups: dict[Place, pb.LoaderGroup], loader: pb.ObservedStack) -> None:
    if not loader.frames:
        return
    place = loader_place_of(list(loader.frames))
    if loader.stopped:
        place = Place(f"stopped, {place.summary}", False, place.lines)
    if place not in groups:
        groups[place] = pb.LoaderGroup(summary=place.summary, frames=loader.frames)
    groups[place].process_count += 1
    if len(groups[place].pids) < MOST_NAMED:
        groups[place].pids.append(loader.pid)


def _describe(group: _Group, size: Size) -> pb.StackGroup:
    frames = _thinned(group.frames, size.frames)
    where = _note(group.seats, "")
    loaders = sorted(
        group.loaders.items(), key=lambda item: (item[0].waits_for_ranks, item[1].process_count)
    )
    return pb.StackGroup(
        ranks=where.ranks,
        hostnames=where.hostnames,
        node_count=where.node_count,
        summary=group.place.summary,
        stopped=group.stopped,
        frames=frames,
        user_frame_indexes=[index for index, frame in enumerate(frames) if is_users(frame)],
        loaders=[loader for _, loader in loaders[:MOST_LOADER_GROUPS]],
    )


def _thinned(frames: Sequence[Frame], most: int) -> list[Frame]:
    """The innermost few stay, and then the user's before a library's."""
    by_worth = sorted(range(len(frames)), key=lambda i: i >= 8 and not is_users(frames[i]))
    return [frames[index] for index in sorted(by_worth[:most])]


def _notes(by_text: Mapping[str, Sequence[Seat]], rest: str) -> list[pb.StackNote]:
    ordered = sorted(by_text.items(), key=lambda item: (-len(item[1]), min(item[1])))
    notes = [_note(seats, text) for text, seats in ordered[:MOST_NOTES]]
    if others := [seat for _, seats in ordered[MOST_NOTES:] for seat in seats]:
        notes.append(_note(others, rest))
    return notes


def _note(seats: Iterable[Seat], text: str) -> pb.StackNote:
    ordered = sorted(seats)
    hostnames = list(dict.fromkeys(seat.hostname for seat in ordered if seat.hostname))
    return pb.StackNote(
        ranks=[seat.rank for seat in ordered],
        text=text,
        hostnames=hostnames[:MOST_NAMED],
        node_count=len(hostnames),
    )
