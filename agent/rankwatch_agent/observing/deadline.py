"""A limit on how long one answer may take."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from rankwatch_protos.deadlines import run_within

T = TypeVar("T")


async def within(seconds: float, work: Awaitable[T]) -> T:
    """As `asyncio.wait_for`, but it never swallows a cancellation."""
    results: list[T] = []

    async def keep() -> None:
        results.append(await work)

    await run_within(seconds, [keep()])
    if not results:
        raise asyncio.TimeoutError
    return results[0]
