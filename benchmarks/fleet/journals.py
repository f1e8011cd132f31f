"""What the hooks and agents of a simulated run say, as it starts and as it fails."""

import signal
import uuid
from collections.abc import Sequence
from typing import Any

from benchmarks.fleet.host import CORES_PER_RANK, SESSION_ID, Host
from rankwatch_protos.clock import now
from rankwatch_protos.v1 import process_pb2
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.job_pb2 import Resources, Scaling
from rankwatch_protos.v1.journal_pb2 import OUTCOME_FAILED, Ending, JournalEntry, Subject
from rankwatch_protos.v1.process_pb2 import ControlProcess, ExceptionInfo, LogFiles, ProcessExit
from rankwatch_protos.v1.run_pb2 import Report, Run, Worker

CONTROLLER_PID = 950
ACTOR_DIED = ExceptionInfo(type="ray.exceptions.ActorDiedError", message="The actor died")
GROUP_FAILED = ExceptionInfo(type="ray.train.WorkerGroupError", message="Training failed")
NCCL_ERROR = (
    "NCCL error: remote process exited or there was a network error, NCCL version 2.27.3\n"
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting "
    "prematurely."
)
PEER_LOST = ExceptionInfo(
    type="torch.distributed.DistBackendError",
    base_types=["torch.distributed.DistError", "RuntimeError", "Exception"],
    message=NCCL_ERROR,
    traceback="Traceback (most recent call last):\n"
    + '  File "/job/train.py", line 44, in train\n    loss.backward()\n' * 12
    + f"torch.distributed.DistBackendError: {NCCL_ERROR}\n",
)


class Journals:
    """One run of one attempt. Its controller is on the first host."""

    def __init__(self, hosts: Sequence[Host], name: str) -> None:
        self.run_id, self._name, self._hosts = uuid.uuid4().hex, name, hosts
        self._shape = hosts[0].shape
        self._each = Resources(cpus=CORES_PER_RANK, gpus=min(1, self._shape.gpus_per_node))
        role = process_pb2.PROCESS_ROLE_CONTROLLER
        self._controller = Subject(role=role, pid=CONTROLLER_PID, run_id=self.run_id)

    def run_started(self) -> list[AgentEvent]:
        size = self._shape.ranks
        run = Run(
            name=self._name,
            scaling=Scaling(workers=size, resources_per_worker=self._each),
            backend_config="TorchConfig",
            storage_path=f"/results/{self._name}",
            controller=ControlProcess(actor_id=self.run_id[::-1], logs=_logs(CONTROLLER_PID)),
        )
        request = {"world_size": size, "resources_per_worker": self._each}
        return [_entry(self._controller, run_started=run), self._tell(attempt_requested=request)]

    def workers_started(self, host: Host) -> list[AgentEvent]:
        return [
            _entry(self._subject(host, rank), worker_started=self._worker(host, rank))
            for rank in host.ranks
        ]

    def attempt_running(self) -> list[AgentEvent]:
        workers = (self._worker(host, rank) for host in self._hosts for rank in host.ranks)
        placed = [self._tell(worker_placed=worker) for worker in workers]
        return [*placed, self._tell(attempt_running={})]

    def report(self, number: int) -> AgentEvent:
        metrics = {"loss": 0.4 + 9 / (4 + number) ** 0.5, "lr": 3e-4 * min(1, number / 50)}
        return self._tell(report=Report(number=number, metrics=metrics))

    def killed(self, host: Host, rank: int) -> AgentEvent:
        return _exit(self._subject(host, rank), signal=signal.SIGKILL, signal_name="SIGKILL")

    def peers_failed(self, host: Host, dead: int) -> list[AgentEvent]:
        ending = Ending(outcome=OUTCOME_FAILED, exception=PEER_LOST)
        return [_entry(subject, worker_ended=ending) for subject in self._others(host, dead)]

    def attempt_failed(self, dead: int) -> list[AgentEvent]:
        return [
            self._tell(rank_failed={"world_rank": dead, "exception": ACTOR_DIED}),
            self._tell(attempt_ended=Ending(outcome=OUTCOME_FAILED, exception=GROUP_FAILED)),
        ]

    def cleaned_up(self, host: Host, dead: int) -> list[AgentEvent]:
        return [
            event
            for subject in self._others(host, dead)
            for event in (_entry(subject, worker_released={}), _exit(subject, exit_code=1))
        ]

    def run_failed(self) -> list[AgentEvent]:
        ending = Ending(outcome=OUTCOME_FAILED, exception=GROUP_FAILED)
        return [_entry(self._controller, run_ended=ending), _exit(self._controller, exit_code=0)]

    def _tell(self, **kind: Any) -> AgentEvent:
        return _entry(self._controller, attempt=1, **kind)

    def _others(self, host: Host, dead: int) -> list[Subject]:
        return [self._subject(host, rank) for rank in host.ranks if rank != dead]

    def _subject(self, host: Host, rank: int) -> Subject:
        role, pid = process_pb2.PROCESS_ROLE_WORKER, host.pid_of(rank)
        return Subject(role=role, pid=pid, run_id=self.run_id, attempt=1, world_rank=rank)

    def _worker(self, host: Host, rank: int) -> Worker:
        local_rank = rank - host.ranks.start
        return Worker(
            world_rank=rank,
            local_rank=local_rank,
            node_rank=host.number,
            pid=host.pid_of(rank),
            actor_id=uuid.uuid5(uuid.UUID(self.run_id), str(rank)).hex,
            ray_node_id=host.ray_id,
            node_ip=host.ip,
            hostname=host.name,
            gpu_ids=[str(local_rank)] if self._each.gpus else [],
            requested=self._each,
            logs=_logs(host.pid_of(rank)),
            torch_version="2.13.0",
            platform="linux x86_64, Python 3.11.7",
        )


def _entry(subject: Subject, **fields: Any) -> AgentEvent:
    entry = JournalEntry(entry_time=now(), **fields)
    return AgentEvent(session_id=SESSION_ID, subject=subject, entry=entry)


def _exit(subject: Subject, **status: Any) -> AgentEvent:
    ended = ProcessExit(
        pid=subject.pid, role=subject.role, exit_time=now(), oom_kill_count=0, **status
    )
    return AgentEvent(session_id=SESSION_ID, subject=subject, exit=ended)


def _logs(pid: int) -> LogFiles:
    stem = f"/tmp/ray/{SESSION_ID}/logs/worker-{pid}"
    return LogFiles(stdout_path=f"{stem}.out", stderr_path=f"{stem}.err")
