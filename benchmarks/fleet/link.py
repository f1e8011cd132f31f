"""One node's stream to the server, on a connection of its own."""

import asyncio
import contextlib
import time
import uuid
from collections import deque
from collections.abc import Sequence
from typing import Any

import grpc

from rankwatch_agent.uplink import STEADY_SECONDS, retry_delay
from rankwatch_protos.channels import Endpoint
from rankwatch_protos.v1.agent_pb2 import (
    AgentEvent,
    AgentEvents,
    Command,
    CommandResult,
    Hello,
    LinkRequest,
    LogData,
)
from rankwatch_protos.v1.agent_pb2_grpc import AgentServiceStub

BATCH_EVENTS = 200
SERVER_IS_AWAY = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL)
LOG_LINE = b"a simulated process writes only this line\n"


class Link:
    """Like an agent, it comes back after a delay, and sends again what was not acknowledged."""

    def __init__(self, endpoint: Endpoint, node_id: str, hostname: str) -> None:
        self._endpoint = endpoint
        self._hello = Hello(node_id=node_id, hostname=hostname, spool_id=uuid.uuid4().hex)
        self._began = time.monotonic()
        self._outbox: asyncio.Queue[LinkRequest] | None = None
        """None until the server has answered the hello."""
        self._unacknowledged: deque[AgentEvent] = deque()
        self._numbered = 0
        self._news = asyncio.Condition()

    async def serve(self) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                await self._link()
            except grpc.aio.AioRpcError as error:
                if error.code() not in SERVER_IS_AWAY:
                    raise
            self._outbox = None
            failures = 0 if time.monotonic() - began > STEADY_SECONDS else failures + 1
            await asyncio.sleep(retry_delay(failures))

    def offer(self, sample: LinkRequest) -> bool:
        """Like an agent, it sends no sample while earlier messages wait."""
        if self._outbox is None or not self._outbox.empty():
            return False
        self._outbox.put_nowait(sample)
        return True

    async def send(self, events: Sequence[AgentEvent]) -> None:
        """Numbers the events, and returns once they and the hello are acknowledged."""
        for event in events:
            event.sequence = self._numbered = self._numbered + 1
        self._unacknowledged += events
        if self._outbox is not None:
            _queue(self._outbox, events)
        last, waiting = self._numbered, self._unacknowledged
        async with self._news:
            await self._news.wait_for(
                lambda: self._outbox is not None and not (waiting and waiting[0].sequence <= last)
            )

    async def _link(self) -> None:
        outbox: asyncio.Queue[LinkRequest] = asyncio.Queue()
        self._hello.uptime_seconds = time.monotonic() - self._began
        outbox.put_nowait(LinkRequest(hello=self._hello))
        async with self._endpoint.dial_async() as channel:
            stub: Any = AgentServiceStub(channel)
            call = stub.Link(metadata=self._endpoint.metadata)
            sending = asyncio.create_task(_write(call, outbox))
            try:
                async for response in call:
                    if response.HasField("command"):
                        outbox.put_nowait(LinkRequest(result=_obey(response.command)))
                    else:
                        await self._take_acknowledgement(response.acknowledged_sequence, outbox)
            finally:
                sending.cancel()

    async def _take_acknowledgement(
        self, sequence: int, outbox: asyncio.Queue[LinkRequest]
    ) -> None:
        while self._unacknowledged and self._unacknowledged[0].sequence <= sequence:
            self._unacknowledged.popleft()
        if self._outbox is None:
            self._outbox = outbox
            _queue(outbox, list(self._unacknowledged))
        async with self._news:
            self._news.notify_all()


def _queue(outbox: asyncio.Queue[LinkRequest], events: Sequence[AgentEvent]) -> None:
    for start in range(0, len(events), BATCH_EVENTS):
        outbox.put_nowait(
            LinkRequest(events=AgentEvents(events=events[start : start + BATCH_EVENTS]))
        )


async def _write(call: Any, outbox: asyncio.Queue[LinkRequest]) -> None:
    with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
        while True:
            await call.write(await outbox.get())


def _obey(command: Command) -> CommandResult:
    result = CommandResult(id=command.id)
    if command.HasField("read_log"):
        offset = min(command.read_log.offset, len(LOG_LINE))
        result.log.CopyFrom(
            LogData(offset=offset, data=LOG_LINE[offset:], size_bytes=len(LOG_LINE))
        )
    elif not command.HasField("steer"):
        result.error = "a simulated node can't do that"
    return result
