"""A block of one node's or worker's samples: its bytes, and how several become one. Pure."""

import itertools
import math
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rankwatch_protos.v1.samples_pb2 import SampleBlock
from rankwatch_protos.v1.timeline_pb2 import Measure

BLOCK_POINTS = 60
# Thinning may close a gap that is shorter than this share of the block, or it would be unbounded.
SHORT_GAP_SHARE = 1 / 120


class Column(NamedTuple):
    measure: Measure.ValueType
    gpu_uuid: str = ""


@dataclass(frozen=True)
class Block:
    """As in samples.proto. Times are milliseconds since 1970, and there is at least one."""

    times: Sequence[int]
    gaps: Sequence[int]
    follows: int
    values: Mapping[Column, Sequence[float]]
    limits: Mapping[Column, float]

    def stretches(self) -> Iterator[tuple[int, int]]:
        """Where each run of points with no gap starts and stops."""
        return itertools.pairwise([0, *self.gaps, len(self.times)])


def encode(block: Block) -> bytes:
    steps = [time - before for before, time in itertools.pairwise([0, *block.times])]
    stored = SampleBlock(
        step_milliseconds=steps, gaps=block.gaps, follows_milliseconds=block.follows
    )
    for column, values in block.values.items():
        if any(map(math.isfinite, values)):
            stored.columns.add(
                measure=column.measure,
                gpu_uuid=column.gpu_uuid,
                limit=block.limits[column],
                values=struct.pack(f"<{len(values)}f", *values),
            )
    return zlib.compress(stored.SerializeToString(), 1)


def decode(body: bytes) -> Block:
    stored = SampleBlock.FromString(zlib.decompress(body))
    times = list(itertools.accumulate(stored.step_milliseconds))
    columns = {Column(it.measure, it.gpu_uuid): it for it in stored.columns}
    return Block(
        times,
        list(stored.gaps),
        stored.follows_milliseconds,
        {column: struct.unpack(f"<{len(times)}f", it.values) for column, it in columns.items()},
        {column: it.limit for column, it in columns.items()},
    )


def join(blocks: Sequence[Block]) -> Block:
    """Oldest first. Of a limit that has changed, the latest counts."""
    limits = {column: limit for block in blocks for column, limit in block.limits.items()}
    times, gaps = list[int](), list[int]()
    values: dict[Column, list[float]] = {column: [] for column in limits}
    for block in blocks:
        if times and block.follows != times[-1]:
            gaps.append(len(times))
        gaps += [len(times) + gap for gap in block.gaps]
        times += block.times
        for column, known in values.items():
            known += block.values.get(column) or [math.nan] * len(block.times)
    return Block(times, gaps, blocks[0].follows, values, limits)


def shrink(block: Block) -> Block:
    """To about BLOCK_POINTS. Each group of points leaves two: its lowest and highest values."""
    times = block.times
    if len(times) <= BLOCK_POINTS:
        return block
    short = (max(times) - min(times)) * SHORT_GAP_SHARE
    long_gaps = [gap for gap in block.gaps if not 0 <= times[gap] - times[gap - 1] < short]
    size = math.ceil(2 * len(times) / BLOCK_POINTS)
    kept, gaps, groups = list[int](), list[int](), list[slice]()
    for first, stop in itertools.pairwise([0, *long_gaps, len(times)]):
        gaps.append(len(kept))
        for start in range(first, stop, size):
            groups.append(group := slice(start, min(start + size, stop)))
            kept += [times[start], times[group.stop - 1]][: group.stop - start]
    values = {
        column: [value for group in groups for value in _extremes(every[group])]
        for column, every in block.values.items()
    }
    return Block(kept, gaps[1:], block.follows, values, block.limits)


def _extremes(values: Sequence[float]) -> Sequence[float]:
    """In the order in which they came. An end that is unknown stays so, in the lowest's place."""
    if len(values) <= 2:
        return values
    known = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
    if not known:
        return math.nan, math.nan
    low, high = min(known), max(known)
    if not math.isfinite(values[-1]):
        return high, math.nan
    if not math.isfinite(values[0]):
        return math.nan, high
    return (low, high) if known.index(low) <= known.index(high) else (high, low)
