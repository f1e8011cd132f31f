"""Which GPU is whose, and the verdicts that rest on that."""

import pytest

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.gpu_pb2 import GPU_STATE_LOST
from rankwatch_protos.v1.records_pb2 import AttemptRecord, RunRecord, WorkerRecord
from rankwatch_server.diagnosis.case import Case
from rankwatch_server.diagnosis.gpu_map import granted_gpus
from rankwatch_server.diagnosis.verdicts import judge_attempt
from tests.diagnosis.replays import said
from tests.support.gpus import (
    CONTEXT,
    GIB,
    gpu_node,
    gpu_worker,
    held_memory,
    hold,
    make_unreadable,
)

OOM = {"type": "torch.OutOfMemoryError", "message": "CUDA out of memory. Tried to allocate 2 GiB"}
CUDA = {"type": "RuntimeError", "message": "CUDA error: unspecified launch failure"}
DUPLICATE = {
    "type": "torch.distributed.DistBackendError",
    "base_types": ["torch.distributed.DistError", "RuntimeError"],
    "message": "NCCL error in: NCCLUtils.cpp:77, invalid usage\nLast error:\n"
    "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1a000",
}


def granted(worker, node):
    return [gpu.index for gpu in granted_gpus(worker, node)]


def verdict(node, error, workers=None, **parts):
    """Rank 1 raises."""
    records = [WorkerRecord(worker=w) for w in workers or (gpu_worker(0, 0), gpu_worker(1, 1))]
    records[1].worker.exception.MergeFrom(type(records[1].worker.exception)(**error))
    scene = records[1].traces.at_raise
    scene.gpus.extend(node.gpus)
    scene.gpu_uuids.extend(g.uuid for g in node.gpus if 101 in (p.local_pid for p in g.processes))
    return judge_attempt(Case(workers=records, **parts))


@pytest.mark.parametrize(
    ("ids", "indexes"),
    [
        (["3"], [3]),  # As under a raylet with CUDA_VISIBLE_DEVICES=2,3.
        (["1", " 2"], [1, 2]),
        (["GPU-2abc"], [2]),
        (["GPU-2"], [2]),
        (["GPU-"], []),
        (["7"], []),
        ([""], []),
        ([], []),
    ],
)
def test_ids_name_gpus(ids, indexes):
    assert granted(gpu_worker(0, *ids), gpu_node(4)) == indexes


def test_numbers_go_by_pci_address():
    node = gpu_node()
    node.gpus[0].pci_bus_id = "00000000:FF:00.0"
    assert granted(gpu_worker(0, 0), node) == [1]


def test_among_mixed_models_only_the_pid_tells():
    node, worker = gpu_node(), gpu_worker(0, 0)
    node.gpus[0].model = "NVIDIA T400"
    assert granted(worker, node) == []
    hold(node.gpus[1], 100)
    assert granted(worker, node) == [1]


def test_the_pid_outweighs_the_number_and_a_context_does_not():
    node = gpu_node(3)
    hold(node.gpus[2], 100)
    hold(node.gpus[0], 101)
    hold(node.gpus[2], 101, CONTEXT)
    assert [granted(gpu_worker(rank, rank), node) for rank in (0, 1)] == [[2], [0]]


def test_a_rank_on_anothers_gpu_was_not_granted_it():
    node = gpu_node()
    hold(node.gpus[0], 100)
    hold(node.gpus[0], 101)
    assert granted(gpu_worker(1, 1), node) == [1]


def test_mig_devices_belong_to_their_gpu_and_count_once():
    node = gpu_node()
    gpu = node.gpus[1]
    gpu.mig_enabled = True
    hold(gpu.mig_devices.add(uuid="MIG-77"), 100)
    hold(gpu, 100)
    for name in ("MIG-77", "MIG-GPU-1abc/1/0"):
        assert granted(gpu_worker(0, name), node) == [1]
    assert held_memory(gpu_worker(0, "MIG-77"), node) == {"GPU-1abc": 20 * GIB}
    assert granted(gpu_worker(1, 0), node) == []


def test_memory_takes_in_children_and_no_pid_of_another_namespace():
    node = gpu_node(3)
    node.processes.add(pid=200, owner_pid=100)
    hold(node.gpus[0], 100, 3)
    hold(node.gpus[0], 200, 4)
    hold(node.gpus[1], 100, placed=False)
    node.gpus[2].processes.add(pid=1, local_pid=100)
    assert held_memory(gpu_worker(0, 0), node) == {"GPU-0abc": 7, "GPU-2abc": None}


def test_an_oom_names_who_held_the_memory_of_the_gpu_that_the_rank_worked_on():
    node = gpu_node()
    hold(node.gpus[0], 100, 79 * GIB)
    hold(node.gpus[0], 101, CONTEXT)
    hold(node.gpus[1], 101, 30 * GIB)
    hold(node.gpus[1], 7, 40 * GIB, "ollama")
    failure = verdict(node, OOM)
    assert failure.cause == pb.CAUSE_GPU_OUT_OF_MEMORY
    assert "of 80 GiB in use when last read: pid 7 (ollama) (40 GiB), rank 1 (30" in said(failure)
    assert failure.advice[0] == "pid 7 (ollama) held 40 GiB of GPU 1 too; move it off"
    assert "GPU 0" not in said(failure)


def test_an_oom_blames_no_pid_of_another_namespace():
    node = gpu_node()
    hold(node.gpus[1], 100, 79 * GIB, placed=False)
    failure = verdict(node, OOM)
    assert failure.cause == pb.CAUSE_GPU_OUT_OF_MEMORY
    assert "NVML's pid 100 (79 GiB)" in said(failure)
    assert "can't place NVML's pids" in said(failure)
    assert "move it off" not in said(failure)
    assert "rank 0" not in said(failure)


@pytest.mark.parametrize(
    ("share", "sibling", "cause"),
    [
        (1, 40 * GIB, pb.CAUSE_GPU_MISASSIGNED),
        (0.5, 40 * GIB, pb.CAUSE_GPU_OUT_OF_MEMORY),
        (1, CONTEXT, pb.CAUSE_GPU_OUT_OF_MEMORY),
    ],
)
def test_an_oom_beside_a_sibling(share, sibling, cause):
    node = gpu_node()
    hold(node.gpus[0], 100, sibling)
    hold(node.gpus[0], 101, 39 * GIB)
    workers = gpu_worker(0, 0, gpus=share), gpu_worker(1, int(share), gpus=share)
    failure = verdict(node, OOM, workers)
    assert (failure.cause, failure.confidence) == (cause, pb.CONFIDENCE_HIGH)
    assert "rank 1 (39 GiB)" in said(failure)
    if cause == pb.CAUSE_GPU_MISASSIGNED:
        assert "on GPU 0, of which rank 0 held 40 GiB" in failure.summary
        assert "Ray gave rank 0 GPU 0; rank 1 GPU 1" in said(failure)


def test_a_mere_context_on_a_siblings_gpu_leaves_doubt():
    node = gpu_node()
    hold(node.gpus[0], 100, 79 * GIB)
    hold(node.gpus[0], 101, CONTEXT)
    failure = verdict(node, OOM)
    assert (failure.cause, failure.confidence) == (pb.CAUSE_GPU_MISASSIGNED, pb.CONFIDENCE_MEDIUM)


def test_nccls_duplicate_gpu_is_named_beside_what_ray_gave():
    failure = verdict(gpu_node(), DUPLICATE)
    assert failure.cause == pb.CAUSE_GPU_MISASSIGNED
    assert "both on GPU 0 of gpu-01 (GPU-0abc)" in said(failure)
    assert "Ray gave rank 0 GPU 0; rank 1 GPU 1" in said(failure)
    halves = [gpu_worker(rank, 0, gpus=0.5) for rank in (0, 1)]
    assert "each asked for 0.5 of a GPU" in verdict(gpu_node(), DUPLICATE, halves).advice[0]


@pytest.mark.parametrize(("model", "is_blamed"), [("NVIDIA H100", True), ("NVIDIA T400", False)])
def test_a_lost_gpu_is_matched_by_number_only_among_like_models(model, is_blamed):
    node = gpu_node()
    node.gpus[1].model = model
    make_unreadable(node.gpus[1], GPU_STATE_LOST)
    assert ("failed with its GPU 1" in verdict(node, CUDA).summary) == is_blamed


@pytest.mark.parametrize(("seconds", "is_blamed"), [(1010, True), (500, False)])
def test_an_xid_from_before_the_attempt_is_not_its_cause(seconds, is_blamed):
    event = {"xid": 79, "uuid": "GPU-1abc", "node_id": "gpu-01", "event_time": {"seconds": seconds}}
    attempt = AttemptRecord(attempt={"create_time": {"seconds": 1000}})
    failure = verdict(gpu_node(), CUDA, run=RunRecord(gpu_events=[event]), attempt=attempt)
    assert ("Xid 79" in failure.summary) == is_blamed
