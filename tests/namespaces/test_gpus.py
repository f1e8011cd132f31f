"""NVML gives the host's pids, by which ranks with one pid in two containers are told apart."""

from rankwatch_protos.v1.failure_pb2 import FINDING_KIND_GPU_FOREIGN_PROCESS
from tests.server.gpu_rig import Rig
from tests.support.gpus import GIB, gpu_worker, held_memory, hold


def test_a_stranger_with_the_ranks_own_pid_is_a_stranger():
    workers = [gpu_worker(rank, rank) for rank in range(2)]
    for worker in workers:
        worker.pid, worker.host_pid = 7, worker.pid
    rig = Rig(*workers)
    for worker, gpu in zip(workers, rig.node.gpus, strict=True):
        hold(gpu, worker.host_pid, 9 * GIB)
    hold(rig.node.gpus[1], 7, 30 * GIB, "ollama")
    assert [held_memory(worker, rig.node) for worker in workers] == [
        {gpu.uuid: 9 * GIB} for gpu in rig.node.gpus
    ]
    assert [(f.kind, f.ranks) for f in rig.wait(30)] == [(FINDING_KIND_GPU_FOREIGN_PROCESS, [1])]
