"""Answers that come from the nodes' latest samples."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.node_service_pb2 import ListNodesRequest, ListNodesResponse
from rankwatch_protos.v1.process_pb2 import Process
from rankwatch_protos.v1.run_pb2 import Run, Worker, WorkerUsage
from rankwatch_server.diagnosis.gpu_map import GpuMap
from rankwatch_server.placement.use.readings import grouped
from rankwatch_server.queries.paging import read_token, take_page
from rankwatch_server.tracking.pace import PaceWatch, goodput_so_far
from rankwatch_server.tracking.tracker import Tracker


def list_nodes(nodes: Mapping[str, Node], request: ListNodesRequest) -> ListNodesResponse:
    after = read_token(request, str, str) or []
    keyed = sorted(
        (([node.hostname, node.id], node) for node in nodes.values()), key=lambda p: p[0]
    )
    wanted = (
        (key, node)
        for key, node in keyed
        if key > after and (not request.states or node.state in request.states)
    )
    page, token = take_page(request, wanted)
    return ListNodesResponse(nodes=page, next_page_token=token)


def add_goodput(runs: Iterable[Run], tracker: Tracker) -> None:
    """That of a run that has ended is stored with it."""
    going = {tracked.record.run.id: tracked for tracked in tracker.unsettled_runs()}
    for run in runs:
        if run.id in going and not run.HasField("goodput"):
            run.goodput.CopyFrom(goodput_so_far(going[run.id], tracker.nodes.by_id))


def add_progress(workers: Iterable[Worker], pace: PaceWatch) -> None:
    for worker in workers:
        if progress := pace.progress(worker.run_id, worker.attempt, worker.world_rank):
            worker.progress.CopyFrom(progress)


def add_usage(workers: Iterable[Worker], nodes: Mapping[str, Node]) -> None:
    living = (worker for worker in workers if not worker.HasField("exit"))
    for node_id, residents in grouped(living, lambda worker: worker.node_id).items():
        node = nodes.get(node_id)
        if node is not None and node.state == NODE_STATE_ONLINE:
            _add_usage_on(node, residents)


def _add_usage_on(node: Node, workers: Iterable[Worker]) -> None:
    processes: dict[int, Process] = {}
    children: dict[int, list[Process]] = defaultdict(list)
    for process in node.processes:
        processes[process.pid] = process
        children[process.owner_pid].append(process)
    gpu_map = GpuMap(node)
    for worker in workers:
        if (pid := node_pid(worker)) in processes:
            _set_family(worker.usage, processes[pid], children[pid])
            _add_gpus(worker, gpu_map)


def _set_family(usage: WorkerUsage, process: Process, children: Sequence[Process]) -> None:
    usage.rss_bytes, usage.child_count = process.rss_bytes, len(children)
    usage.child_rss_bytes = sum([child.rss_bytes for child in children])
    if process.HasField("cpu_cores"):
        usage.cpu_cores = process.cpu_cores
    measured = [child.cpu_cores for child in children if child.HasField("cpu_cores")]
    if measured or not children:
        usage.child_cpu_cores = sum(measured)


def _add_gpus(worker: Worker, gpu_map: GpuMap) -> None:
    for gpu, size in gpu_map.held_by_gpu(worker):
        busy = gpu.utilization_percent if gpu.HasField("utilization_percent") else None
        worker.usage.gpus.add(uuid=gpu.uuid, memory_bytes=size, utilization_percent=busy)
