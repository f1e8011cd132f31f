"""The controllers and workers of one session that have no hook."""

import os
import re
import signal
from collections.abc import Collection, Iterable, Sequence

from rankwatch_agent import procfs
from rankwatch_agent.outside.followers import (
    FOLDER,
    ControllerFollower,
    Follower,
    WorkerFollower,
    log_path,
)
from rankwatch_agent.outside.lines import Line
from rankwatch_agent.outside.names import Identity, Names
from rankwatch_agent.outside.reporter import Reporter
from rankwatch_agent.owners import may_signal
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_agent.scenes import Scenes
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.spool import Position, Spool
from rankwatch_protos.clock import now
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_ACTOR, PROCESS_ROLE_DRIVER, ProcessExit

LOG_NAME = re.compile(r"ray-train-(sys|app)-(controller|worker)-([0-9a-f]{56})\.log")
FOUND_GONE = "it had ended before the agent could watch it"
# These bound the time that a long history, or a flood of files, can take from one turn.
TAKEN_AT_ONCE = 64
MOST_FOLLOWED = 1024
LAST_TURNS = 16


class SessionRuns:
    def __init__(
        self, session: SessionFolder, spool: Spool, table: ProcessTable, scenes: Scenes
    ) -> None:
        self._session = session
        self._spool = spool
        self._table = table
        self._reporter = Reporter(session, spool, scenes)
        self._positions = spool.positions(session.path)
        self._taken = {name for name, position in self._positions.items() if position.finished}
        self._waiting: dict[str, tuple[str, str]] = {}
        self._followers: list[Follower] = []

    def discover(
        self, watched: Iterable[RayProcess], sessions: Sequence[SessionFolder], only: int = 0
    ) -> None:
        """Takes up new logs, or `only` that of one pid."""
        for name in self._session.list_if_changed(FOLDER) or ():
            if (match := LOG_NAME.fullmatch(name)) and match[3] not in self._taken:
                self._waiting[match[3]] = match[2], match[1]
        if not self._waiting or (self._spool.full and not only):
            return
        ours = [process for process in watched if process.home(sessions) is self._session]
        names, room = Names(self._session), MOST_FOLLOWED - len(self._followers)
        # Controllers first, so that the server can place each worker as it hears of it.
        in_order = sorted(self._waiting, key=self._waiting.__getitem__)
        for worker_id in in_order if only else in_order[: min(room, TAKEN_AT_ONCE)]:
            try:
                who = names.identity(worker_id)
                if only and (who is None or who.pid != only):
                    continue
                if who is None or self._follow(who, *self._waiting[worker_id], names, ours):
                    self._taken.add(worker_id)
                    del self._waiting[worker_id]
            except OSError:
                del self._waiting[worker_id]  # It is tried again when the folder changes.

    def follows(self, process: RayProcess) -> bool:
        return any(f.process is process and f.is_announced for f in self._followers)

    def read(self) -> None:
        if self._spool.full:
            return
        for follower in list(self._followers):
            self._read(follower)
            if not (follower.process or follower.is_dropped or follower.log.has_more):
                gone = ProcessExit(pid=follower.identity.pid, role=follower.role)
                gone.unknown_reason = FOUND_GONE
                gone.exit_time.CopyFrom(now())
                self._finish(follower, gone)
        self._reporter.notices(self._followers)

    def exited(self, process: RayProcess, ended: ProcessExit) -> None:
        for follower in list(self._followers):
            if follower.process is process:
                for _ in range(LAST_TURNS):
                    self._read(follower)
                    if not follower.log.has_more or follower.is_dropped:
                        break
                if not follower.is_dropped:
                    self._finish(follower, ended)
            elif process.owner and follower.process is process.owner and _is_abnormal(ended):
                self._reporter.exit(follower, process, ended)

    def _follow(
        self, who: Identity, component: str, kind: str, names: Names, ours: Collection[RayProcess]
    ) -> bool:
        """False if it has to wait for the next scan."""
        path = log_path(component, who.worker_id, kind)
        with self._session.open_file(path) as fd:
            found = os.fstat(fd)
        if component == "worker" and names.has_journal(who.pid, found.st_mtime_ns):
            self._note(who, Position(finished=True))
            return True
        process = next((p for p in ours if _is_writer(p, who, path.name, found.st_uid)), None)
        untitled = (p for p in self._table if p.role == PROCESS_ROLE_ACTOR and p.own_pid == who.pid)
        if process is None and any(procfs.has_open(p.stat.pid, path.name) for p in untitled):
            return False
        sent = self._positions.get(who.worker_id, Position()).offset
        if component == "controller":
            controller = ControllerFollower(self._session, who, process, sent, self._driver)
            controller.written_seconds = found.st_mtime
            self._followers.append(controller)
            return True
        worker = WorkerFollower(self._session, who, process, sent)
        for raylet in self._table.raylets():
            if process and raylet.node_id == process.ray_node_id:
                worker.subject.unhooked.node_ip = raylet.ip
        if process is not None:
            self._reporter.entries(worker, [worker.announce(Line({}, 0))])
        worker.written_seconds = found.st_mtime
        self._followers.append(worker)
        return True

    def _driver(self, pid: int) -> RayProcess | None:
        drivers = (p for p in self._table if p.role == PROCESS_ROLE_DRIVER and p.own_pid == pid)
        return next((p for p in drivers if p.session_id == self._session.id), None)

    def _read(self, follower: Follower) -> None:
        self._reporter.entries(follower, follower.read())
        if follower.is_dropped:
            self._followers.remove(follower)
            self._note(follower.identity, Position(finished=True))
        elif follower.is_announced and follower.log.offset > follower.sent:
            follower.sent = follower.log.offset
            self._note(follower.identity, Position(offset=follower.sent))

    def _finish(self, follower: Follower, ended: ProcessExit) -> None:
        self._reporter.notices(self._followers)
        self._reporter.end(follower, ended)
        self._followers.remove(follower)
        self._note(follower.identity, Position(finished=True))

    def _note(self, who: Identity, position: Position) -> None:
        self._spool.set_position(self._session.path, who.worker_id, position)


def _is_writer(process: RayProcess, who: Identity, file_name: str, file_owner: int) -> bool:
    """A name can claim any pid, and an old log's pid may have gone to another process."""
    if process.own_pid != who.pid:
        return False
    pid = process.stat.pid
    held = [name for name, _ in procfs.open_files(pid)]
    # A process that is dying has no open files, and an agent with few rights sees none.
    if held and file_name not in held:
        return False
    return may_signal(file_owner, pid) or not procfs.is_running(*process.key)


def _is_abnormal(ended: ProcessExit) -> bool:
    """DataLoaders end their children with SIGTERM."""
    return bool(ended.exit_code or ended.signal not in (0, signal.SIGTERM) or ended.oom_kill_count)
