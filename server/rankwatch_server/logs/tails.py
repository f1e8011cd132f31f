"""The ends of log files as the server keeps them, and how much of each. No I/O."""

from collections.abc import Iterable, Mapping, Sequence

from rankwatch_protos.v1.records_pb2 import KeptFile
from rankwatch_server.logs.secrets import Secrets, Span, masked

# For each file of the driver, the controller and a culprit. A process has two at most.
LARGE_BYTES = 256 << 10
LARGE_RANKS = 8
# Late evidence may blame other ranks, and there must be room left for them.
LARGE_RANKS_A_VERDICT = 4
# For each file of any other rank, and for all of those in one attempt.
RANK_BYTES = 64 << 10
SMALLEST_BYTES = 512
SHARED_BYTES = 12 << 20
LATEST_ATTEMPTS = 3
PATH_CHARACTERS = 4096


def is_kept(attempt: int, attempt_count: int) -> bool:
    """The first often shows what the later ones only repeat."""
    return attempt == 1 or attempt > attempt_count - LATEST_ATTEMPTS


def allowances(
    ranks: Sequence[int], world_size: int, culprits: Iterable[int], given: Mapping[int, int]
) -> dict[int, int]:
    """Bytes for each file, by rank. What was given stays, since it may be the only copy."""
    result, known = dict(given), set(ranks)
    large = {rank for rank, size in given.items() if size == LARGE_BYTES}
    for rank in [rank for rank in culprits if rank in known][:LARGE_RANKS_A_VERDICT]:
        if len(large) < LARGE_RANKS:
            large.add(rank)
            result[rank] = LARGE_BYTES
    share = SHARED_BYTES // (2 * max(world_size, len(ranks), 1))
    share = max(SMALLEST_BYTES, min(share, RANK_BYTES))
    left = SHARED_BYTES - 2 * sum(size for rank, size in result.items() if rank not in large)
    others = [rank for rank in ranks if rank not in result]
    return result | dict.fromkeys(others[: left // (2 * share)], share)


def tail_of(path: str, base: int, data: bytes, most_bytes: int, secrets: Secrets) -> KeptFile:
    """`data` is the file from `base` on, and begins early enough to show a secret at the cut."""
    start = max(0, len(data) - most_bytes)
    if start:  # Begin with a whole line, unless that costs too much.
        start = data.find(b"\n", start - 1, start + most_bytes // 2) + 1 or start
    return blanked(path, base, data, start, secrets.spans(data))


def blanked(path: str, base: int, data: bytes, start: int, spans: Iterable[Span]) -> KeptFile:
    """`data` from `start` on, with zeros in place of the secrets."""
    tail, bounds = bytearray(data[start:]), []
    for first, last in spans:
        if last > start:
            first, last = max(0, first - start), last - start
            tail[first:last] = bytes(last - first)
            bounds += [first, last]
    return KeptFile(
        path=path[:PATH_CHARACTERS], offset=base + start, data=bytes(tail), secret_bounds=bounds
    )


def part_of(
    path: str, base: int, data: bytes, start: int, secrets: Secrets, *, is_whole: bool
) -> KeptFile:
    """As `blanked`. Unless the file ends here for good, what may be half a secret is left out."""
    spans = secrets.spans(data) if secrets.margin else []
    end = len(data) if is_whole else secrets.certain(data, spans, at_end=True)
    return blanked(path, base, data[:end], start, [span for span in spans if span[0] < end])


def text_of(file: KeptFile, offset: int, tail_lines: int | None) -> str:
    """From an offset of the original file on, and at most so many lines."""
    data, bounds = file.data, file.secret_bounds
    start = max(0, offset - file.offset)
    if tail_lines is not None:
        start = max(start, start_of_lines(data, tail_lines))
    spans = zip(bounds[::2], bounds[1::2], strict=True)
    return masked(data, spans, start, len(data)).decode(errors="replace")


def start_of_lines(data: bytes, count: int) -> int:
    if count == 0:
        return len(data)
    pieces = data.removesuffix(b"\n").rsplit(b"\n", count)
    return len(pieces[0]) + 1 if len(pieces) > count else 0
