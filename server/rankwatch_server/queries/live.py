"""Answers that come from the nodes' latest samples."""

from collections.abc import Iterable, Mapping

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1.node_pb2 import NODE_STATE_ONLINE, Node
from rankwatch_protos.v1.node_service_pb2 import ListNodesRequest, ListNodesResponse
from rankwatch_protos.v1.run_pb2 import Run, Worker, WorkerUsage
from rankwatch_server.diagnosis.gpu_map import held_memory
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
        if (progress := pace.progress(worker)) is not None:
            worker.progress.CopyFrom(progress)


def add_usage(workers: Iterable[Worker], nodes: Mapping[str, Node]) -> None:
    for worker in workers:
        node = nodes.get(worker.node_id)
        is_current = (
            node is not None and node.state == NODE_STATE_ONLINE and not worker.HasField("exit")
        )
        if node is not None and is_current and (usage := _usage(worker, node)) is not None:
            worker.usage.CopyFrom(usage)


def _usage(worker: Worker, node: Node) -> WorkerUsage | None:
    pid = node_pid(worker)
    process = next((process for process in node.processes if process.pid == pid), None)
    if process is None:
        return None
    children = [child for child in node.processes if child.owner_pid == pid]
    measured = [child.cpu_cores for child in children if child.HasField("cpu_cores")]
    usage = WorkerUsage(
        rss_bytes=process.rss_bytes,
        cpu_cores=process.cpu_cores if process.HasField("cpu_cores") else None,
        child_count=len(children),
        child_rss_bytes=sum(child.rss_bytes for child in children),
        child_cpu_cores=sum(measured) if measured or not children else None,
    )
    held = held_memory(worker, node)
    for gpu in (gpu for gpu in node.gpus if gpu.uuid in held):
        busy = gpu.utilization_percent if gpu.HasField("utilization_percent") else None
        usage.gpus.add(uuid=gpu.uuid, memory_bytes=held[gpu.uuid], utilization_percent=busy)
    return usage
