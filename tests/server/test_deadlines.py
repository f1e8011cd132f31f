import asyncio

import pytest

from rankwatch_protos.deadlines import run_within


def test_what_is_late_has_ended_by_the_time_it_returns():
    ended = []

    async def work(seconds):
        try:
            await asyncio.sleep(seconds)
        finally:
            ended.append(seconds)

    assert not asyncio.run(run_within(0.01, [work(0), work(60)]))
    assert ended == [0, 60]
    assert asyncio.run(run_within(60, [work(0)]))


def test_an_error_is_raised_without_waiting_for_the_rest():
    async def fail():
        raise KeyError("rank")

    with pytest.raises(KeyError, match="rank"):
        asyncio.run(run_within(3600, [fail(), asyncio.sleep(3600)]))


def test_a_cancellation_that_comes_with_the_result_is_kept():
    async def main():
        async def work():
            asyncio.get_running_loop().call_soon(waiter.cancel)

        waiter = asyncio.create_task(run_within(60, [work()]))
        await asyncio.wait([waiter])
        return waiter.cancelled()

    assert asyncio.run(main())
