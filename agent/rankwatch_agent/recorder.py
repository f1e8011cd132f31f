"""Turns journals and process exits into the node's ordered events."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rankwatch_agent import procfs
from rankwatch_agent.cgroups import Cgroups
from rankwatch_agent.exits import ExitWatcher
from rankwatch_agent.journal_reader import JournalReader
from rankwatch_agent.journals import SessionJournals
from rankwatch_agent.namespaces import Inner
from rankwatch_agent.open_sessions import OpenSessions
from rankwatch_agent.outside import OutsideRuns
from rankwatch_agent.owners import may_signal
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_agent.scenes import Scenes
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.sight import SHARE_PIDS
from rankwatch_agent.spool import Spool
from rankwatch_agent.witness import Witness
from rankwatch_protos.clock import now
from rankwatch_protos.v1 import process_pb2 as pb
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.scene_pb2 import GpuEvent

DAEMON_ROLES = (pb.PROCESS_ROLE_RAYLET, pb.PROCESS_ROLE_GCS)
WATCHED_ROLES = (
    *DAEMON_ROLES,
    pb.PROCESS_ROLE_DRIVER,
    pb.PROCESS_ROLE_CONTROLLER,
    pb.PROCESS_ROLE_WORKER,
)
FOREIGN = "a job runs in another pid namespace, so its processes are not watched"
FOUND_GONE = "it had ended before the agent could watch it"


class Claim(NamedTuple):
    """A user's word, in a journal, that a process is a job's."""

    job_id: str
    user: int


class Recorder:
    def __init__(
        self, spool: Spool, table: ProcessTable, cgroups: Cgroups, on_events: Callable[[], None]
    ) -> None:
        self._spool = spool
        self._table = table
        self._on_events = on_events
        self.scenes = Scenes(table)
        self._outside = OutsideRuns(spool, table, self.scenes)
        self._witnesses: dict[SessionFolder, Witness] = {}
        self._exits = ExitWatcher(cgroups, self._exited)
        self._journals: dict[SessionFolder, SessionJournals] = {}
        self._claims: dict[tuple[int, int], Claim] = {}
        self._sessions = OpenSessions(spool)
        self._follow_sessions()

    def sessions(self) -> list[SessionFolder]:
        return list(self._journals)

    def problems(self) -> list[str]:
        problems = [journals.problem for journals in self._journals.values() if journals.problem]
        problems += [reader.problem for _, reader in self._readers() if reader.problem]
        if any(reader.is_foreign for _, reader in self._readers()):
            problems.append(f"{FOREIGN}; {SHARE_PIDS}")
        return problems

    def after_scan(self) -> None:
        """Follows the process table: new sessions, and new processes to watch."""
        self._sessions.follow(self._table.raylets())
        self._follow_sessions()
        self._exits.refresh()
        self._outside.after_scan(self.sessions())
        for process in self._table:
            owned_by_job = process.owner is not None and process.owner.key in self._claims
            if (
                process.role in WATCHED_ROLES
                or owned_by_job
                or self._outside.follows(process.owner)
            ):
                self._exits.watch(process)
        in_use = {(process.owner or process).key for process in self._table}
        self._claims = {key: claim for key, claim in self._claims.items() if key in in_use}

    def poll(self, gpu_events: Iterable[GpuEvent] = ()) -> None:
        """Spools what is new, and makes sure that the journals' writers are watched."""
        for event in gpu_events:
            self._spool.append(AgentEvent(gpu=event))
        self._read_journals()
        for journals, reader in self._readers():
            self._watch_writer(journals, reader)
        self._publish()

    def end_job(self, job_id: str) -> None:
        """Kills what descends from a job's driver, controllers and workers, and those too."""
        self._table.scan()
        for process in self._table:
            claim = self._claims.get((process.owner or process).key)
            if not (job_id and claim and claim.job_id == job_id):
                continue
            is_rays_own = process.role in (*DAEMON_ROLES, pb.PROCESS_ROLE_SERVICE)
            if not is_rays_own and may_signal(claim.user, process.stat.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.stat.pid, signal.SIGKILL)

    def close(self) -> None:
        self._exits.close()
        self.scenes.close()
        self._sessions.close()

    def _follow_sessions(self) -> None:
        for session in self._journals.keys() - self._sessions.folders:
            del self._journals[session], self._witnesses[session]
        for session in self._sessions.folders:
            if session not in self._journals:
                witness = self._witnesses[session] = Witness(session, self.scenes)
                self._journals[session] = SessionJournals(session, self._spool, witness.at_entry)

    def _read_journals(self) -> None:
        for session, journals in self._journals.items():
            journals.read()
            ours = [reader for reader in journals.readers.values() if not reader.is_foreign]
            for reader in ours:
                if reader.writer is None and (header := reader.header):
                    inner = Inner(header.pid_namespace, header.subject.pid)
                    if dying := self._exits.find(inner, header.start_ticks):
                        reader.set_writer(dying.stat.pid)
            if ours:
                self._witnesses[session].pass_on_notices(ours)
        self._outside.read()

    def _readers(self) -> Iterator[tuple[SessionJournals, JournalReader]]:
        for journals in self._journals.values():
            for reader in list(journals.readers.values()):
                yield journals, reader

    def _watch_writer(self, journals: SessionJournals, reader: JournalReader) -> None:
        if reader.header is None or reader.is_foreign:
            return
        subject, key = reader.header.subject, reader.writer or (0, 0)
        if key in self._claims and self._exits.is_watching(key):
            return
        self._claims[key] = Claim(subject.job_id, reader.owner)
        stat = procfs.read_stat(key[0])
        if stat is not None and stat.start_ticks == key[1] and not stat.ended:
            if self._table.get(stat.pid) is None:
                self._table.scan()
            known = self._table.get(stat.pid)
            if known is not None and subject.role == pb.PROCESS_ROLE_DRIVER:
                self._table.add_driver(stat, journals.session.id)
            process = known or RayProcess(stat, subject.role, journals.session.id)
            self._exits.watch(process)
            self._witnesses[journals.session].know(reader, process)
        elif not self._exits.is_watching(key) and not self._spool.full:
            gone = pb.ProcessExit(
                pid=subject.pid, role=subject.role, exit_time=now(), unknown_reason=FOUND_GONE
            )
            if subject.HasField("host_pid"):
                gone.host_pid = subject.host_pid
            self._finish(journals, reader, None, gone)

    def _finish(
        self,
        journals: SessionJournals,
        reader: JournalReader,
        process: RayProcess | None,
        ended: pb.ProcessExit,
    ) -> None:
        witness, job_id = self._witnesses[journals.session], _job_id(reader)
        scene = None
        if process is not None and not reader.has_signed_off:
            scene = witness.at_exit(process, ended, job_id)
        elif reader.header is not None and not reader.has_signed_off:
            scene = witness.after_the_fact(ended, reader.header)
        journals.finish(reader, ended, scene)
        witness.forget(reader)

    def _exited(self, process: RayProcess, ended: pb.ProcessExit) -> None:
        # What was written before an exit must reach the server before it.
        self._read_journals()
        if process.role in DAEMON_ROLES:
            witness = self._witnesses[home] if (home := process.home(self.sessions())) else None
            scene = witness.at_exit(process, ended) if witness else self.scenes.capture(process)
            self._spool.append(AgentEvent(session_id=process.session_id, exit=ended, scene=scene))
        # DataLoaders end their children with SIGTERM.
        status = ended.exit_code or ended.signal not in (0, signal.SIGTERM)
        abnormal = status or ended.oom_kill_count
        owner = process.owner and process.owner.key
        for journals, reader in self._readers():
            if reader.header is None or reader.writer is None:
                continue
            if reader.writer == process.key:
                ended.role = reader.header.subject.role
                self._finish(journals, reader, process, ended)
            elif abnormal and reader.writer == owner and not reader.has_signed_off:
                witness = self._witnesses[journals.session]
                scene = witness.at_exit(process, ended, _job_id(reader))
                reader.add(AgentEvent(exit=ended, scene=scene))
        self._outside.exited(process, ended)
        self._publish()

    def _publish(self) -> None:
        self._spool.save()
        self._on_events()


def _job_id(reader: JournalReader) -> str:
    return reader.header.subject.job_id if reader.header else ""
