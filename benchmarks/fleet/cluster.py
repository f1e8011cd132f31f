"""All the simulated nodes, on one event loop. Its public coroutines are what `Fleet` asks for."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from benchmarks.fleet.host import Host
from benchmarks.fleet.journals import Journals
from benchmarks.fleet.link import Link
from benchmarks.fleet.shape import Shape
from benchmarks.fleet.training import Training
from rankwatch_protos.channels import Endpoint
from rankwatch_protos.v1.agent_pb2 import AgentEvent

# Ray Train's controller takes one report each time it polls.
REPORT_SECONDS = 2.0
CONNECTING_AT_ONCE = 32
# A timer can fire this much too soon, which must not make a second sample.
EARLY_SECONDS = 0.01


class Cluster:
    def __init__(
        self, endpoint: Endpoint, shape: Shape, spawn: Callable[[Coroutine[Any, Any, None]], None]
    ) -> None:
        self._shape, self._spawn = shape, spawn
        self._hosts = [Host(shape, number) for number in range(shape.nodes)]
        self._links = [Link(endpoint, host.id, host.name) for host in self._hosts]
        self._training: Training | None = None
        self._samples = self._reports = 0

    async def connect(self) -> None:
        gate = asyncio.Semaphore(CONNECTING_AT_ONCE)

        async def join(host: Host, link: Link) -> None:
            async with gate:
                self._spawn(link.serve())
                await link.send([])
                link.offer(host.sample(None))
                await link.send([AgentEvent()])  # Its acknowledgement shows that the sample is in.
            self._spawn(self._keep_sampling(host, link))

        await asyncio.gather(*map(join, self._hosts, self._links))

    async def start(self, name: str) -> str:
        self._journals = journals = Journals(self._hosts, name)
        await self._links[0].send(journals.run_started())
        for host in self._hosts:
            host.start_workers()
        await self._send_each(journals.workers_started)
        await self._links[0].send(journals.attempt_running())
        self._training = Training(self._shape)
        self._spawn(self._keep_reporting(self._training))
        return journals.run_id

    async def slow(self, rank: int, factor: float) -> None:
        self._running().slow(rank, factor)

    async def hang(self, rank: int) -> None:
        self._running().hang(rank)

    async def kill(self, rank: int) -> None:
        self._running()
        journals, home = self._journals, rank // self._shape.ranks_per_node
        self._training = None
        await self._links[home].send([journals.killed(self._hosts[home], rank)])
        await self._send_each(lambda host: journals.peers_failed(host, rank))
        await self._links[0].send(journals.attempt_failed(rank))
        for host in self._hosts:
            host.end_workers()
        await self._send_each(lambda host: journals.cleaned_up(host, rank))
        await self._links[0].send(journals.run_failed())

    async def silence(self, node: int) -> None:
        self._hosts[node].is_silent = True

    async def report_count(self) -> int:
        return self._reports

    async def sample_count(self) -> int:
        return self._samples

    def _running(self) -> Training:
        if self._training is None:
            raise RuntimeError("no run is going: call start() first")
        return self._training

    async def _send_each(self, events: Callable[[Host], Sequence[AgentEvent]]) -> None:
        pairs = zip(self._hosts, self._links, strict=True)
        await asyncio.gather(*(link.send(events(host)) for host, link in pairs))

    async def _keep_sampling(self, host: Host, link: Link) -> None:
        """Each node has its own moment in the second, and skips a sample that it is late for."""
        period = self._shape.sample_seconds
        phase = period * host.number / len(self._hosts)
        while not host.is_silent:
            self._samples += link.offer(host.sample(self._training))
            pause = period - (time.monotonic() - phase) % period
            await asyncio.sleep(pause + period * (pause < EARLY_SECONDS))

    async def _keep_reporting(self, training: Training) -> None:
        number = 0
        while self._training is training:
            if training.steps >= number + 1 and training.hung_rank is None:
                self._reports = number = number + 1
                await self._links[0].send([self._journals.report(number)])
            await asyncio.sleep(REPORT_SECONDS)
