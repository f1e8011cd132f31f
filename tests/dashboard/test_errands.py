"""What is held of the stacks and profiles that readers ask for, for how long and for whom."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

from rankwatch_protos.v1.run_service_pb2 import GetStacksRequest
from rankwatch_protos.v1.stacks_pb2 import Stacks
from rankwatch_server.web.dashboard import errands, urls
from tests.dashboard.browsing import read
from tests.dashboard.observing import ObservingAgent
from tests.dashboard.visiting import new_token, post
from tests.server.harness import Api
from tests.support.scripted_agent import ScriptedDriver, ScriptedRun
from tests.support.waiting import wait_for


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


def test_a_profile_is_seen_and_cancelled_only_by_its_taker_and_admins(server):
    def send(path, token, **form):
        return post(server, path, {"Authorization": f"Bearer {token}"}, **form)

    ada, bob = (new_token(server, name, "submitter") for name in ("ada", "bob"))
    with ObservingAgent(server, "gpu-01") as agent, agent.slow_profile():
        with contextlib.closing(Api(server.address, f"Bearer {ada}")) as adas:
            job = adas.launch()
        ScriptedDriver(agent, job.id).start()
        profiles = urls.profiles(ScriptedRun([agent], job_id=job.id).start().id)
        assert send(profiles, bob, seconds=1).status == 403
        path = send(profiles, ada, seconds=1).headers["Location"]
        wait_for(lambda: agent.asked_for("profile"))
        read(server, path, bob, status=403)
        assert send(f"{path}/cancel", bob).status == 403
        assert "it was cancelled" not in read(server, path).lower()
        assert send(f"{path}/cancel", ada).status == 303
        assert "it was cancelled" in read(server, path, ada).lower()


def test_one_goes_when_its_time_is_up(monkeypatch):
    async def counts():
        held = errands.Errands("stacks")
        await held.start(GetStacksRequest(), "ada", take)
        before = len(held.latest(lambda _: True))
        await asyncio.sleep(errands.HELD_SECONDS + 0.01)
        return before, len(held.latest(lambda _: True))

    monkeypatch.setattr(errands, "HELD_SECONDS", 0.3)
    assert run(counts()) == (1, 0)
