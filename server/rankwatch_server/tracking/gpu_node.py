"""Follows one node's GPUs from sample to sample: when a fault has lasted, and when it has gone."""

import functools
import math
import sys
from collections.abc import Iterator

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import gpu_fault_pb2 as pb
from rankwatch_protos.v1.gpu_fault_pb2 import GpuFault
from rankwatch_protos.v1.gpu_pb2 import GPU_STATE_ANSWERING, NVML_STATE_WORKING, Gpu, NvLink
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_server.diagnosis import gpu_symptoms
from rankwatch_server.tracking import looks
from rankwatch_server.tracking.gpu_history import GpuHistory, key_of, subject_of

# A healthy GPU shows these for moments, as while it is reset.
PASSING = (
    pb.GPU_FAULT_KIND_THROTTLED,
    pb.GPU_FAULT_KIND_SILENT,
    pb.GPU_FAULT_KIND_UNREADABLE,
    pb.GPU_FAULT_KIND_NVLINK_DOWN,
    pb.GPU_FAULT_KIND_DRIVER_FAILING,
)
# A GPU that comes back from these has been reset.
UNTIL_RESET = (
    pb.GPU_FAULT_KIND_LOST,
    pb.GPU_FAULT_KIND_NEEDS_RESET,
    pb.GPU_FAULT_KIND_UNCORRECTED_ECC,
    pb.GPU_FAULT_KIND_REMAP_PENDING,
)
FAULT_SECONDS = 10.0
# An agent reads links every 10 seconds, and two readings must agree.
LINK_FAULT_SECONDS = 13.0
RECOVERY_SECONDS = 5.0
XID_RECOVERY_SECONDS = 300.0
REWORD_SECONDS = 60.0
# Links are most of a sample, so they are read less often while all are up.
LINK_SECONDS = 5.0
GAP_SECONDS = 18.0
# Nothing else would clear the fault of a GPU or a bridge that was taken out.
REMOVED_SECONDS = 7 * 86400


class NodeGpus:
    def __init__(self, history: GpuHistory, moment: float, number: int) -> None:
        self._history, self._number = history, number
        self.heard = moment
        self.idle_since: dict[str, float] = {}
        """By UUID, for each GPU that every sample since then has shown idle."""
        self._shown_since: dict[str, float] = {}
        self._gone_since: dict[str, float] = {}
        self._worded: dict[str, float] = {}
        self._links_up: dict[str, frozenset[int]] = {}
        self._links_due = self._next_look = -math.inf

    def take_sample(self, node: Node, moment: float, crowd: int) -> list[GpuFault]:
        """Returns the faults that it opens. Among many nodes, sound GPUs are examined by turns."""
        if moment - self.heard > GAP_SECONDS:  # Nothing is known to have lasted through silence.
            self.idle_since, self._shown_since, self._gone_since = {}, {}, {}
        self.heard = moment
        is_troubled = self._shown_since or self._history.open.get(node.id)
        is_due = is_troubled or moment >= self._next_look
        if is_due or self.idle_since:
            self.idle_since = {
                gpu.uuid: self.idle_since.get(gpu.uuid, moment)
                for gpu in node.gpus
                if not gpu.utilization_percent and gpu.HasField("utilization_percent")
            }
        if not is_due:
            return []
        period = looks.period(crowd, looks.GPU_NODES_A_SECOND)
        self._next_look = looks.next_turn(moment, period, self._number) if period > 1 else moment
        gpus = list(node.gpus)
        faults = [fault for gpu in gpus for fault in gpu_symptoms.of_gpu(node, gpu)]
        if moment >= self._links_due:
            down = [fault for gpu in gpus if (fault := self._read_links(node, gpu))]
            later = looks.next_turn(moment, LINK_SECONDS * period, self._number)
            self._links_due = moment if down else later
            faults += down
        if driver := gpu_symptoms.of_driver(node):
            faults.insert(0, driver)
        if not (faults or is_troubled):
            self._gone_since = {}
            return []
        shown = {subject_of(fault): fault for fault in faults}
        self._clear(node, shown, moment)
        return list(self._open(node, shown, moment))

    def note_return(self, fault: GpuFault) -> None:
        self._gone_since.pop(subject_of(fault), None)

    def _read_links(self, node: Node, gpu: Gpu) -> GpuFault | None:
        if gpu.mig_enabled:  # That turns its links off.
            self._links_up.pop(gpu.uuid, None)
            return None
        if not gpu.uuid or not (count := len(gpu.nvlinks)):
            return None
        # As nearly always, all are up. Seeing that in its bytes is ten times quicker.
        all_up, in_bytes = _all_up(count)
        if not self._history.open.get(node.id) and in_bytes in gpu.SerializeToString():
            uuid = sys.intern(gpu.uuid)
            self._links_up[uuid] = _shared(all_up | self._links_up.get(uuid, all_up))
            return None
        links = {link.index: link.active for link in gpu.nvlinks}
        were_up = {index for index, active in links.items() if active}
        were_up.update(self._links_up.get(gpu.uuid, ()))
        for fault in self._history.open_on(node.id):
            if fault.uuid == gpu.uuid:
                were_up.update(fault.nvlinks)
        self._links_up[gpu.uuid] = _shared(frozenset(were_up))
        down = sorted(index for index in were_up if links.get(index) is False)
        return gpu_symptoms.of_links(node, gpu, down) if down else None

    def _open(self, node: Node, shown: dict[str, GpuFault], moment: float) -> Iterator[GpuFault]:
        self._shown_since = {subject: self._shown_since.get(subject, moment) for subject in shown}
        for subject, seen in shown.items():
            known = self._history.open.get(node.id, {}).get(subject)
            if known is None:
                wait = LINK_FAULT_SECONDS if seen.nvlinks else FAULT_SECONDS
                if seen.kind not in PASSING or moment - self._shown_since[subject] >= wait:
                    self._worded[subject] = moment
                    yield self._history.begin(seen, now())
            elif known.summary != seen.summary and seen.kind != pb.GPU_FAULT_KIND_THROTTLED:
                is_due = moment - self._worded.get(subject, -math.inf) >= REWORD_SECONDS
                if is_due or not set(seen.nvlinks).issubset(known.nvlinks):
                    self._history.reword(known, seen)
                    self._worded[subject] = moment

    def _clear(self, node: Node, shown: dict[str, GpuFault], moment: float) -> None:
        before, self._gone_since = self._gone_since, {}
        faults, reset = dict(self._history.open.get(node.id, {})), set()
        for subject, fault in sorted(faults.items(), key=lambda pair: pair[1].HasField("xid")):
            gpu = _gpu_of(fault, node)
            was_reset = fault.HasField("xid") and gpu is not None and gpu.uuid in reset
            if was_reset or _was_removed(fault, gpu, node):
                reason = "the GPU was reset" if was_reset else "missing for a week, so taken out"
                if fault.nvlinks:
                    self._links_up.pop(fault.uuid, None)
                    shown.pop(subject, None)
                self._history.end(fault, now(), reason)
            elif subject not in shown and (reason := _sign_of_recovery(fault, gpu, node)):
                since = before.get(subject, moment)
                wait = XID_RECOVERY_SECONDS if fault.HasField("xid") else RECOVERY_SECONDS
                if moment - since < wait:
                    self._gone_since[subject] = since
                    continue
                self._history.end(fault, now(), reason)
                if fault.kind in UNTIL_RESET and gpu is not None:
                    reset.add(gpu.uuid)


@functools.lru_cache(64)
def _shared(links: frozenset[int]) -> frozenset[int]:
    """Thousands of GPUs have the same links, and each set takes most of a KiB."""
    return links


@functools.lru_cache(8)
def _all_up(count: int) -> tuple[frozenset[int], bytes]:
    links = [NvLink(index=index, active=True) for index in range(count)]
    return frozenset(range(count)), Gpu(nvlinks=links).SerializeToString()


def _gpu_of(fault: GpuFault, node: Node) -> Gpu | None:
    if fault.uuid:
        return next((gpu for gpu in node.gpus if gpu.uuid == fault.uuid), None)
    numbered = (gpu for gpu in node.gpus if gpu.HasField("index") and fault.HasField("index"))
    return next((gpu for gpu in numbered if gpu.index == fault.index), None)


def _sign_of_recovery(fault: GpuFault, gpu: Gpu | None, node: Node) -> str:
    if gpu is not None:
        return gpu_symptoms.sign_of_recovery(fault, gpu)
    if not key_of(fault):
        return "NVML works again" * (node.nvml_state == NVML_STATE_WORKING)
    is_replaced = fault.pci_bus_id and any(
        other.pci_bus_id == fault.pci_bus_id and other.uuid and other.state == GPU_STATE_ANSWERING
        for other in node.gpus
    )
    return "another GPU has taken its place" if is_replaced else ""


def _was_removed(fault: GpuFault, gpu: Gpu | None, node: Node) -> bool:
    is_missing = fault.nvlinks or (gpu is None and key_of(fault))
    is_old = now().seconds - fault.last_time.seconds > REMOVED_SECONDS
    return bool(is_missing) and is_old and node.nvml_state == NVML_STATE_WORKING
