"""Each GPU's health, and whose the processes on it are."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankwatch_protos.v1 import overview_pb2 as pb
from rankwatch_protos.v1.gpu_fault_pb2 import GpuFault, GpuFaultKind
from rankwatch_protos.v1.gpu_pb2 import GPU_STATE_ANSWERING, Gpu, GpuState, ThrottleReason
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.wording.nodes import fault_label, is_fault_of, reading_notes
from rankwatch_server.diagnosis.gpu_devices import devices_of, is_housekeeper
from rankwatch_server.diagnosis.gpu_map import GpuMap


@dataclass
class GpuTally:
    healthy: int = 0
    unhealthy: int = 0
    unknown: int = 0
    measured: int = 0
    percents: int = 0

    def add(self, node: Node, faults: Sequence[GpuFault]) -> "GpuTally":
        is_heard = node.state == NODE_STATE_ONLINE
        for gpu in node.gpus:
            health = _health(node, gpu, faults and _faults_of(gpu, faults))
            self.healthy += health == pb.GPU_HEALTH_HEALTHY
            self.unhealthy += health == pb.GPU_HEALTH_UNHEALTHY
            self.unknown += health == pb.GPU_HEALTH_UNSPECIFIED
            if is_heard and gpu.HasField("utilization_percent"):
                self.measured += 1
                self.percents += gpu.utilization_percent
        return self

    def counts(self) -> pb.GpuCounts:
        return pb.GpuCounts(
            healthy_count=self.healthy,
            unhealthy_count=self.unhealthy,
            unknown_count=self.unknown,
            utilization_percent=self.percents / self.measured if self.measured else None,
        )


def gpu_statuses(
    node: Node, faults: Sequence[GpuFault], of_runs: Mapping[int, pb.RunProcess]
) -> Iterator[pb.GpuStatus]:
    gpus, is_heard = GpuMap(node), node.state == NODE_STATE_ONLINE
    for gpu in node.gpus:
        own = _faults_of(gpu, faults)
        yield pb.GpuStatus(
            health=_health(node, gpu, own),
            notes=[*map(_label, own), *(_notes(gpu, has_faults=bool(own)) if is_heard else ())],
            users=_users(gpu, gpus, of_runs),
        )


def is_read(node: Node, gpu: Gpu) -> bool:
    return node.state == NODE_STATE_ONLINE and gpu.state == GPU_STATE_ANSWERING


def _health(node: Node, gpu: Gpu, faults: Sequence[GpuFault]) -> pb.GpuHealth.ValueType:
    if faults:
        return pb.GPU_HEALTH_UNHEALTHY
    return pb.GPU_HEALTH_HEALTHY if is_read(node, gpu) else pb.GPU_HEALTH_UNSPECIFIED


def _faults_of(gpu: Gpu, faults: Sequence[GpuFault]) -> list[GpuFault]:
    return [f for f in faults if is_fault_of(gpu.uuid, _index(gpu), f.uuid, _index(f))]


def _index(subject: Gpu | GpuFault) -> int | None:
    return subject.index if subject.HasField("index") else None


def _label(fault: GpuFault) -> str:
    kind = GpuFaultKind.Name(fault.kind).removeprefix("GPU_FAULT_KIND_")
    return fault_label(kind, fault.xid if fault.HasField("xid") else None)


def _notes(gpu: Gpu, *, has_faults: bool) -> list[str]:
    """A newer agent may send a value that has no name here."""
    is_named = gpu.state and gpu.state in GpuState.values()
    state = GpuState.Name(gpu.state).removeprefix("GPU_STATE_") if is_named else ""
    throttles = [
        ThrottleReason.Name(reason).removeprefix("THROTTLE_REASON_")
        for reason in gpu.throttling.reasons
        if reason in ThrottleReason.values()
    ]
    return reading_notes(state, throttles, gpu.errors, has_faults=has_faults)


def _users(gpu: Gpu, gpus: GpuMap, of_runs: Mapping[int, pb.RunProcess]) -> Iterator[pb.GpuUser]:
    rays = {process.pid for process in gpus.node.processes}
    for device in devices_of(gpu):
        for process in device.processes:
            user = pb.GpuUser(
                pid=process.local_pid or process.pid,
                name=process.name,
                memory_bytes=process.memory_bytes if process.HasField("memory_bytes") else None,
                mig_uuid=device.uuid * (device.uuid != gpu.uuid),
            )
            owner = gpus.owner(process)
            if owner is not None and owner in of_runs:
                user.kind = pb.GPU_USER_KIND_RUN
                user.run_process.CopyFrom(of_runs[owner])
            elif owner in rays:
                user.kind = pb.GPU_USER_KIND_RAY
            elif is_housekeeper(process):
                user.kind = pb.GPU_USER_KIND_SYSTEM
            elif owner is not None and not gpus.node.ray_error:
                user.kind = pb.GPU_USER_KIND_FOREIGN
            yield user
