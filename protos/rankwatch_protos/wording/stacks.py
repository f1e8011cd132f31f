"""How stacks and profiles are put in words, in the terminal and on pages alike."""

from collections.abc import Collection

from rankwatch_protos.v1 import stacks_pb2 as pb
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.text import clean, plural

HEADLINE_GROUPS = 4
NAMED_NODES = 3
USER_FRAMES = 8


def headline(stacks: pb.Stacks) -> str:
    """Groups that differ only further out are one here."""
    by_summary: dict[str, list[int]] = {}
    for group in stacks.groups:
        by_summary.setdefault(summary(group), []).extend(group.ranks)
    said = [f"{name_ranks(ranks)}: {text}" for text, ranks in by_summary.items()]
    if len(said) > HEADLINE_GROUPS:
        said[HEADLINE_GROUPS - 1 : -1] = ["..."]
    if unread := [rank for note in stacks.unread for rank in note.ranks]:
        said.append(f"{name_ranks(unread)}: not read")
    return " · ".join(said)


def summary(group: pb.StackGroup) -> str:
    return one_line(group.summary) + " (stopped by a signal or a debugger)" * group.stopped


def who(some: pb.StackGroup | pb.StackNote) -> str:
    named = ", ".join(map(one_line, some.hostnames[:NAMED_NODES]))
    if some.node_count > NAMED_NODES:
        named += f" and {some.node_count - NAMED_NODES:,} more"
    return name_ranks(some.ranks) + (named and f" on {named}")


def loader_line(loader: pb.LoaderGroup) -> str:
    more = ", ..." * (loader.process_count > len(loader.pids))
    pids = f"pid{'s' * (loader.process_count > 1)} {', '.join(map(str, loader.pids))}{more}"
    count = plural(loader.process_count, "DataLoader worker")
    return f"{count} ({pids}): {one_line(loader.summary)}"


def key_frames(user_indexes: Collection[int]) -> set[int]:
    """The innermost, the one that the user's code calls, and the user's own."""
    own = sorted(user_indexes)[:USER_FRAMES]
    return {0, *own, *([own[0] - 1] if own else range(USER_FRAMES))}


def profile_line(profile: pb.Profile) -> str:
    length = f"{profile.seconds:.3g} s of rank {profile.rank}"
    if profile.format != pb.PROFILE_FORMAT_TORCH_TRACE:
        return f"A flame graph of {length}."
    kinds = "CPU and CUDA activity" if profile.cuda else "CPU activity only"
    steps = plural(profile.step_count, "optimizer step")
    return f"A trace of {length}: {steps}, {kinds}. Open it in Perfetto or chrome://tracing."


def one_line(text: str) -> str:
    return " ".join(clean(text).split())
