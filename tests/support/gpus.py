"""Made-up samples of nodes with GPUs, and workers on them."""

from rankwatch_protos.v1 import gpu_pb2
from rankwatch_protos.v1.gpu_pb2 import Gpu
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER
from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_server.diagnosis.gpu_map import GpuMap

GIB = 1 << 30
CONTEXT = 500 << 20


def healthy_gpu(index):
    """Under full load: at its power cap, and with one link that has no bridge."""
    return Gpu(
        index=index,
        uuid=f"GPU-{index}abc",
        model="NVIDIA H100",
        pci_bus_id=f"00000000:{index + 0x1A:02X}:00.0",
        state=gpu_pb2.GPU_STATE_ANSWERING,
        memory_total_bytes=80 * GIB,
        memory_used_bytes=0,
        utilization_percent=90,
        processes_complete=True,
        uncorrected_ecc_count=0,
        row_remapping={"correctable_count": 2},
        throttling={
            "reasons": [gpu_pb2.THROTTLE_REASON_POWER_CAP],
            "clock_megahertz": 1700,
            "max_clock_megahertz": 1980,
        },
        nvlinks=[{"index": link, "active": link < 2} for link in range(3)],
    )


def gpu_node(count=2, name="gpu-01", ranks=2):
    return Node(
        id=name,
        hostname=name,
        state=NODE_STATE_ONLINE,
        nvml_state=gpu_pb2.NVML_STATE_WORKING,
        gpus=[healthy_gpu(index) for index in range(count)],
        ray_nodes=[{"id": f"ray-{name}", "resources": {"CPU": 8, "GPU": count}}],
        processes=[{"pid": 100 + rank, "role": PROCESS_ROLE_WORKER} for rank in range(ranks)],
    )


def gpu_worker(rank, *ids, gpus=None):
    return Worker(
        world_rank=rank,
        pid=100 + rank,
        node_id="gpu-01",
        hostname="gpu-01",
        gpu_ids=map(str, ids),
        requested={"gpus": len(ids) if gpus is None else gpus},
    )


def hold(device, pid, size=20 * GIB, name="python", *, placed=True):
    """NVML's pid is the host's, as it is for an agent in a container."""
    local = {"local_pid": pid, "name": name} if placed else {}
    device.processes.add(pid=pid + 5000 * placed, memory_bytes=size, **local)
    device.memory_used_bytes += size


def make_unreadable(gpu, state):
    gpu.CopyFrom(
        Gpu(index=gpu.index, uuid=gpu.uuid, model=gpu.model, pci_bus_id=gpu.pci_bus_id, state=state)
    )


def held_memory(worker, node):
    """By UUID, each GPU on which it or a child is seen to compute, with the bytes held."""
    return {gpu.uuid: size for gpu, size in GpuMap(node).held_by_gpu(worker)}
