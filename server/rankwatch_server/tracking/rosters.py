"""Finds the run, attempt and rank of a worker that has no hook.

Such a worker knows only its Ray job, address and pid. Its controller's log lists those, but the
controller's node may be heard later. Until then its events wait, and are stored with their node.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping

from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.tracking.family import Family, TrackedRun
from rankwatch_server.tracking.nodes import Nodes

# For each node. Workers that fail in their set-up are never listed, so their events must go.
WAITING_BYTES = 2 << 20
WAITING_MICROSECONDS = 6 * 3600 * 10**6
STORED_RUNS_SEARCHED = 16
JOB_ID_CHARACTERS = 8


class Rosters:
    def __init__(
        self,
        db: sqlite3.Connection,
        nodes: Nodes,
        held: Mapping[str, Family],
        load: Callable[[str], Family],
    ) -> None:
        """`held` has the runs with no job that are in memory, and `load` adds a stored one."""
        self._db = db
        self._nodes = nodes
        self._held = held
        self._load = load

    def route(self, node_id: str, event: AgentEvent) -> Iterator[tuple[str, AgentEvent]]:
        """The events to apply now, with their nodes. Each must be applied before the next."""
        subject = event.subject
        if not subject.HasField("unhooked"):
            if subject.job_id and subject.run_id in self._held:
                _give_up(self._held[subject.run_id])
            yield node_id, event
        elif subject.role != PROCESS_ROLE_WORKER:
            if not self._is_launched(subject.run_id):
                yield node_id, event
            if event.entry.HasField("attempt_running") and subject.run_id in self._held:
                for tracked in self._held[subject.run_id].runs.values():
                    yield from self._release(tracked, list(self._nodes.unplaced))
        elif found := next((t for t in self._runs(event.session_id) if _place(t, event)), None):
            yield node_id, event
            yield from self._release(found, [node_id])
        else:
            self._hold(node_id, event)

    def _is_launched(self, run_id: str) -> bool:
        """Its journals may have been deleted before a new agent came upon its logs."""
        query = "SELECT 1 FROM runs WHERE id = ? AND job_id != ''"
        return self._db.execute(query, (run_id,)).fetchone() is not None

    def _runs(self, session_id: str) -> Iterator[TrackedRun]:
        for family in reversed(list(self._held.values())):
            yield from family.runs.values()
        query = (
            "SELECT id FROM runs WHERE job_id = '' AND session_id = ? "
            "ORDER BY position DESC LIMIT ?"
        )
        for (run_id,) in self._db.execute(query, (session_id, STORED_RUNS_SEARCHED)).fetchall():
            if run_id not in self._held:
                yield from self._load(run_id).runs.values()

    def _hold(self, node_id: str, event: AgentEvent) -> None:
        kept, size = [], 0
        for each in reversed([*self._nodes.unplaced.get(node_id, ()), event]):
            size += each.ByteSize()
            # An agent's sequence numbers follow its clock.
            if size > WAITING_BYTES or event.sequence - each.sequence > WAITING_MICROSECONDS:
                break
            kept.append(each)
        self._nodes.set_unplaced(node_id, kept[::-1])

    def _release(
        self, tracked: TrackedRun, node_ids: list[str]
    ) -> Iterator[tuple[str, AgentEvent]]:
        for node_id in node_ids:
            waiting, left = self._nodes.unplaced.get(node_id, []), []
            for event in waiting:
                if _place(tracked, event):
                    yield node_id, event
                else:
                    left.append(event)
            if len(left) < len(waiting):
                self._nodes.set_unplaced(node_id, left)


def _give_up(family: Family) -> None:
    """A hook that could not write at first has been heard, so the run is its job's to keep."""
    if any(tracked.record.run.HasField("outside") for tracked in family.runs.values()):
        family.runs.clear()
        family.failures.clear()


def _place(tracked: TrackedRun, event: AgentEvent) -> bool:
    """Completes the event's subject, if the worker is one of this run's."""
    run, subject = tracked.record.run, event.subject
    # An actor's id ends with its job's.
    job_id = run.controller.actor_id[-JOB_ID_CHARACTERS:]
    if not run.HasField("outside") or run.session_id != event.session_id:
        return False
    if job_id != subject.unhooked.ray_job_id:
        return False
    listed = [worker for worker in tracked.workers_with(subject.pid) if _may_be(worker, event)]
    known = [worker for worker in listed if worker.HasField("logs")]
    if not (known or len({worker.node_ip for worker in listed}) == 1):
        return False
    worker = (known or listed)[0]
    subject.run_id, subject.attempt, subject.world_rank = run.id, worker.attempt, worker.world_rank
    return True


def _may_be(worker: Worker, event: AgentEvent) -> bool:
    """Pids repeat across nodes, and on one node in time."""
    unhooked, started = event.subject.unhooked, event.entry.worker_started
    if worker.HasField("logs"):
        return f"/worker-{unhooked.worker_id}-" in worker.logs.stdout_path
    is_other_rank = started.HasField("world_rank") and started.world_rank != worker.world_rank
    return unhooked.node_ip in ("", worker.node_ip) and not is_other_rank
