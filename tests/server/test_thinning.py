"""What is left of a line, and of a history of samples, once they are thinned."""

import contextlib
import itertools
import math
import sqlite3

from hypothesis import given, settings
from hypothesis import strategies as st

from rankwatch_protos.v1.timeline_pb2 import MEASURE_MEMORY_BYTES
from rankwatch_server.queries.thinning import STEP_COUNT, Points, step_for, thin, thinned
from rankwatch_server.store.blocks import BLOCK_POINTS, Block, Column, decode, encode, join, shrink
from rankwatch_server.store.samples import Subject, add_blocks, load_blocks
from rankwatch_server.store.schema import migrate

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=40)
MEMORY = Column(MEASURE_MEMORY_BYTES)
RANDOMS = st.randoms(use_true_random=True)


def finite(values):
    return list(filter(math.isfinite, values))


def block_of(times, values, gaps=(), follows=0):
    return Block(times, gaps, follows, {MEMORY: values}, {MEMORY: 8.0})


@QUICK
@given(st.lists(st.floats(), min_size=1, max_size=8), st.integers(1, 3000), RANDOMS)
def test_a_thinned_line_is_short_and_keeps_its_ends_extremes_and_nans(odd, count, random):
    values = [random.random() for _ in range(count)] + odd
    random.shuffle(values)
    times = list(itertools.accumulate(random.expovariate(1) for _ in values))
    (stretch,) = thinned([Points(times, values)])
    kept = list(stretch.unix_seconds)
    assert len(kept) <= 3 * (STEP_COUNT + 1) + 2
    assert (kept, kept[0], kept[-1]) == (sorted(set(kept)), times[0], times[-1])
    before = dict(zip(times, values, strict=True))
    assert list(map(repr, stretch.values)) == [repr(before[time]) for time in kept]
    assert min(finite(stretch.values)) == min(finite(values))
    assert max(finite(stretch.values)) == max(finite(values))
    assert all(map(math.isfinite, stretch.values)) == all(map(math.isfinite, values))


@QUICK
@given(st.integers(1, 999), RANDOMS)
def test_thinning_a_line_as_it_grows_equals_thinning_it_once(cut, random):
    times, values = [1e9 + 3 * n for n in range(1000)], [random.random() for _ in range(1000)]
    early = thin(Points(times[:cut], values[:cut]), step_for(times[cut - 1] - times[0]))
    grown = Points([*early.times, *times[cut:]], [*early.values, *values[cut:]])
    step = step_for(times[-1] - times[0])
    assert thin(grown, step) == thin(Points(times, values), step)


@QUICK
@given(st.floats(0, 0.9), st.floats(0, 0.9), RANDOMS)
def test_a_shrunk_block_is_bounded_and_keeps_its_peak_and_long_gaps(unknown, broken, random):
    gaps = [index for index in range(1, 1000) if random.random() < broken**4]
    steps = [random.choice([5, 50, 5000]) if index in gaps else 1 for index in range(1000)]
    times = list(itertools.accumulate(steps))
    values = [math.nan if random.random() < unknown else random.random() for _ in times]
    small = shrink(block_of(times, values, gaps))
    assert len(small.values[MEMORY]) == len(small.times) <= BLOCK_POINTS + 2 * 121
    assert (small.times[0], small.times[-1]) == (times[0], times[-1])
    assert max(finite(small.values[MEMORY])) == max(finite(values))
    assert set(finite(small.values[MEMORY])) <= set(values)
    long = [(times[i - 1], times[i]) for i in gaps if steps[i] >= (times[-1] - times[0]) / 120]
    assert [(small.times[i - 1], small.times[i]) for i in small.gaps] == long


def test_blocks_are_joined_only_where_one_follows_the_other():
    gpu = Column(MEASURE_MEMORY_BYTES, "GPU-0")
    blocks = [
        block_of([1, 2], [1, 2]),
        Block([3, 9], [1], 2, {gpu: [3, 4], MEMORY: [math.nan] * 2}, {gpu: 5.0, MEMORY: 8.0}),
        block_of([11], [5], follows=10),
    ]
    whole = join([decode(encode(block)) for block in blocks])
    assert (whole.times, whole.gaps) == ([1, 2, 3, 9, 11], [3, 4])
    assert str(whole.values[MEMORY]) == "[1.0, 2.0, nan, nan, 5.0]"
    assert str(whole.values[gpu]) == "[nan, nan, 3.0, 4.0, nan]"
    assert whole.limits == {MEMORY: 8, gpu: 5}


def test_days_of_samples_stay_few_with_their_peak_and_their_last_minutes_whole():
    node, minutes = Subject(node_id="node"), 3 * 24 * 60
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        migrate(db, "db")
        for minute in range(minutes):
            times = [1000 * (1 + 60 * minute + second) for second in range(60)]
            values = [{777_000: 9, 888_000: 1}.get(time, 5) for time in times]
            add_blocks(db, [(node, block_of(times, values, follows=times[0] - 1000))])
        blocks = load_blocks(db, node)
        add_blocks(db, [(Subject("a-removed-run", 1, 0), blocks[0])])
        assert db.execute("SELECT count(*) FROM samples").fetchone() == (len(blocks),)
    whole = join(blocks)
    assert len(blocks) <= 6 * 6
    assert (whole.times[0], whole.gaps, whole.times) == (1000, [], sorted(whole.times))
    assert whole.times[-180:] == [1000 * (60 * minutes - n) for n in reversed(range(180))]
    assert (min(whole.values[MEMORY]), max(whole.values[MEMORY])) == (1, 9)
