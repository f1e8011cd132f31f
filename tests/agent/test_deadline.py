import asyncio

import pytest

from rankwatch_agent.observing.deadline import within
from tests.agent.test_recorder import in_a_loop


@in_a_loop
async def test_a_cancellation_that_comes_with_the_answer_is_kept():
    answer = asyncio.get_running_loop().create_future()
    asking = asyncio.create_task(within(30, answer))
    await asyncio.sleep(0)
    answer.set_result(1)
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking


@in_a_loop
async def test_a_late_answer_is_given_up():
    answer = asyncio.get_running_loop().create_future()
    with pytest.raises(asyncio.TimeoutError):
        await within(0.01, answer)
    assert answer.cancelled()
