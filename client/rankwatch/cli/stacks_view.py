"""How stacks and profiles are shown."""

from collections.abc import Collection, Sequence

import click

from rankwatch import models
from rankwatch.cli.text import clock
from rankwatch_protos.ranks import name_ranks
from rankwatch_protos.words import clean, plural

SHORT_ID = 8
HEADLINE_GROUPS = 4
NAMED_NODES = 3
USER_FRAMES = 8


def stacks_view(stacks: models.Stacks, *, full: bool = False) -> str:
    when = f"taken at {clock(stacks.take_time)}"
    if stacks.stall_number:
        when = f"kept from {clock(stacks.take_time)}, when stall {stacks.stall_number} began"
    name = f"{_line(stacks.run_name)} ({_line(stacks.run_id[:SHORT_ID])})"
    parts = [f"run {name}  attempt {stacks.attempt}  {when}\n{_headline(stacks)}"]
    parts += [_group(group, full) for group in stacks.groups]
    ends = [f"{_who(note)}: not read: {_line(note.text)}" for note in stacks.unread]
    ends += [f"{_who(note)}: {_line(note.text)}" for note in stacks.notes]
    if stacks.other_ranks:
        ends.insert(0, f"{name_ranks(stacks.other_ranks)}: in groups that are left out")
    return "\n\n".join(filter(None, [*parts, "\n".join(ends)]))


def profile_view(profile: models.Profile) -> str:
    length = f"{profile.seconds:.3g} s of rank {profile.rank}"
    if profile.format is models.ProfileFormat.TORCH_TRACE:
        kinds = "CPU and CUDA activity" if profile.cuda else "CPU activity only"
        steps = plural(profile.step_count, "optimizer step")
        first = f"A trace of {length}: {steps}, {kinds}. Open it in Perfetto or chrome://tracing."
    else:
        first = f"A flame graph of {length}. Open it in a browser."
    return "\n".join([first, *(f"note: {_line(note)}" for note in profile.notes)])


def _headline(stacks: models.Stacks) -> str:
    """Groups that differ only further out are one here."""
    by_summary: dict[str, list[int]] = {}
    for group in stacks.groups:
        by_summary.setdefault(_summary(group), []).extend(group.ranks)
    said = [f"{name_ranks(ranks)}: {summary}" for summary, ranks in by_summary.items()]
    if len(said) > HEADLINE_GROUPS:
        said[HEADLINE_GROUPS - 1 : -1] = ["..."]
    if unread := [rank for note in stacks.unread for rank in note.ranks]:
        said.append(f"{name_ranks(unread)}: not read")
    return click.style(" · ".join(said), bold=True)


def _group(group: models.StackGroup, full: bool) -> str:
    lines = [f"{_who(group)}: {_summary(group)}"]
    lines += _frames(group.frames, group.user_frame_indexes, full)
    for loader in group.loaders:
        more = ", ..." * (loader.process_count > len(loader.pids))
        pids = f"pid{'s' * (loader.process_count > 1)} {', '.join(map(str, loader.pids))}{more}"
        count = plural(loader.process_count, "DataLoader worker")
        lines.append(f"  {count} ({pids}): {_line(loader.summary)}")
        if full:
            lines += [f"  {line}" for line in _frames(loader.frames, (), full)]
    return "\n".join(lines)


def _frames(frames: Sequence[models.Frame], users: Collection[int], full: bool) -> list[str]:
    """By default the innermost, the one that the user's code calls, and the user's own."""
    own = sorted(users)[:USER_FRAMES]
    shown = {0, *own, *([own[0] - 1] if own else range(USER_FRAMES))}
    lines = []
    for index, frame in enumerate(frames):
        if full or index in shown:
            file = frame.file if full else frame.file.rpartition("/")[2]
            text = _line(f"{frame.function}, {file}:{frame.line}")
            lines.append(f"    {text if index in users else click.style(text, dim=True)}")
    return lines


def _summary(group: models.StackGroup) -> str:
    return _line(group.summary) + " (stopped by a signal or a debugger)" * group.stopped


def _who(some: models.StackGroup | models.StackNote) -> str:
    named = ", ".join(map(_line, some.hostnames[:NAMED_NODES]))
    if some.node_count > NAMED_NODES:
        named += f" and {some.node_count - NAMED_NODES:,} more"
    return name_ranks(some.ranks) + (named and f" on {named}")


def _line(text: str) -> str:
    return " ".join(clean(text).split())
