"""The geometry of two small drawings, each in a box of 100 by 100."""

from dataclasses import dataclass

from rankwatch_protos.v1.node_pb2 import Series
from rankwatch_protos.v1.pace_pb2 import Goodput
from rankwatch_protos.wording.goodput import goodput_parts

SIDE = 100


@dataclass(frozen=True)
class Slice:
    name: str
    seconds: float
    start: float
    width: float


def slices(goodput: Goodput) -> list[Slice]:
    found, start = [], 0.0
    for name, seconds in goodput_parts(goodput).items():
        if seconds > 0 and goodput.total_seconds > 0:
            width = SIDE * seconds / goodput.total_seconds
            found.append(Slice(name, seconds, start, width))
            start += width
    return found


def curve_points(series: Series) -> str:
    """From zero at the bottom to the highest value at the top."""
    top, step = max(series.values) or 1, SIDE / max(1, len(series.values) - 1)
    return " ".join(
        f"{index * step:.1f},{SIDE - SIDE * value / top:.1f}"
        for index, value in enumerate(series.values)
    )
