"""The agent's one stream to the server."""

import asyncio
import contextlib
import logging
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from rankwatch_agent.spool import Spool
from rankwatch_protos.channels import Endpoint
from rankwatch_protos.handshakes import tls_mistake
from rankwatch_protos.v1.agent_pb2 import AgentEvents, Command, CommandResult, Hello, LinkRequest
from rankwatch_protos.v1.agent_pb2_grpc import AgentServiceStub
from rankwatch_protos.v1.node_pb2 import Node

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 4.0
STEADY_SECONDS = 5.0
# What gRPC says in place of the server's reason when a write meets the end of the call.
REASON_LOST = "Internal error from Core"


def retry_delay(failures: int) -> float:
    """Random within a doubling bound, so that agents do not all return at one moment."""
    bound: float = min(LONGEST_RETRY_SECONDS, FIRST_RETRY_SECONDS * 2 ** min(failures, 16))
    return random.uniform(bound / 2, bound)


class Uplink:
    def __init__(
        self,
        locate: Callable[[], Endpoint],
        hello: Hello,
        spool: Spool,
        obey: Callable[[Command], Awaitable[CommandResult]],
    ) -> None:
        self._locate = locate
        self._hello = hello
        self._began = time.monotonic()
        self._spool = spool
        self._obey = obey
        self._wake = asyncio.Event()
        self._sample: Node | None = None
        self._results: deque[CommandResult] = deque()
        self._obeying: set[asyncio.Task[None]] = set()
        self._complaint = ""

    def offer(self, sample: Node) -> None:
        """Replaces any sample that has not gone out yet."""
        self._sample = sample
        self.wake()

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                # Found anew each time: a local server may not have written its token yet.
                endpoint = self._locate()
                await self._link(endpoint)
                self._complain(f"the server at {endpoint.address} closed the link")
            except grpc.aio.AioRpcError as error:
                reason = error.details()
                if error.code() is grpc.StatusCode.UNAVAILABLE or reason == REASON_LOST:
                    reason = await asyncio.to_thread(tls_mistake, endpoint) or reason
                if reason != REASON_LOST:
                    self._complain(f"no link to the server at {endpoint.address}: {reason}")
                elif not self._complaint:
                    self._complain(f"no link to the server at {endpoint.address}")
            except Exception as error:  # Events are still recorded meanwhile.
                self._complain(f"no link to the server: {error}")
            failures = 0 if time.monotonic() - began > STEADY_SECONDS else failures + 1
            await asyncio.sleep(retry_delay(failures))

    async def _link(self, endpoint: Endpoint) -> None:
        resume_after: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._results.clear()
        async with endpoint.dial_async() as channel:
            stub: Any = AgentServiceStub(channel)
            call = stub.Link(metadata=endpoint.metadata)
            # Given an iterator, gRPC would go on taking from it after the call has ended.
            sending = asyncio.create_task(self._send(call, resume_after))
            receiving = asyncio.create_task(self._receive(call, resume_after, endpoint))
            # It can end in the call's error even once cancelled, which asyncio would log in full.
            receiving.add_done_callback(lambda task: task.cancelled() or task.exception())
            try:
                await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
                if sending.done():
                    sending.result()
                await receiving
            finally:
                sending.cancel()
                receiving.cancel()
                # A command's id means nothing to the next link, whose server may be a new one.
                for task in self._obeying:
                    task.cancel()

    async def _receive(
        self, call: Any, resume_after: asyncio.Future[int], endpoint: Endpoint
    ) -> None:
        async for response in call:
            if response.HasField("command"):
                task = asyncio.create_task(self._answer(response.command))
                self._obeying.add(task)
                task.add_done_callback(self._obeying.discard)
            elif response.HasField("acknowledged_sequence"):
                self._spool.acknowledge(response.acknowledged_sequence)
                if not resume_after.done():
                    resume_after.set_result(response.acknowledged_sequence)
                    log.info("linked to the server at %s", endpoint.address)
                    self._complaint = ""

    async def _answer(self, command: Command) -> None:
        try:
            result = await self._obey(command)
        except Exception as error:
            log.exception("a command failed; the agent goes on")
            result = CommandResult(id=command.id, error=f"the agent failed: {error!r}")
        self._results.append(result)
        self.wake()

    async def _send(self, call: Any, resume_after: asyncio.Future[int]) -> None:
        # These say that the call has ended. The receiving side learns why.
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            async for request in self._requests(resume_after):
                await call.write(request)

    async def _requests(self, resume_after: asyncio.Future[int]) -> AsyncIterator[LinkRequest]:
        self._hello.uptime_seconds = time.monotonic() - self._began
        yield LinkRequest(hello=self._hello)
        sent = await resume_after
        while True:
            self._wake.clear()
            # Events go first, so that a sample shows nothing whose cause the server lacks.
            if events := self._spool.after(sent):
                sent = events[-1].sequence
                yield LinkRequest(events=AgentEvents(events=events))
            elif self._sample is not None:
                sample, self._sample = self._sample, None
                yield LinkRequest(sample=sample)
                if self._results:  # While the server is behind, another sample is always waiting.
                    yield LinkRequest(result=self._results.popleft())
            elif self._results:
                yield LinkRequest(result=self._results.popleft())
            else:
                await self._wake.wait()

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            log.warning("%s; retrying", complaint)
        self._complaint = complaint
