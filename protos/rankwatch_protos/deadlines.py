"""Deadlines for coroutines.

Before Python 3.12, `asyncio.wait_for` drops a cancellation that comes with the result, and the
task that was told to end then lives on.
"""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any


async def run_within(seconds: float, works: Iterable[Coroutine[Any, Any, object]]) -> bool:
    """Returns whether all finished. The rest are cancelled, and the first error is raised."""
    tasks = [asyncio.create_task(work) for work in works]
    if not tasks:
        return True
    try:
        done, late = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        for task in tasks:
            task.cancel()
    if late:
        await asyncio.wait(late)
    for task in done:
        task.result()
    return not late
