"""Ray sessions, as the Jobs API and the agents show them."""

import time
from collections.abc import Iterable, Mapping

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import node_pb2 as pb
from rankwatch_protos.v1.run_service_pb2 import Event
from rankwatch_server.store import rows
from rankwatch_server.tracking.nodes import LOST_SECONDS


class Sessions:
    def __init__(self, stored: Iterable[pb.Session]) -> None:
        self._by_id = {session.id: session for session in stored}
        self._changed: set[str] = set()
        self._seen = {(s.id, node_id) for s in self._by_id.values() for node_id in s.node_ids}
        self.answering = ""
        """The session whose Jobs API answers now, if any."""
        self._last_answer = time.monotonic()

    @property
    def ray_is_long_silent(self) -> bool:
        return not self.answering and time.monotonic() - self._last_answer > LOST_SECONDS

    def has_ended(self, session_id: str) -> bool:
        return session_id in self._by_id and self._by_id[session_id].state == pb.SESSION_STATE_ENDED

    def is_watched(self, session_id: str, nodes: Mapping[str, pb.Node]) -> bool:
        """Whether it was seen on some nodes, and all their agents are heard."""
        return session_id in self._by_id and _states(self._by_id[session_id], nodes) == {
            pb.NODE_STATE_ONLINE
        }

    def ray_answered(self, session_id: str, version: str, address: str) -> None:
        session = self._get(session_id)
        if (session.ray_version, session.ray_address) != (version, address):
            session.ray_version, session.ray_address = version, address
            self._changed.add(session_id)
        self.answering, self._last_answer = session_id, time.monotonic()

    def ray_was_silent(self) -> None:
        self.answering = ""

    def seen_on(self, session_id: str, node_id: str) -> None:
        if (session_id, node_id) not in self._seen:
            self._seen.add((session_id, node_id))
            self._get(session_id).node_ids.append(node_id)
            self._changed.add(session_id)

    def age(self, nodes: Mapping[str, pb.Node]) -> bool:
        """Derives each session's state. Returns whether any changed."""
        running = {self.answering} if self.answering else set()
        for node in nodes.values():
            if node.state == pb.NODE_STATE_ONLINE:
                for ray_node in node.ray_nodes:
                    running.add(ray_node.session_id)
                    self.seen_on(ray_node.session_id, node.id)
        changed = False
        for session in self._by_id.values():
            state = (
                pb.SESSION_STATE_ACTIVE if session.id in running else self._unseen(session, nodes)
            )
            if state != session.state:
                session.state, changed = state, True
                session.ClearField("end_time")
                if state == pb.SESSION_STATE_ENDED:
                    session.end_time.CopyFrom(now())
                self._changed.add(session.id)
        return changed

    def take_changes(self) -> list[rows.Statement]:
        statements = []
        for session in (s for s in self._by_id.values() if s.id in self._changed and s.state):
            event = Event(event_time=now(), session=session)
            statements += [rows.put_session(session), rows.add_event(event)]
            self._changed.remove(session.id)
        return statements

    def _unseen(
        self, session: pb.Session, nodes: Mapping[str, pb.Node]
    ) -> pb.SessionState.ValueType:
        if session.state == pb.SESSION_STATE_ENDED:
            return session.state
        states = _states(session, nodes)
        successor = self._by_id.get(self.answering)
        replaced = successor is not None and successor.ray_address == session.ray_address
        if replaced or states == {pb.NODE_STATE_ONLINE}:
            return pb.SESSION_STATE_ENDED
        if pb.NODE_STATE_STALE in states or not (self.answering or self.ray_is_long_silent):
            return session.state
        return pb.SESSION_STATE_LOST

    def _get(self, session_id: str) -> pb.Session:
        if session_id not in self._by_id:
            self._by_id[session_id] = pb.Session(id=session_id, create_time=now())
        return self._by_id[session_id]


def _states(session: pb.Session, nodes: Mapping[str, pb.Node]) -> set[pb.NodeState.ValueType]:
    return {nodes[node_id].state for node_id in session.node_ids if node_id in nodes}
