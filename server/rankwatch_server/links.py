"""The agents' streams: takes in what they send, and carries commands back."""

import asyncio
import contextlib
import itertools
import logging
import math
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field

from rankwatch_protos.limits import EVENT_BYTES, EVENTS_PER_SECOND, MESSAGE_BYTES
from rankwatch_protos.v1.agent_pb2 import (
    AgentEvent,
    Command,
    CommandResult,
    Hello,
    LinkRequest,
    LinkResponse,
)
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE
from rankwatch_server.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
)
from rankwatch_server.quotas import Throttle
from rankwatch_server.tracking.tracker import Tracker

log = logging.getLogger(__name__)

COMMAND_SECONDS = 10.0
# Others get their turn after this many events of one agent.
TURN_EVENTS = 100
# With this many on their way to the disk, an agent waits for it.
UNSAVED_EVENTS = 2000
UNREAD_RESPONSES = 10_000
# Weighing a sample costs half as much as parsing it, and at this pace none can exceed the rate.
UNWEIGHED_SECONDS = MESSAGE_BYTES / EVENT_BYTES / EVENTS_PER_SECOND


@dataclass(eq=False)
class _Link:
    outbox: asyncio.Queue[LinkResponse | None] = field(default_factory=asyncio.Queue)
    """None closes the stream."""
    asked: dict[int, asyncio.Future[CommandResult]] = field(default_factory=dict)
    to_acknowledge: int = 0
    has_events: asyncio.Event = field(default_factory=asyncio.Event)
    throttle: Throttle = field(default_factory=lambda: Throttle(EVENTS_PER_SECOND))
    unsaved: int = 0
    drops_events: bool = False
    """The disk was full. Events must come in order, so only a new link can bring the next."""

    def send(self, response: LinkResponse) -> None:
        """An agent that has stopped reading misses this, and then loses its link."""
        if (waiting := self.outbox.qsize()) <= UNREAD_RESPONSES:
            self.outbox.put_nowait(response if waiting < UNREAD_RESPONSES else None)


class Links:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._links: dict[str, _Link] = {}
        self._command_ids = itertools.count(1)

    @property
    def connected(self) -> Mapping[str, object]:
        """By node, something that is new with each of its agent's links."""
        return self._links

    async def serve(self, requests: AsyncIterator[LinkRequest]) -> AsyncIterator[LinkResponse]:
        hello = (await anext(requests, LinkRequest())).hello
        link = self._admit(hello)
        tasks = [
            asyncio.create_task(self._receive(hello.node_id, link, requests)),
            asyncio.create_task(self._acknowledge(link)),
        ]
        for task in tasks:
            task.add_done_callback(lambda _: link.outbox.put_nowait(None))
        try:
            while (response := await link.outbox.get()) is not None:
                yield response
            for task in tasks:
                if task.done() and not task.cancelled():
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            for waiting in link.asked.values():
                if not waiting.done():
                    waiting.set_result(CommandResult(error="its agent's link was lost"))
            if self._links.get(hello.node_id) is link:
                del self._links[hello.node_id]
                if not link.drops_events:
                    self._tracker.nodes.hang_up(hello.node_id)

    async def ask(self, node_id: str, command: Command, seconds: float = 0) -> CommandResult:
        """Raises FailedPrecondition if the node's agent can't be asked."""
        link, node = self._links.get(node_id), self._tracker.nodes.by_id.get(node_id)
        name = node.hostname if node else node_id
        if link is None:
            raise FailedPrecondition(f"the agent on {name} is not connected")
        command.id = next(self._command_ids)
        answer: asyncio.Future[CommandResult] = asyncio.get_running_loop().create_future()
        link.asked[command.id] = answer
        link.send(LinkResponse(command=command))
        try:
            # Before Python 3.12, wait_for drops a cancellation that comes with the answer.
            await asyncio.wait([answer], timeout=seconds or COMMAND_SECONDS)
            if not answer.done():
                raise FailedPrecondition(f"the agent on {name} did not answer")
            return answer.result()
        finally:
            del link.asked[command.id]

    def _admit(self, hello: Hello) -> _Link:
        if not (hello.node_id and hello.spool_id):
            raise InvalidArgument("the first message must be a hello with node_id and spool_id")
        nodes = self._tracker.nodes
        if earlier := self._links.get(hello.node_id):
            is_other = nodes.spool_id(hello.node_id) != hello.spool_id
            if is_other and nodes.by_id[hello.node_id].state == NODE_STATE_ONLINE:
                raise AlreadyExists(
                    f"another agent is connected as node {hello.hostname}. "
                    "If this is another machine, give it another --node-name"
                )
            earlier.outbox.put_nowait(None)
        link = self._links[hello.node_id] = _Link(to_acknowledge=nodes.greet(hello))
        link.has_events.set()
        return link

    async def _receive(
        self, node_id: str, link: _Link, requests: AsyncIterator[LinkRequest]
    ) -> None:
        sampled = -math.inf
        async for request in requests:
            if self._links.get(node_id) is not link:
                return
            if request.HasField("sample"):
                self._tracker.take_sample(node_id, request.sample)
                before, sampled = sampled, time.monotonic()
                if sampled - before > UNWEIGHED_SECONDS:
                    continue
            weight = 1 + request.ByteSize() // EVENT_BYTES
            if request.HasField("events"):
                link.unsaved += weight
                await self._take_events(node_id, link, request.events.events)
            elif (waiting := link.asked.get(request.result.id)) and not waiting.done():
                waiting.set_result(request.result)
                continue  # We asked for it.
            await link.throttle.spend(weight)

    async def _take_events(self, node_id: str, link: _Link, events: Sequence[AgentEvent]) -> None:
        saver = self._tracker.saver
        for start in range(0, len(events), TURN_EVENTS):
            link.drops_events = link.drops_events or bool(saver.problem)
            link.has_events.set()
            if link.drops_events or self._links.get(node_id) is not link:
                return
            turn = events[start : start + TURN_EVENTS]
            for event in turn:
                try:
                    self._tracker.take_event(node_id, event)
                except Exception:
                    # Refusing it would only bring it back, ahead of all that follow.
                    log.exception("can't apply event %d of node %s", event.sequence, node_id)
                link.to_acknowledge = max(link.to_acknowledge, event.sequence)
            link.unsaved += len(turn)
            if link.unsaved >= UNSAVED_EVENTS:
                link.unsaved = 0
                with contextlib.suppress(ResourceExhausted):
                    await saver.saved()
            await link.throttle.spend(len(turn))

    async def _acknowledge(self, link: _Link) -> None:
        """Ends, and the link with it, once a full disk has room: the agent then sends again."""
        saver, acknowledged = self._tracker.saver, None
        with contextlib.suppress(ResourceExhausted):
            while not link.drops_events:
                await link.has_events.wait()
                link.has_events.clear()
                sequence = link.to_acknowledge
                await saver.saved()
                link.send(LinkResponse(acknowledged_sequence=(acknowledged := sequence)))
        link.drops_events = True
        if acknowledged is None:  # An agent sends no sample before it has heard from us.
            link.send(LinkResponse(acknowledged_sequence=0))
        await saver.writable()
