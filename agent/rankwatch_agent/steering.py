"""Passes the server's wishes on to hooks, and kills the workers of an attempt that has ended."""

import contextlib
import os
import re
import signal
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from google.protobuf import json_format

from rankwatch_agent import journal_reader, procfs
from rankwatch_agent.namespaces import Inner
from rankwatch_agent.owners import Forged, find_writer
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1.journal_pb2 import JournalHeader
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER
from rankwatch_protos.v1.recovery_pb2 import Steer

AVOID_FILE = "avoid.json"
RUN_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class Steering:
    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self._avoided: list[str] | None = None
        """None until the server has spoken: what an earlier agent left then stays."""
        self._told: set[SessionFolder] = set()

    def steer(self, request: Steer, sessions: Sequence[SessionFolder]) -> None:
        """OSError and ValueError become the command's error."""
        if request.HasField("avoid"):
            self._avoided, self._told = list(request.avoid.ray_node_ids), set()
            if errors := self._tell(sessions):
                raise errors[0]
        elif request.HasField("end"):
            _leave_order(request.end, sessions)
        elif request.HasField("kill"):
            self._kill(request.kill, sessions)
        else:
            raise ValueError("this agent does not know the request; upgrade it")

    def after_scan(self, sessions: Sequence[SessionFolder]) -> None:
        """Called once a second, so that a Ray that has just started learns what to avoid."""
        self._tell(sessions)

    def _tell(self, sessions: Sequence[SessionFolder]) -> list[OSError]:
        if self._avoided is None:
            return []
        errors = []
        homes = {process.home(sessions) for process in self._table if process.raylet}
        self._told &= homes
        for session in filter(None, homes - self._told):
            try:
                if self._avoided:
                    session.write_control(AVOID_FILE, {"ray_node_ids": self._avoided})
                else:
                    session.remove_control(AVOID_FILE)
                self._told.add(session)
            except OSError as error:
                errors.append(error)
        return errors

    def _kill(self, request: Steer.Kill, sessions: Sequence[SessionFolder]) -> None:
        self._table.scan()
        owners = {
            (process.owner or process).key: process.owner or process for process in self._table
        }
        # A journal is the job's word, so it can point only at what Ray started as a worker.
        workers = [owner for owner in owners.values() if owner.role == PROCESS_ROLE_WORKER]
        doomed = {worker.key for worker in workers} & {
            (pid, header.start_ticks)
            for session in sessions
            for pid, header in _headers(session, workers)
            if (header.subject.run_id, header.subject.attempt) == (request.run_id, request.attempt)
        }
        for process in self._table:
            if (process.owner or process).key in doomed and procfs.is_running(*process.key):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.stat.pid, signal.SIGKILL)


def _leave_order(order: Steer.End, sessions: Sequence[SessionFolder]) -> None:
    if not RUN_ID.fullmatch(order.run_id):
        raise ValueError(f"{order.run_id[:80]!r} is not a run's id")
    folders = [session for session in sessions if session.id == order.session_id]
    if not folders:
        raise ValueError("the agent can't see the run's session folder")
    name = f"end-{order.run_id}.json"
    content = {
        "attempt": order.attempt,
        "restart": order.restart,
        "verdict": order.verdict,
        "ranks": list(order.ranks),
    }
    for session in [session for session in folders if session.has_raylet] or folders:
        if order.attempt:
            session.write_control(name, content)
        else:
            session.remove_control(name)


def _headers(
    session: SessionFolder, workers: Collection[RayProcess]
) -> Iterator[tuple[int, JournalHeader]]:
    """Those of the journals that these have begun, with our pid for each writer."""
    endings = tuple(f"-{worker.own_pid}.0.jsonl" for worker in workers)
    ended = {(worker.inner, worker.stat.start_ticks): worker.stat.pid for worker in workers}
    try:
        names = [
            name for name in session.list_folder(journal_reader.FOLDER) if name.endswith(endings)
        ]
    except OSError:
        return
    for name in names:
        path = PurePosixPath(journal_reader.FOLDER, name)
        try:
            with session.open_file(path) as fd:
                line = os.pread(fd, journal_reader.HEADER_BYTES, 0).partition(b"\n")[0]
                owner = os.fstat(fd).st_uid
            header = json_format.Parse(line.decode(), JournalHeader(), ignore_unknown_fields=True)
            pid = find_writer(session, path, header, owner)
            # A worker that has ended may have left children.
            if pid is None and session.is_only_for(header.pid_namespace):
                inner = Inner(header.pid_namespace, header.subject.pid)
                pid = ended.get((inner, header.start_ticks))
            if pid is not None:
                yield pid, header
        except (Forged, OSError, ValueError, TypeError, RecursionError, json_format.ParseError):
            continue
