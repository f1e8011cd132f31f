"""Spreads the costly looks at runs over time, so that a large cluster holds up nobody.

A look is a generator that yields between its parts. That at a small run has one part, and so ends
at once. docs/performance.md says what a longer period changes.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence, Sized
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
Look = Generator[None, None, bool]
"""Returns whether it changed a record."""
Steps = Generator[None, None, None]

# How many ranks are looked at each second, of all runs together.
USE_RANKS_A_SECOND = 512
PACE_RANKS_A_SECOND = 2048
# And how many nodes' GPUs.
GPU_NODES_A_SECOND = 512
# Storing figures rewrites every worker's row.
STORED_RANKS_A_SECOND = 64
STORE_SECONDS = 30.0
# Each takes about 5 ms: a part of work that reads samples, and a slice of lighter work.
PART_RANKS = 64
SLICE_RANKS = 512
# And so does a glance at this many.
GLANCE_RANKS = 2048
BREATH_SECONDS = 0.005
LONGEST_BREATH_SECONDS = 0.1
# A look gives way to users' queries for no longer than this in all.
COURTESY_SECONDS = 1.0
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def period(crowd: int, a_second: int) -> int:
    """The seconds between two looks, while the server watches `crowd` ranks or nodes."""
    return max(1, math.ceil(crowd / a_second))


def next_look(moment: float, seconds: int) -> float:
    """Watches come about once a second, and the one that is nearest takes the look."""
    return moment + seconds - 0.5 if seconds > 1 else moment


def next_turn(moment: float, seconds: float, number: int) -> float:
    """Once in each period, at a point that depends on `number`. However many there are, and though
    all begin in one second, their turns are spread evenly."""
    return moment + seconds - (moment - number * GOLDEN_RATIO * seconds) % seconds


def store_seconds(crowd: int) -> float:
    return max(STORE_SECONDS, crowd / STORED_RANKS_A_SECOND)


def in_parts(groups: Iterable[Sequence[T]], size: int = PART_RANKS) -> Iterator[list[T]]:
    """Joins groups, such as a node's workers, to parts of about this size, and splits none."""
    part: list[T] = []
    for group in groups:
        if len(part) >= size:
            yield part
            part = []
        part += group
    yield part


def in_slices(items: Sequence[T], size: int = SLICE_RANKS) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def pause(items: Sized) -> Steps:
    """Ends the part, if a pass over these is work enough for one."""
    if len(items) > SLICE_RANKS:
        yield


def by_passes(work: Generator[None, None, T], items: Sized) -> Generator[None, None, T]:
    """For work that yields after each pass over the items, which only a large run needs."""
    return (yield from work) if len(items) > SLICE_RANKS else finish(work)


def any_of(test: Callable[[T], bool], items: Sequence[T]) -> Generator[None, None, bool]:
    for part in in_slices(items, GLANCE_RANKS):
        yield from pause(items)
        if any(map(test, part)):
            return True
    return False


def each(parts: Iterable[T], work: Callable[[T], object]) -> Steps:
    for number, part in enumerate(parts):
        if number:
            yield
        work(part)


def finish(look: Generator[None, None, T]) -> T:
    """With no pause."""
    try:
        while True:
            next(look)
    except StopIteration as end:
        result: T = end.value
        return result


class Looks:
    """Those that are under way. They take turns, and each part is followed by as long a rest."""

    def __init__(self, is_queried: Callable[[], bool] = lambda: False) -> None:
        self._is_queried = is_queried
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()
        self._rest = BREATH_SECONDS

    def take(
        self, key: Hashable, look: Look, is_wanted: Callable[[], bool], changed: Callable[[], None]
    ) -> None:
        """Does its first part now, unless the last one of this key goes on."""
        if key not in self._tasks and _advance(key, look, changed):
            task = asyncio.create_task(self._go_on(key, look, is_wanted, changed))
            self._tasks[key] = task
            task.add_done_callback(lambda _: self._tasks.pop(key))

    def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _go_on(
        self, key: Hashable, look: Look, is_wanted: Callable[[], bool], changed: Callable[[], None]
    ) -> None:
        given_way, goes_on = 0.0, True
        while goes_on:
            began = time.monotonic()
            async with self._turn:
                await asyncio.sleep(self._rest)
                self._rest, rested = BREATH_SECONDS, time.monotonic()
                if given_way < COURTESY_SECONDS and self._is_queried():
                    given_way += rested - began
                    continue
                goes_on = is_wanted() and _advance(key, look, changed)
                took = time.monotonic() - rested
                self._rest = min(max(BREATH_SECONDS, took), LONGEST_BREATH_SECONDS)


def _advance(key: Hashable, look: Look, changed: Callable[[], None]) -> bool:
    """Returns whether there is more to do."""
    try:
        next(look)
    except StopIteration as end:
        if end.value:
            changed()
        return False
    except Exception:
        log.exception("can't watch run %s", key)
        return False
    return True
