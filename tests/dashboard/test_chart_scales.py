import itertools
import math
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rankwatch_protos.v1.timeline_pb2 import Timeline
from rankwatch_protos.wording.units import GIB
from rankwatch_server.web.dashboard.charts import scales
from rankwatch_server.web.dashboard.charts.drawing import HEIGHT, WIDTH, Mark, draw, place
from rankwatch_server.web.dashboard.charts.scales import time_scale, value_scale

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=150)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
UNITS = st.sampled_from([scales.PLAIN, scales.BYTES, scales.CORES, scales.PERCENT, scales.CELSIUS])
LARGEST = 1.7976931348623157e308
TIMES = time_scale(0, 100)


def line(*stretches, limit=None):
    """Each stretch gives its values by time."""
    parts = [{"unix_seconds": each.keys(), "values": each.values()} for each in stretches]
    return [("line", Timeline(stretches=parts, limit=limit))]


@QUICK
@given(FINITE, FINITE, UNITS)
@example(-LARGEST, LARGEST, scales.PLAIN)
@example(LARGEST, LARGEST, scales.PLAIN)
@example(0, LARGEST, scales.BYTES)
@example(-5e-324, 5e-324, scales.PLAIN)
@example(1e9, 1e9 + 1e-6, scales.PLAIN)
def test_any_values_fit_a_scale_with_a_few_short_distinct_ticks(one, other, unit):
    least, most = sorted([one, other])
    scale = value_scale(least, most, unit)
    assert 0 <= scale.share(least) <= scale.share(most) <= 1
    shares, texts = [scale.share(value) for value, _ in scale.ticks], dict(scale.ticks).values()
    assert all(0 <= a < b <= 1 for a, b in itertools.pairwise(shares))
    assert 2 <= len(set(texts)) == len(shares) <= 6
    assert max(map(len, texts)) <= 16


@pytest.mark.parametrize(
    ("least", "most", "unit", "ticks"),
    [
        (0.44, 3.3, scales.PLAIN, "0,1,2,3,4"),
        (0.1, 0.3, scales.PLAIN, "0.1,0.15,0.2,0.25,0.3"),
        (0, 0, scales.PLAIN, "0,0.25,0.5,0.75,1"),
        (1e-6, 3e-4, scales.PLAIN, "0,1e-4,2e-4,3e-4"),
        (-9000, 38_000, scales.PLAIN, "-20k,0,20k,40k"),
        (GIB, 80 * GIB, scales.BYTES, "0 GiB,20 GiB,40 GiB,60 GiB,80 GiB"),
        (3, 4, scales.PERCENT, "0%,25%,50%,75%,100%"),
    ],
)
def test_ticks_are_round(least, most, unit, ticks):
    assert ",".join(text for _, text in value_scale(least, most, unit).ticks) == ticks


@QUICK
@given(st.floats(0, 4e9), st.floats(0, 1e9))
def test_any_period_has_a_few_round_times(start, seconds):
    scale = time_scale(start, start + seconds)
    assert 0 <= scale.share(start) <= scale.share(start + seconds) <= 1
    assert 1 <= len(scale.ticks) <= 6
    assert all(time % scale.step == 0 and 0 <= scale.share(time) <= 1 for time, _ in scale.ticks)


@QUICK
@given(st.lists(st.floats(), min_size=1, max_size=20))
def test_every_finite_value_is_drawn_inside_the_box_and_the_others_are_marked(values):
    chart = draw("", scales.PLAIN, line({5 * n: v for n, v in enumerate(values)}), TIMES)
    numbers = list(
        map(int, re.findall(r"-?\d+", chart.lines[0].path + chart.lines[0].dots.replace("h0", "")))
    )
    assert len(numbers) / 2 == sum(map(math.isfinite, values)) == len(values) - len(chart.odd)
    assert all(0 <= x <= WIDTH for x in numbers[::2])
    assert all(0 <= y <= HEIGHT for y in numbers[1::2])


def test_a_period_ends_before_dates_do():
    assert time_scale(0, 1e18).high < 2.6e11


def test_a_line_breaks_at_a_gap_and_at_nan():
    stretches = {0: 0, 10: 4}, {50: 2, 60: math.nan, 70: 1, 80: 3}
    (drawn,) = draw("", scales.PLAIN, line(*stretches), TIMES).lines
    assert (drawn.path, drawn.dots) == ("M0 1000 1000 0M7000 750 8000 250", "M5000 500h0")
    assert (drawn.latest, drawn.least, drawn.most) == ("3", "0", "4")


def test_a_limit_is_drawn_unless_it_would_flatten_the_line():
    near, far = (draw("", scales.BYTES, line({0: GIB}, limit=n * GIB), TIMES) for n in (8, 512))
    assert (near.limit, near.limit_share) == ("8 GiB", 1)
    assert (far.limit, far.limit_share, far.values.high) == ("512 GiB", None, GIB)


def test_of_marks_that_crowd_the_latest_are_labelled():
    marks = [Mark(time, "✕ killed", "", is_failure=True) for time in (2, 90, 95, 200)]
    placed = place([*marks, Mark(91, "attempt 2", "", is_failure=False)], TIMES)
    assert [(it.mark.time, it.anchor) for it in placed] == [
        (2, "start"),
        (90, ""),
        (91, "end"),
        (95, "end"),
    ]
