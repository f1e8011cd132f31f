"""One node's stream to the server, on a connection of its own."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import Any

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
LOG_LINE = b"a simulated process writes only this line\n"


class Link:
    """It does not reconnect: `serve` raises if the stream ends."""

    def __init__(self, endpoint: Endpoint, node_id: str, hostname: str) -> None:
        self._endpoint = endpoint
        self._outbox: asyncio.Queue[LinkRequest] = asyncio.Queue()
        hello = Hello(node_id=node_id, hostname=hostname, spool_id=uuid.uuid4().hex)
        self._outbox.put_nowait(LinkRequest(hello=hello))
        self._sent, self._acknowledged = 0, -1
        self._news = asyncio.Condition()

    async def serve(self) -> None:
        async with self._endpoint.dial_async() as channel:
            stub: Any = AgentServiceStub(channel)
            async for response in stub.Link(
                self._requests(), metadata=self._endpoint.metadata, wait_for_ready=True
            ):
                if response.HasField("command"):
                    self._outbox.put_nowait(LinkRequest(result=_obey(response.command)))
                    continue
                async with self._news:
                    self._acknowledged = response.acknowledged_sequence
                    self._news.notify_all()
        raise ConnectionError("the server closed a link")

    def offer(self, sample: LinkRequest) -> bool:
        """Like an agent, it sends no sample while earlier messages wait."""
        if is_free := self._outbox.empty():
            self._outbox.put_nowait(sample)
        return is_free

    async def send(self, events: Sequence[AgentEvent]) -> None:
        """Numbers the events, and returns once they and the hello are acknowledged."""
        for event in events:
            event.sequence = self._sent = self._sent + 1
        for start in range(0, len(events), BATCH_EVENTS):
            self._outbox.put_nowait(
                LinkRequest(events=AgentEvents(events=events[start : start + BATCH_EVENTS]))
            )
        last = self._sent
        async with self._news:
            await self._news.wait_for(lambda: self._acknowledged >= last)

    async def _requests(self) -> AsyncIterator[LinkRequest]:
        while True:
            yield await self._outbox.get()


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
