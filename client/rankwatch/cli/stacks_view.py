"""How stacks and profiles are shown."""

from collections.abc import Collection, Sequence

import click

from rankwatch import models
from rankwatch.cli.tables import SHORT_ID
from rankwatch.cli.text import clock
from rankwatch.convert import to_proto
from rankwatch_protos.v1 import stacks_pb2 as pb
from rankwatch_protos.v1.pulse_pb2 import Frame
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.stacks import (
    headline,
    key_frames,
    loader_line,
    one_line,
    profile_line,
    summary,
    who,
)


def stacks_view(answer: models.Stacks, *, full: bool = False) -> str:
    stacks, when = to_proto(pb.Stacks, answer), f"taken at {clock(answer.take_time)}"
    if stacks.stall_number:
        when = f"kept from {clock(answer.take_time)}, when stall {stacks.stall_number} began"
    name = f"{one_line(stacks.run_name)} ({one_line(stacks.run_id[:SHORT_ID])})"
    bold = click.style(headline(stacks), bold=True)
    parts = [f"run {name}  attempt {stacks.attempt}  {when}\n{bold}"]
    parts += [_group(group, full) for group in stacks.groups]
    ends = [f"{who(note)}: not read: {one_line(note.text)}" for note in stacks.unread]
    ends += [f"{who(note)}: {one_line(note.text)}" for note in stacks.notes]
    if stacks.other_ranks:
        ends.insert(0, f"{name_ranks(stacks.other_ranks)}: in groups that are left out")
    return "\n\n".join(filter(None, [*parts, "\n".join(ends)]))


def profile_view(profile: models.Profile) -> str:
    first = profile_line(to_proto(pb.Profile, profile))
    if profile.format is not models.ProfileFormat.TORCH_TRACE:
        first += " Open it in a browser."
    return "\n".join([first, *(f"note: {one_line(note)}" for note in profile.notes)])


def _group(group: pb.StackGroup, full: bool) -> str:
    lines = [f"{who(group)}: {summary(group)}"]
    lines += _frames(group.frames, group.user_frame_indexes, full)
    for loader in group.loaders:
        lines.append(f"  {loader_line(loader)}")
        if full:
            lines += [f"  {line}" for line in _frames(loader.frames, (), full)]
    return "\n".join(lines)


def _frames(frames: Sequence[Frame], users: Collection[int], full: bool) -> list[str]:
    shown, lines = key_frames(users), []
    for index, frame in enumerate(frames):
        if full or index in shown:
            file = frame.file if full else frame.file.rpartition("/")[2]
            text = one_line(f"{frame.function}, {file}:{frame.line}")
            lines.append(f"    {text if index in users else click.style(text, dim=True)}")
    return lines
