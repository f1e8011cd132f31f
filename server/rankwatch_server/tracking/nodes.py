"""Nodes: their latest samples, and how long each has been silent."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from rankwatch_protos.clock import now, set_to_now
from rankwatch_protos.v1.agent_pb2 import AgentEvent, Hello
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_ONLINE, NODE_STATE_STALE, Node
from rankwatch_protos.v1.records_pb2 import Fate, NodeRecord
from rankwatch_protos.v1.run_service_pb2 import Event
from rankwatch_server.store import rows

STALE_SECONDS = 4.0
LOST_SECONDS = 18.0


@dataclass
class _Link:
    heard: float
    announced: int
    spool_id: str = ""
    sequence: int = 0
    has_spoken: bool = False
    """Since the server started."""
    hung_up: bool = False
    agent_began: float | None = None


class Nodes:
    def __init__(
        self, stored: Iterable[NodeRecord], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.by_id: dict[str, Node] = {}
        self.fates: Mapping[str, Fate] = {}
        """What Ray's GCS says of each Ray node, while it answers."""
        self.unplaced: dict[str, list[AgentEvent]] = {}
        self._clock = clock
        self._has_news = False
        self._links: dict[str, _Link] = {}
        self._changed: set[str] = set()
        for record in stored:
            node = self.by_id[record.node.id] = record.node
            self._links[node.id] = _Link(clock(), node.state, record.spool_id, record.sequence)
            if record.unplaced:
                self.unplaced[node.id] = list(record.unplaced)
            # Silence while the server was down counts for nothing.
            if node.state == NODE_STATE_ONLINE:
                node.state = NODE_STATE_STALE
                self._changed.add(node.id)

    def any_stale(self) -> bool:
        return any(node.state == NODE_STATE_STALE for node in self.by_id.values())

    def is_lost(self, node_id: str) -> bool:
        return node_id in self.by_id and self.by_id[node_id].state == NODE_STATE_LOST

    def is_silent(self, node_id: str) -> bool:
        """Sooner than its state says so: a closed link begins a silence, and an event ends it."""
        if (link := self._links.get(node_id)) is None or not link.has_spoken:
            return self.is_lost(node_id)
        is_old = self.by_id[node_id].state != NODE_STATE_ONLINE
        return link.hung_up or (is_old and self._clock() - link.heard > STALE_SECONDS)

    def is_heard(self, node_id: str) -> bool:
        link = self._links.get(node_id)
        return link is not None and link.has_spoken and not self.is_silent(node_id)

    def has_hung_up(self, node_id: str) -> bool:
        return self._links[node_id].hung_up

    def agent_uptime(self, node_id: str) -> float | None:
        began = self._links[node_id].agent_began
        return None if began is None else self._clock() - began

    def spool_id(self, node_id: str) -> str:
        return self._links[node_id].spool_id

    def greet(self, hello: Hello) -> int:
        """Returns the number of the last event that was applied from this agent."""
        unheard = Node(id=hello.node_id, hostname=hello.hostname, state=NODE_STATE_STALE)
        self.by_id.setdefault(hello.node_id, unheard)
        link = self._links.setdefault(hello.node_id, _Link(self._clock(), NODE_STATE_STALE))
        is_told = hello.HasField("uptime_seconds")
        link.agent_began = self._clock() - hello.uptime_seconds if is_told else None
        link.hung_up = False
        if link.spool_id != hello.spool_id:
            link.spool_id, link.sequence = hello.spool_id, 0
        return link.sequence

    def hang_up(self, node_id: str) -> None:
        """A link that ends after a silence has only timed out."""
        link = self._links[node_id]
        link.hung_up = self._clock() - link.heard <= STALE_SECONDS
        self._has_news = self._has_news or link.hung_up

    def take_fates(self, fates: Mapping[str, Fate]) -> None:
        self._has_news = self._has_news or fates != self.fates
        self.fates = fates

    def set_unplaced(self, node_id: str, events: list[AgentEvent]) -> None:
        self.unplaced[node_id] = events
        if not events:
            del self.unplaced[node_id]
        self._changed.add(node_id)

    def advance(self, node_id: str, sequence: int) -> bool:
        """Whether this event is new."""
        link = self._links[node_id]
        if sequence <= link.sequence:
            return False
        link.sequence, link.heard, link.has_spoken = sequence, self._clock(), True
        self._changed.add(node_id)
        return True

    def take_sample(self, node_id: str, sample: Node) -> bool:
        """Returns whether the node's state changed."""
        before = self.by_id[node_id]
        sample.id, sample.state = node_id, NODE_STATE_ONLINE
        if not sample.hostname:
            sample.hostname = before.hostname
        set_to_now(sample.last_seen_time)
        self.by_id[node_id] = sample
        link = self._links[node_id]
        link.heard, link.has_spoken = self._clock(), True
        if is_back := before.state != NODE_STATE_ONLINE:
            self._changed.add(node_id)
        return is_back

    def age(self) -> bool:
        """Moves silent nodes on. Returns whether there is news of any node."""
        moment, changed, self._has_news = self._clock(), self._has_news, False
        for node_id, link in self._links.items():
            node, silence = self.by_id[node_id], moment - link.heard
            state = NODE_STATE_LOST if silence > LOST_SECONDS else NODE_STATE_STALE
            if silence > STALE_SECONDS and node.state not in (state, NODE_STATE_LOST):
                node.state, changed = state, True
                self._changed.add(node_id)
        return changed

    def take_changes(self) -> list[rows.Statement]:
        statements, events = [], []
        for node_id in self._changed:
            node, link = self.by_id[node_id], self._links[node_id]
            record = NodeRecord(node=node, spool_id=link.spool_id, sequence=link.sequence)
            record.unplaced.extend(self.unplaced.get(node_id, ()))
            statements.append(rows.put_node(record))
            if node.state != link.announced:
                link.announced = node.state
                brief = Node(id=node.id, hostname=node.hostname, state=node.state)
                events.append(rows.add_event(Event(event_time=now(), node=brief)))
        self._changed.clear()
        return statements + events
