"""Has an agent take a profile, and fetches it."""

import asyncio
import contextlib
import uuid

from rankwatch_protos.pids import node_pid
from rankwatch_protos.profiles import LARGEST_BYTES, longest_wait, patience
from rankwatch_protos.v1.agent_pb2 import Command
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.stacks_pb2 import (
    Observation,
    Observe,
    ObservePart,
    ObserveProfile,
    Profile,
)
from rankwatch_server.errors import FailedPrecondition, ResourceExhausted
from rankwatch_server.links import Links

# Each is held in memory until it has been sent.
MOST_AT_ONCE = 16


class ProfileFetcher:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._under_way = 0
        self._dropping: set[asyncio.Task[None]] = set()

    async def fetch(self, worker: Worker, seconds: float, *, torch: bool) -> Profile:
        """FailedPrecondition says why there is none."""
        if self._under_way >= MOST_AT_ONCE:
            raise ResourceExhausted(f"{MOST_AT_ONCE} profiles are being taken. Try again soon")
        wanted = ObserveProfile(
            token=uuid.uuid4().hex,
            pid=node_pid(worker),
            seconds=seconds,
            torch=torch,
            patience_seconds=patience(seconds),
        )
        self._under_way += 1
        try:
            return await self._fetch(worker.node_id, wanted)
        except BaseException:
            # Also when the caller has hung up, so that the worker is not profiled for nobody.
            dropping = asyncio.create_task(self._drop(worker.node_id, wanted.token))
            self._dropping.add(dropping)
            dropping.add_done_callback(self._dropping.discard)
            raise
        finally:
            self._under_way -= 1

    async def _fetch(self, node_id: str, wanted: ObserveProfile) -> Profile:
        taken = await self._ask(node_id, Observe(profile=wanted), longest_wait(wanted.seconds))
        data = bytearray()
        while len(data) < taken.size_bytes <= LARGEST_BYTES:
            next_part = ObservePart(token=wanted.token, offset=len(data))
            if not (part := (await self._ask(node_id, Observe(part=next_part))).part):
                break
            data += part
        if not data or len(data) != taken.size_bytes:
            raise FailedPrecondition("its agent did not send the whole profile")
        taken.profile.data = bytes(data)
        return taken.profile

    async def _ask(self, node_id: str, observe: Observe, seconds: float = 0) -> Observation:
        result = await self._links.ask(node_id, Command(observe=observe), seconds)
        if result.error:
            raise FailedPrecondition(result.error)
        return result.observation

    async def _drop(self, node_id: str, token: str) -> None:
        with contextlib.suppress(FailedPrecondition):
            await self._ask(node_id, Observe(drop_token=token))
