"""The evidence that the rules read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_STALE, Node
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_GCS, PROCESS_ROLE_RAYLET, ProcessRole
from rankwatch_protos.v1.records_pb2 import AttemptRecord, Death, JobRecord, RunRecord, WorkerRecord

DAEMON_NAMES = {PROCESS_ROLE_GCS: "Ray's GCS", PROCESS_ROLE_RAYLET: "the raylet"}


@dataclass(frozen=True)
class Case:
    """One attempt, with its run and job. A part that does not exist is an empty record."""

    job: JobRecord = field(default_factory=JobRecord)
    run: RunRecord = field(default_factory=RunRecord)
    attempt: AttemptRecord = field(default_factory=AttemptRecord)
    workers: Sequence[WorkerRecord] = ()
    """By rank."""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    deaths: dict[int, Failure] = field(default_factory=dict, init=False, compare=False)
    """The verdicts on dead ranks so far. Several rules ask for them, and each reads a log."""

    @cached_property
    def troubled(self) -> list[WorkerRecord]:
        """Those that have raised or ended, or that Ray has named."""
        return [record for record in self.workers if _is_troubled(record)]

    @property
    def stopped(self) -> bool:
        return self.job.stop_requested or self.job.ray.status == "STOPPED"

    @property
    def daemon_deaths(self) -> Sequence[Death]:
        return self.run.daemon_deaths if self.run.HasField("run") else self.job.daemon_deaths

    def hostname(self, node_id: str) -> str:
        return self.nodes[node_id].hostname if node_id in self.nodes else ""

    def is_silent(self, node_id: str) -> bool:
        node = self.nodes.get(node_id)
        return node is not None and node.state in (NODE_STATE_STALE, NODE_STATE_LOST)

    def name_of(self, node_id: str, pid: int, role: ProcessRole.ValueType | None = None) -> str:
        """Such as "rank 3", or nothing for a process that has no part in this case."""
        for record in self.workers:
            if (record.worker.node_id, node_pid(record.worker)) == (node_id, pid):
                return f"rank {record.worker.world_rank}"
        for name, process in (
            ("the driver", self.job.job.driver),
            ("the controller", self.run.run.controller),
        ):
            if (process.node_id, node_pid(process)) == (node_id, pid):
                return name
        return DAEMON_NAMES.get(role, "") if role else ""


def _is_troubled(record: WorkerRecord) -> bool:
    worker = record.worker
    is_named = record.HasField("ray_error") or record.HasField("traces")
    return is_named or worker.HasField("exception") or worker.HasField("exit")
