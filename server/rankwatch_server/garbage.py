"""Collects cyclic garbage by the clock.

Python collects by a count of new objects, and walks all the young ones that live. With thousands
of streams that stalls the event loop several times a second, and finds next to nothing.
"""

import asyncio
import gc
import itertools

YOUNG_SECONDS = 60.0
ROUNDS_TO_A_FULL = 10
# A burst of garbage is still collected at this count.
BURST_OBJECTS = 200_000


def spare_what_lives() -> None:
    """Called once the modules are loaded and before any state is, as none is ever walked again."""
    gc.freeze()
    gc.set_threshold(BURST_OBJECTS, 1, ROUNDS_TO_A_FULL)


async def collect_garbage() -> None:
    for number in itertools.count(1):
        await asyncio.sleep(YOUNG_SECONDS)
        gc.collect(1 if number % ROUNDS_TO_A_FULL else 2)
