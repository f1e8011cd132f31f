"""A fault's recorded evidence, and its replay through the server's own tracking and rules."""

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass

from google.protobuf import json_format

from benchmarks import ROOT
from rankwatch_protos.v1.agent_pb2 import AgentEvent, Hello
from rankwatch_protos.v1.failure_pb2 import Cause, Failure
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.process_pb2 import ProcessRole
from rankwatch_protos.v1.records_pb2 import JobRecord, RayJobStatus
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_server.diagnosis.dossier import assemble
from rankwatch_server.tracking import ingest
from rankwatch_server.tracking.derive import derive
from rankwatch_server.tracking.family import Family
from rankwatch_server.tracking.nodes import Nodes
from rankwatch_server.tracking.sessions import Sessions

FOLDER = ROOT / "tests" / "diagnosis" / "recordings"
NODE = Node(id="node", hostname="node-1")
LONG_AGO_SECONDS = 3600


@dataclass(frozen=True)
class Truth:
    """What was injected."""

    cause: str
    culprits: list[int]
    role: str
    findings: list[str]

    def culprit_is(self, failure: Failure) -> bool:
        ranks = list(failure.culprit_ranks)
        if self.culprits:
            return ranks == self.culprits
        role = ProcessRole.Name(failure.role).removeprefix("PROCESS_ROLE_")
        return not ranks and self.role in ("", role)

    def cause_is(self, failure: Failure) -> bool:
        return Cause.Name(failure.cause) == f"CAUSE_{self.cause}"


@dataclass(frozen=True)
class Recording:
    truth: Truth
    job: JobRecord
    """Only what no agent reports: its id, whether it was stopped, and Ray's last word on it."""
    events: list[AgentEvent]

    def save(self, name: str, plain_names: Mapping[str, str]) -> None:
        """`plain_names` replaces this machine's paths."""
        head = {"truth": asdict(self.truth), "job": json_format.MessageToDict(self.job)}
        lines = [head, *map(json_format.MessageToDict, self.events)]
        text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        for ours, plain in plain_names.items():
            text = text.replace(ours, plain)
        for ours in plain_names:  # Ray cuts long errors anywhere.
            for length in range(len(ours), 1, -1):
                text = text.replace(f"{ours[:length]}...", "/...")
        (FOLDER / f"{name}.jsonl").write_text(text)


def load(name: str) -> Recording:
    head, *events = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    return Recording(
        Truth(**head["truth"]),
        json_format.ParseDict(head["job"], JobRecord()),
        [json_format.ParseDict(event, AgentEvent()) for event in events],
    )


def replay(job: JobRecord, events: Iterable[AgentEvent]) -> Iterator[Diagnosis]:
    """The diagnosis after each event, and last the one after Ray has had its say."""
    nodes, sessions = Nodes([]), Sessions([])
    nodes.greet(Hello(node_id=NODE.id))
    nodes.take_sample(NODE.id, copy.copy(NODE))
    sessions.ray_answered(job.job.session_id, "", "")
    record = copy.copy(job)
    record.ray.CopyFrom(RayJobStatus(status="RUNNING"))
    family = Family(record)

    def diagnosis() -> Diagnosis:
        derive(family, nodes, sessions)
        runs = [tracked.record for tracked in family.runs.values()]
        return assemble(record, runs[-1] if runs else None, family.failures.values())

    for event in events:
        ingest.apply_to_family(family, NODE, copy.copy(event))
        yield diagnosis()
    record.ray.CopyFrom(job.ray)
    for part in (family, *family.runs.values()):
        part.last_evidence -= LONG_AGO_SECONDS  # type: ignore[attr-defined]
    yield diagnosis()


def _no_exit_status(event: AgentEvent) -> None:
    if event.HasField("exit"):
        for name in ("exit_code", "signal", "signal_name"):
            event.exit.ClearField(name)
        event.exit.unknown_reason = "the kernel gave no exit status"


def _no_cgroup(event: AgentEvent) -> None:
    if event.HasField("exit"):
        event.exit.ClearField("oom_kill_count")
        event.exit.ClearField("memory_limit_bytes")
    _from_scene("cgroup_oom_kill_count")(event)


def _from_scene(*names: str) -> Callable[[AgentEvent], None]:
    def clear(event: AgentEvent) -> None:
        for name in names if event.HasField("scene") else ():
            event.scene.ClearField(name)  # type: ignore[arg-type]

    return clear


def _no_ray_events(event: AgentEvent) -> None:
    _from_scene("ray_events_read")(event)
    if event.HasField("notice"):
        event.Clear()


def _no_nvml(event: AgentEvent) -> None:
    _from_scene("gpus", "gpu_uuids")(event)
    if event.HasField("gpu"):
        event.Clear()


SOURCES: dict[str, Callable[[AgentEvent], None]] = {
    "exit status": _no_exit_status,
    "kernel log": _from_scene("kernel_log"),
    "cgroup": _no_cgroup,
    "host count": _from_scene("host_oom_kill_count"),
    "log": _from_scene("log_tail"),
    "Ray's events": _no_ray_events,
    "NVML": _no_nvml,
    "files": _from_scene("open_file_count", "open_file_limit"),
    "fill": _from_scene("shm", "disks"),
    "history": _from_scene("memory", "own_memory"),
}
USUALLY_MISSING = ("exit status", "kernel log")


def without(sources: Iterable[str], events: Iterable[AgentEvent]) -> list[AgentEvent]:
    """The events as an agent that can't read these sources would have sent them."""
    events = [copy.copy(event) for event in events]
    for source in sources:
        for event in events:
            SOURCES[source](event)
    return [event for event in events if event.WhichOneof("kind")]
