"""The check before a launch ends with its caller, and never holds a launch up for long."""

import asyncio
from types import SimpleNamespace

import pytest

from rankwatch_protos.v1.job_pb2 import CreateJobRequest
from rankwatch_protos.v1.plan_pb2 import FIT_NEVER, Plan
from rankwatch_server.errors import FailedPrecondition, InvalidArgument
from rankwatch_server.launch import preflight

REQUEST = CreateJobRequest(spec={"function": {"scaling": {"workers": 2}}})


def check(plan):
    return preflight.Preflight(SimpleNamespace(plan=plan), None).refuse_the_impossible(REQUEST)


def test_a_caller_that_hangs_up_just_as_the_plan_is_ready_launches_nothing():
    async def scenario():
        async def plan(scaling):
            asyncio.get_running_loop().call_soon(checking.cancel)
            return Plan()

        checking = asyncio.create_task(check(plan))
        await asyncio.wait([checking])
        return checking.cancelled()

    assert asyncio.run(scenario())


def test_only_a_plan_that_says_never_refuses(monkeypatch):
    async def never(scaling):
        return Plan(fit=FIT_NEVER, reason="no node has 9 GPUs")

    async def unreadable(scaling):
        raise FailedPrecondition("the GCS does not answer")

    with pytest.raises(InvalidArgument, match="9 GPUs"):
        asyncio.run(check(never))
    asyncio.run(check(unreadable))
    monkeypatch.setattr(preflight, "YOUNG_SECONDS", 0.01)
    asyncio.run(check(lambda scaling: asyncio.Event().wait()))
