"""Adds to a session's events what only this node can see: Ray's reasons, and the scene."""

import time

from rankwatch_agent import procfs
from rankwatch_agent.journal_reader import JournalReader
from rankwatch_agent.logs import read_last_words
from rankwatch_agent.processes import RayProcess
from rankwatch_agent.ray_events import Named, RayEvents
from rankwatch_agent.scenes import Scenes
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.journal_pb2 import JournalEntry, JournalHeader
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_DRIVER, ProcessExit
from rankwatch_protos.v1.scene_pb2 import Scene

# Later than this, the node's state says nothing of what happened.
FRESH_SECONDS = 5.0


class Witness:
    def __init__(self, session: SessionFolder, scenes: Scenes) -> None:
        self._session = session
        self._scenes = scenes
        self._ray_events = RayEvents(session)
        self._known: dict[str, RayProcess] = {}

    def know(self, reader: JournalReader, process: RayProcess) -> None:
        """A process leaves the table when it dies, which can be before its last words are read."""
        self._known[reader.name] = process

    def forget(self, reader: JournalReader) -> None:
        self._known.pop(reader.name, None)

    def at_entry(self, reader: JournalReader, entry: JournalEntry) -> Scene | None:
        endings = entry.worker_ended, entry.driver_ended, entry.run_ended
        errors = [ending.exception for ending in endings if ending.HasField("exception")]
        process = self._known.get(reader.name)
        if errors and process and time.time() - entry.entry_time.seconds < FRESH_SECONDS:
            return self._scenes.capture(process, named_file=errors[0].filename)
        return None

    def at_exit(self, process: RayProcess, ended: ProcessExit, job_id: str = "") -> Scene:
        owner = process.owner  # A child writes to its owner's log.
        writer = ProcessExit(pid=owner.own_pid, role=owner.role) if owner else ended
        return self._with_logs(self._scenes.capture(process), writer, job_id)

    def after_the_fact(self, ended: ProcessExit, header: JournalHeader) -> Scene:
        """For an exit that no agent watched: only logs still tell of it."""
        scene = Scene()
        # The kernel's log has the host's pid, which a container's process takes to its grave.
        if ended.host_pid or header.pid_namespace == procfs.pid_namespace():
            scene = Scene(kernel_log=self._scenes.kernel.about(node_pid(ended), header.start_ticks))
        if ended.host_pid:
            scene.container_pids[ended.host_pid] = ended.pid
        return self._with_logs(scene, ended, header.subject.job_id)

    def _with_logs(self, scene: Scene, writer: ProcessExit, job_id: str) -> Scene:
        scene.ray_events_read = self._ray_events.readable
        if (words := read_last_words(self._session, writer, job_id)) is not None:
            scene.log_tail = words
        return scene

    def pass_on_notices(self, readers: list[JournalReader]) -> None:
        for named in self._ray_events.read():
            for reader in readers:
                process = self._known.get(reader.name)
                if named.seconds >= reader.start_seconds and self._is_about(named, reader):
                    # Ray's memory monitor gives notice while the memory is still held.
                    look = named.notice.memory_kill and time.time() - named.seconds < FRESH_SECONDS
                    scene = self._scenes.capture(process) if process and look else None
                    reader.add(AgentEvent(notice=named.notice, scene=scene))

    def _is_about(self, named: Named, reader: JournalReader) -> bool:
        if reader.header is None:
            return False
        subject, process = reader.header.subject, self._known.get(reader.name)
        # Containers that share a folder share the file too, and may have the same pids.
        is_shared = len(self._session.namespaces) > 1
        if is_shared and process and len({named.ray_node_id, process.ray_node_id} - {""}) > 1:
            return False
        # Ray knows a driver by its parent, the job's supervisor.
        if process and subject.role == PROCESS_ROLE_DRIVER and named.pid == process.own_parent_pid:
            return True
        return named.pid == subject.pid
