"""Follows Ray Train V2 runs that have no hook, through Ray Train's own logs.

What it reads becomes the entries that a hook would have written. While no such run goes on, it
costs one `stat` a second for each session.
"""

from collections.abc import Sequence

from rankwatch_agent.outside.session import SessionRuns
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_agent.scenes import Scenes
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.spool import Spool
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_CONTROLLER,
    PROCESS_ROLE_WORKER,
    ProcessExit,
)

TRAIN_ROLES = (PROCESS_ROLE_CONTROLLER, PROCESS_ROLE_WORKER)


class OutsideRuns:
    def __init__(self, spool: Spool, table: ProcessTable, scenes: Scenes) -> None:
        self._spool = spool
        self._table = table
        self._scenes = scenes
        self._sessions: dict[SessionFolder, SessionRuns] = {}
        self._watched: dict[tuple[int, int], RayProcess] = {}
        """A process leaves the table before its exit is reported."""

    def after_scan(self, sessions: Sequence[SessionFolder]) -> None:
        self._sessions = {
            session: self._sessions.get(session)
            or SessionRuns(session, self._spool, self._table, self._scenes)
            for session in sessions
        }
        self._watched.update((p.key, p) for p in self._table if p.role in TRAIN_ROLES)
        for runs in self._sessions.values():
            runs.discover(self._watched.values(), sessions)

    def follows(self, process: RayProcess | None) -> bool:
        return process is not None and any(s.follows(process) for s in self._sessions.values())

    def read(self) -> None:
        for runs in self._sessions.values():
            runs.read()

    def exited(self, process: RayProcess, ended: ProcessExit) -> None:
        was_watched = self._watched.pop(process.key, None) is not None
        if home := (process.owner or process).home(list(self._sessions)):
            if was_watched:  # It may have lived for less than a second after its first line.
                self._sessions[home].discover([process], [home], only=process.own_pid)
            self._sessions[home].exited(process, ended)
