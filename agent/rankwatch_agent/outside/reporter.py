"""Spools what followers find, with what only this node can see: Ray's reasons, and the scene."""

import time
from collections import deque
from collections.abc import Iterable

from rankwatch_agent.logs import read_last_words
from rankwatch_agent.outside.followers import Follower
from rankwatch_agent.processes import RayProcess
from rankwatch_agent.ray_events import Named, RayEvents
from rankwatch_agent.scenes import Scenes
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.spool import Spool
from rankwatch_agent.witness import FRESH_SECONDS
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.journal_pb2 import JournalEntry
from rankwatch_protos.v1.process_pb2 import ProcessExit
from rankwatch_protos.v1.scene_pb2 import Scene

NOTICES_KEPT = 1024
# The raylet's notice can follow the exit, and nothing else tells a death from a clean-up.
AWAITED_SECONDS = 10.0


class Reporter:
    def __init__(self, session: SessionFolder, spool: Spool, scenes: Scenes) -> None:
        self._session = session
        self._spool = spool
        self._scenes = scenes
        self._ray_events = RayEvents(session)
        self._notices: deque[Named] = deque(maxlen=NOTICES_KEPT)
        self._awaited: dict[Follower, float] = {}

    def entries(self, follower: Follower, entries: Iterable[JournalEntry]) -> None:
        for entry in entries:
            scene, error = None, entry.worker_ended.exception
            is_fresh = time.time() - entry.entry_time.seconds < FRESH_SECONDS
            if error.type and follower.process and is_fresh:
                scene = self._scenes.capture(follower.process, named_file=error.filename)
            self._add(follower, AgentEvent(entry=entry, scene=scene))

    def notices(self, followers: Iterable[Follower]) -> None:
        """Passes on the new ones about these, and about those that have just ended."""
        moment = time.monotonic()
        self._awaited = {ended: until for ended, until in self._awaited.items() if until > moment}
        concerned = [*followers, *self._awaited]
        for named in self._ray_events.read() if concerned else ():
            self._notices.append(named)
            for follower in (each for each in concerned if _is_about(named, each)):
                # Ray's memory monitor gives notice while the memory is still held.
                look = named.notice.memory_kill and time.time() - named.seconds < FRESH_SECONDS
                scene = (
                    self._scenes.capture(follower.process) if look and follower.process else None
                )
                self._add(follower, AgentEvent(notice=named.notice, scene=scene))

    def end(self, follower: Follower, ended: ProcessExit) -> None:
        self.entries(follower, follower.conclude())
        # It may have been read before the follower was found.
        if named := next((n for n in self._notices if _is_about(n, follower)), None):
            self._add(follower, AgentEvent(notice=named.notice))
        self.exit(follower, follower.process, ended)
        if follower.process is not None:
            self._awaited[follower] = time.monotonic() + AWAITED_SECONDS

    def exit(self, follower: Follower, process: RayProcess | None, ended: ProcessExit) -> None:
        """Its own, or that of a child, which writes to the same log."""
        scene = self._scenes.capture(process) if process else Scene()
        scene.ray_events_read = self._ray_events.readable
        writer = ProcessExit(pid=follower.identity.pid, role=follower.role)
        if (words := read_last_words(self._session, writer, "")) is not None:
            scene.log_tail = words
        self._add(follower, AgentEvent(exit=ended, scene=scene))

    def _add(self, follower: Follower, event: AgentEvent) -> None:
        if follower.is_announced:
            event.session_id = self._session.id
            event.subject.CopyFrom(follower.subject)
            self._spool.append(event)


def _is_about(named: Named, follower: Follower) -> bool:
    own_node = follower.process.ray_node_id if follower.process else ""
    # Containers that share a folder share the file too, and may have the same pids.
    is_elsewhere = len({named.ray_node_id, own_node} - {""}) > 1
    is_later = named.seconds >= follower.written_seconds - FRESH_SECONDS
    return named.pid == follower.identity.pid and is_later and not is_elsewhere
