"""Follows one controller or one worker that may have no hook."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from rankwatch_agent.outside.controller_story import ControllerStory
from rankwatch_agent.outside.lines import Line, TrainLog
from rankwatch_agent.outside.names import Identity, Names
from rankwatch_agent.outside.tracebacks import parse_traceback
from rankwatch_agent.processes import RayProcess
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1 import journal_pb2 as pb
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_CONTROLLER,
    PROCESS_ROLE_WORKER,
    ControlProcess,
)
from rankwatch_protos.v1.run_pb2 import Run, Worker

FOLDER = "logs/train"
RAISED = "Error in training function:\n"


class Follower:
    role = PROCESS_ROLE_WORKER
    component = "worker"
    wanted = b""

    def __init__(
        self, session: SessionFolder, identity: Identity, process: RayProcess | None, sent: int
    ) -> None:
        """`sent` is how far an earlier agent has passed the log on."""
        self.session = session
        self.identity = identity
        self.process = process
        self.sent = sent
        self.log = TrainLog(session, log_path(self.component, identity.worker_id))
        self.subject = pb.Subject(
            role=self.role,
            pid=identity.pid,
            host_pid=process.host_pid if process else None,
            unhooked=pb.Unhooked(ray_job_id=identity.ray_job_id, worker_id=identity.worker_id),
        )
        self.written_seconds = 0.0
        """When its log had last been written, as it was found."""
        self.is_dropped = False
        """It has a hook, or is another agent's."""
        self.is_announced = False
        """It is sure to have no hook, and the server has been told of it."""

    def read(self) -> list[pb.JournalEntry]:
        entries: list[pb.JournalEntry] = []
        for line in self.log.read(self.wanted):
            self.is_dropped = self._is_elsewhere(line)
            found = () if self.is_dropped else self._take(line)
            if self.is_dropped:
                return []
            if line.end > self.sent:
                entries += found
        return entries

    def conclude(self) -> list[pb.JournalEntry]:
        raise NotImplementedError

    def _is_elsewhere(self, line: Line) -> bool:
        """Nodes may share a session folder, and a process that is not here may well be alive."""
        ours, own = self.session.ray_node_ids - {""}, line.name("node_id")
        return bool(self.process is None and ours and own and own not in ours)

    def _take(self, line: Line) -> Iterable[pb.JournalEntry]:
        raise NotImplementedError


class WorkerFollower(Follower):
    wanted = RAISED.strip().encode()

    def announce(self, line: Line) -> pb.JournalEntry:
        """Older versions of Ray Train log no line until something goes wrong."""
        self.is_announced = True
        worker = Worker(
            local_rank=line.number("local_rank"),
            node_rank=line.number("node_rank"),
            world_rank=line.number("world_rank"),
            actor_id=line.name("actor_id"),
            ray_node_id=self.process.ray_node_id if self.process else line.name("node_id"),
            logs=self.identity.logs(self.session),
        )
        return _entry(line, worker_started=worker)

    def conclude(self) -> list[pb.JournalEntry]:
        return [] if self.is_announced else [self.announce(Line({}, 0))]

    def _take(self, line: Line) -> Iterable[pb.JournalEntry]:
        entries = [self.announce(line)]
        if (text := line.text("message")).startswith(RAISED):
            error = parse_traceback(text.removeprefix(RAISED))
            ending = pb.Ending(outcome=pb.OUTCOME_FAILED, exception=error)
            entries.append(_entry(line, worker_ended=ending))
        return entries


class ControllerFollower(Follower):
    role = PROCESS_ROLE_CONTROLLER
    component = "controller"

    def __init__(
        self,
        session: SessionFolder,
        identity: Identity,
        process: RayProcess | None,
        sent: int,
        find_driver: Callable[[int], RayProcess | None],
    ) -> None:
        super().__init__(session, identity, process, sent)
        self._find_driver = find_driver
        self._story = ControllerStory()
        self._first: Line | None = None
        self._latest_nanoseconds = 0

    def conclude(self) -> list[pb.JournalEntry]:
        watched = self.process is not None
        at = time.time_ns() if watched else self._latest_nanoseconds
        return self._story.conclude(at, watched=watched)

    def _take(self, line: Line) -> Iterable[pb.JournalEntry]:
        self._first = self._first or (line if line.fields else None)
        self._latest_nanoseconds = line.nanoseconds
        entries = self._story.take(line)
        if self.is_announced or not (entries and self._first):
            return entries
        # A hook opens its journal before the controller asks for workers, so by now it is there.
        names = Names(self.session)
        try:
            self.is_dropped = names.has_journal(self.identity.pid, self._first.nanoseconds)
            driver_pid = None if self.is_dropped else names.driver_pid(self.identity.ray_job_id)
        except OSError:
            self.is_dropped = True  # Better to miss a run than to show it twice.
        if self.is_dropped:
            return []
        self.is_announced = True
        actor_id = self._first.name("actor_id")
        is_id = actor_id.isascii() and actor_id.isalnum()
        self.subject.run_id = self._story.run_id or (actor_id if is_id else self.identity.worker_id)
        run = Run(
            name=self._first.name("run_name"),
            controller=ControlProcess(actor_id=actor_id, logs=self.identity.logs(self.session)),
            driver=self._describe_driver(driver_pid) if driver_pid else None,
        )
        return [_entry(self._first, run_started=run), *entries]

    def _describe_driver(self, pid: int) -> ControlProcess:
        driver = ControlProcess(pid=pid)
        if (process := self._find_driver(pid)) is not None:
            driver.logs.stdout_path = _file_behind(process, 1)
            driver.logs.stderr_path = _file_behind(process, 2)
        return driver


def log_path(component: str, worker_id: str, kind: str = "sys") -> PurePosixPath:
    return PurePosixPath(FOLDER, f"ray-train-{kind}-{component}-{worker_id}.log")


def _file_behind(process: RayProcess, fd: int) -> str:
    link = f"/proc/{process.stat.pid}/fd/{fd}"
    try:
        path = os.readlink(link)
    except OSError:
        return ""
    is_file = path.startswith("/") and not path.startswith("/dev/")
    return os.fsencode(path).decode(errors="replace") if is_file else ""


def _entry(line: Line, **kind: Run | Worker | pb.Ending) -> pb.JournalEntry:
    entry = pb.JournalEntry(**kind)  # type: ignore[arg-type]
    entry.entry_time.FromNanoseconds(line.nanoseconds)
    return entry
