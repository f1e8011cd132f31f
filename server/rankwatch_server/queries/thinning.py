"""Leaves out the points of a line that a chart has no room for. Pure."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rankwatch_protos.v1.timeline_pb2 import Stretch

# A line is cut into at least half this many steps of time, and each keeps its two extremes.
STEP_COUNT = 192
SHORTEST_STEP_SECONDS = 2.0**-10


class Points(NamedTuple):
    """In the order of time."""

    times: Sequence[float]
    values: Sequence[float]


def step_for(span_seconds: float) -> float:
    """A power of two, so that thinning a line again as it grows equals thinning it once."""
    return 2.0 ** math.ceil(math.log2(max(span_seconds / STEP_COUNT, SHORTEST_STEP_SECONDS)))


def thin(points: Points, step: float) -> Points:
    """Keeps the ends, and of each step the lowest, the highest and the first that is not finite."""
    times, values = points
    kept, start = {0, len(times) - 1} if times else set(), 0
    while start < len(times):
        stop = bisect_left(times, (times[start] // step + 1) * step, start + 1)
        kept.update(start + index for index in _notable(values[start:stop]))
        start = stop
    order = sorted(kept)
    return Points(array("d", [times[i] for i in order]), array("d", [values[i] for i in order]))


def thinned(line: Sequence[Points]) -> list[Stretch]:
    """A line that is short enough stays whole. No stretch may be empty."""
    if sum(len(points.times) for points in line) > 2 * STEP_COUNT:
        span = max(p.times[-1] for p in line) - min(p.times[0] for p in line)
        line = [thin(points, step_for(span)) for points in line]
    return [Stretch(unix_seconds=times, values=values) for times, values in line]


def _notable(values: Sequence[float]) -> Iterator[int]:
    finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
    if finite:
        yield values.index(min(finite))
        yield values.index(max(finite))
    if len(finite) < len(values):
        yield next(index for index, value in enumerate(values) if not math.isfinite(value))
