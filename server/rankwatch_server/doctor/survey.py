"""What the checks are given, and what they give back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rankwatch_protos.v1.failure_pb2 import Finding, FindingKind
from rankwatch_protos.v1.gpu_pb2 import NVML_STATE_NO_LIBRARY
from rankwatch_protos.v1.inspection_pb2 import Folder, Inspection, Surroundings
from rankwatch_protos.v1.node_pb2 import Node, RayNode
from rankwatch_server.doctor.job import Job
from rankwatch_server.placement.cluster import Cluster, Host

NAMES_SHOWN = 3


@dataclass(frozen=True, eq=False)
class Place:
    """One raylet's surroundings, or an agent's own where no Ray runs."""

    node: Node
    ray: RayNode
    seen: Surroundings
    silence: str = ""
    """Why there is no inspection."""

    @property
    def name(self) -> str:
        return self.node.hostname

    @property
    def has_ray(self) -> bool:
        return bool(self.ray.session_id)

    @property
    def has_gpus(self) -> bool:
        return bool(self.ray.resources.get("GPU") if self.has_ray else self.node.gpus)

    @property
    def host(self) -> str:
        return self.seen.host_id or self.node.id

    def unknown(self, part: str) -> "Unknown":
        return Unknown(
            self, self.seen.blind_spots.get(part) or self.silence or f"no {part} reading"
        )


@dataclass(frozen=True)
class Survey:
    job: Job
    places: Sequence[Place]
    quick: bool = False
    local: bool = False
    ray_answers: bool = True
    cluster: Cluster | None = None
    watched: Sequence[RayNode] = ()
    """Every raylet that an agent reports, whether or not it was inspected."""
    silent_nodes: Sequence[Node] = ()
    """Those of this Ray whose agents have gone quiet."""
    blind_nodes: Sequence[Node] = ()
    """Those whose agents say that they can't see Ray."""
    marker: tuple[Place, Folder] | None = None
    """Where a marker was to be left in the storage, and the folder as seen from there."""
    gpu_findings: Mapping[str, Sequence[Finding]] = field(default_factory=dict)
    """By node."""

    @cached_property
    def nodes(self) -> list[Node]:
        return list({place.node.id: place.node for place in self.places}.values())

    @cached_property
    def has_gpus(self) -> bool:
        return any(place.has_gpus for place in self.places)

    @cached_property
    def workers_places(self) -> list[Place]:
        """Where the job's workers may land."""
        if self.job.gpus:
            return [place for place in self.places if place.has_gpus]
        return [
            place
            for place in self.places
            if place.has_gpus or place.ray.resources.get("CPU") or not place.ray.resources
        ]

    @cached_property
    def unwatched(self) -> list[str]:
        """The names of Ray's live nodes that no agent reports."""
        return [h.name or h.ip or h.id[:8] for h in unwatched_hosts(self.cluster, self.watched)]

    @cached_property
    def has_hosts_unseen(self) -> bool:
        """Whether Ray has a node at an address where no agent reports one."""
        ips = {ray.ip for ray in self.watched}
        hosts = self.cluster.hosts if self.cluster else ()
        return bool(self.unwatched) and any(host.ip not in ips for host in hosts)

    def is_one_host(self, places: Iterable[Place]) -> bool:
        return len({place.host for place in places}) <= 1 and not self.has_hosts_unseen

    @cached_property
    def usual_backend(self) -> str:
        # `--num-gpus` on a machine with no NVIDIA library is a way to try placement with gloo.
        gpus = any(p.has_gpus and p.node.nvml_state != NVML_STATE_NO_LIBRARY for p in self.places)
        return "nccl" if gpus else "gloo"

    def surely_uses(self, backend: str) -> bool:
        return backend in (self.job.backends or [self.usual_backend])

    def may_use(self, backend: str) -> bool:
        """On a cluster with GPUs a job may still train on CPUs, but a launch is not told so."""
        is_open = backend == "gloo" and not self.job.backends and not self.job.launching
        return is_open or self.surely_uses(backend)


@dataclass(frozen=True)
class Problem:
    """Those of one kind, case and gravity are shown as one, under their nodes' names."""

    place: Place | None
    kind: FindingKind.ValueType
    summary: str
    advice: Sequence[str]
    fails_job: bool = False
    evidence: Sequence[str] = ()
    case: str = ""


@dataclass(frozen=True)
class Unknown:
    place: Place | None
    reason: str


@dataclass(frozen=True)
class Figures:
    """What was seen, whether or not it is a problem."""

    text: str


@dataclass(frozen=True)
class Skipped:
    reason: str


Notes = Iterator[Problem | Finding | Unknown | Figures | Skipped]


def places_of(node: Node, rays: Sequence[RayNode], seen: Inspection | str) -> list[Place]:
    """`seen` is the node's inspection, or why there is none."""
    silence = seen if isinstance(seen, str) else "the raylet was not found"
    by_pid = {} if isinstance(seen, str) else {s.raylet_pid: s for s in seen.surroundings}
    if not rays:
        own = RayNode()
        for name in ("memory", "shm"):
            if node.HasField(name):
                getattr(own, name).CopyFrom(getattr(node, name))
        rays = [own]
    return [
        Place(node, ray, by_pid.get(ray.pid, Surroundings()), silence * (ray.pid not in by_pid))
        for ray in rays
    ]


def unwatched_hosts(cluster: Cluster | None, watched: Sequence[RayNode]) -> list[Host]:
    ids = {ray.id for ray in watched}
    ips = {ray.ip for ray in watched if not ray.id}
    hosts = cluster.hosts if cluster else ()
    return [host for host in hosts if host.id not in ids and host.ip not in ips]


def name_some(names: Iterable[str]) -> str:
    """Gives "a", "a, b" or "a, b, c and 497 more"."""
    ordered = sorted(set(names))
    if len(ordered) <= NAMES_SHOWN + 1:
        return ", ".join(ordered)
    return f"{', '.join(ordered[:NAMES_SHOWN])} and {len(ordered) - NAMES_SHOWN} more"


def spread(values: Sequence[float], show: Callable[[float], str], text: str) -> Notes:
    """`text` has {} where the value goes, or the least and the greatest of several."""
    if values:
        ends = dict.fromkeys([show(min(values)), show(max(values))])
        yield Figures(text.format(" to ".join(ends)))
