"""What is held of the stacks and profiles that readers ask for, and for how long."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from rankwatch_protos.v1.run_service_pb2 import GetStacksRequest
from rankwatch_protos.v1.stacks_pb2 import Stacks
from rankwatch_server.web.dashboard import errands


async def take():
    return Stacks()


def run(coroutine):
    with ThreadPoolExecutor() as pool:  # Playwright may have this thread's event loop.
        return pool.submit(asyncio.run, coroutine).result()


def test_one_that_has_made_room_leaves_no_timer():
    async def timers_after(count):
        held = errands.Errands("stacks")
        for rank in range(count):
            await held.start(GetStacksRequest(rank=rank), "ada", take)
        return sum(not timer.cancelled() for timer in asyncio.get_running_loop()._scheduled)

    assert run(timers_after(3 * errands.MOST_HELD)) == errands.MOST_HELD


def test_one_goes_when_its_time_is_up(monkeypatch):
    async def counts():
        held = errands.Errands("stacks")
        await held.start(GetStacksRequest(), "ada", take)
        before = len(held.latest(lambda _: True))
        await asyncio.sleep(errands.HELD_SECONDS + 0.01)
        return before, len(held.latest(lambda _: True))

    monkeypatch.setattr(errands, "HELD_SECONDS", 0.3)
    assert run(counts()) == (1, 0)
