"""Draws a series in one line."""

from itertools import pairwise

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.node_pb2 import Series
from rankwatch_protos.wording.units import format_bytes

BARS = "▁▂▃▄▅▆▇█"
SMALLEST_RISE_SHARE = 0.05
STEADY_POINTS = 8
STEADY_STEP_SHARE = 0.3


def format_seconds(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def has_risen(series: Series) -> bool:
    values = series.values
    return len(values) > 1 and values[-1] - values[0] > SMALLEST_RISE_SHARE * values[-1]


def is_steady(series: Series) -> bool:
    """Whether it rose in many small steps, as a leak does, and not in a jump."""
    values = series.values
    if len(values) < STEADY_POINTS or not has_risen(series):
        return False
    return max(b - a for a, b in pairwise(values)) <= STEADY_STEP_SHARE * (values[-1] - values[0])


def curve(what: str, series: Series) -> list[pb.Evidence]:
    """Nothing for a series that was not seen."""
    values = series.values
    if not values:
        return []
    if has_risen(series):
        low, rise = min(values), max(values) - min(values)
        bars = "".join(BARS[round((value - low) / rise * (len(BARS) - 1))] for value in values)
        change = f"{format_bytes(values[0])} → {format_bytes(values[-1])}"
        text = f"{what}  {bars}  {change} in {format_seconds(series.span_seconds)}"
    else:
        text = f"{what} was {format_bytes(values[-1])} when last read, and not rising"
    return [pb.Evidence(source=pb.EVIDENCE_SOURCE_NODE, text=text, series=series)]
