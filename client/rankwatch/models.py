# Generated from the .proto files by `make generate`. Do not edit.
"""What the SDK returns: the API's messages as frozen dataclasses, where None means unknown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rankwatch.model_base import Model
from rankwatch.open_enum import OpenEnum

__all__ = [
    "Action",
    "ActionKind",
    "ActionState",
    "Activity",
    "AffectedRanks",
    "Allocation",
    "Attempt",
    "AttemptState",
    "Beat",
    "Blame",
    "Cause",
    "Check",
    "CheckState",
    "CheckpointMark",
    "Checkup",
    "ClusterOverview",
    "ClusterTotals",
    "Concern",
    "ConcernGroup",
    "ConcernKind",
    "Confidence",
    "ControlProcess",
    "Cpu",
    "CpuQuota",
    "CulpritCount",
    "DashboardLink",
    "Diagnosis",
    "EarlierRun",
    "Event",
    "Evidence",
    "EvidenceSource",
    "ExceptionInfo",
    "Failure",
    "Filesystem",
    "Finding",
    "FindingKind",
    "Fit",
    "Frame",
    "FunctionEntrypoint",
    "Goodput",
    "Gpu",
    "GpuBlame",
    "GpuCounts",
    "GpuFault",
    "GpuFaultKind",
    "GpuHealth",
    "GpuProcess",
    "GpuState",
    "GpuStatus",
    "GpuUser",
    "GpuUserKind",
    "GroupProgress",
    "Holder",
    "Job",
    "JobSpec",
    "JobState",
    "LabelSelector",
    "LatestCheckup",
    "LiftedQuarantines",
    "LoaderGroup",
    "LogChunk",
    "LogFiles",
    "LogLine",
    "LogLines",
    "Measure",
    "Memory",
    "MemoryConsumer",
    "MemoryPressure",
    "MemorySource",
    "MemoryTrend",
    "MigDevice",
    "NewToken",
    "Node",
    "NodeBrief",
    "NodeOverview",
    "NodePlacement",
    "NodeState",
    "NonFiniteMetric",
    "NvLink",
    "NvmlState",
    "OnHang",
    "Outside",
    "Placement",
    "PlacementStrategy",
    "Plan",
    "PlannedNode",
    "Process",
    "ProcessExit",
    "ProcessRole",
    "Profile",
    "ProfileFormat",
    "Progress",
    "Pulse",
    "Quarantine",
    "RayNode",
    "Recovery",
    "Report",
    "RequestFit",
    "Reservations",
    "ResourceShare",
    "ResourceTotal",
    "ResourceUse",
    "Resources",
    "Role",
    "RowRemapping",
    "Run",
    "RunProcess",
    "RunState",
    "Scaling",
    "ScriptEntrypoint",
    "Series",
    "Session",
    "SessionState",
    "StackGroup",
    "StackNote",
    "Stacks",
    "Stretch",
    "Suggestion",
    "ThrottleReason",
    "Throttling",
    "TimeShares",
    "TimeSpent",
    "Timeline",
    "Timelines",
    "Token",
    "Top",
    "TopFailure",
    "TopFinding",
    "TopGpu",
    "TopRank",
    "TopRun",
    "Worker",
    "WorkerGpuUsage",
    "WorkerPlacement",
    "WorkerState",
    "WorkerUsage",
]


class ProcessRole(OpenEnum):
    """The part that a process plays in Ray."""

    UNSPECIFIED = 0
    """Not known."""
    RAYLET = 1
    """The scheduler and object store of one Ray node."""
    GCS = 2
    """The cluster's control store, on the head node."""
    DRIVER = 3
    """The process that runs the user's script."""
    CONTROLLER = 4
    """The Ray Train controller of one run."""
    WORKER = 5
    """One rank."""
    CHILD = 6
    """A process that descends from a driver, an actor or a worker, such as a DataLoader's."""
    ACTOR = 7
    """Any other Ray actor or task, or an idle Ray worker."""
    SERVICE = 8
    """Ray's dashboard, agents and monitors."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Process(Model):
    """A live process, as last sampled."""

    pid: int
    """Its pid, as the agent sees it."""
    start_ticks: int
    """When it started, in clock ticks after boot. Tells apart two processes with one pid."""
    parent_pid: int
    """Its parent's pid."""
    role: ProcessRole
    """The part that it plays."""
    name: str
    """Its name, such as "raylet" or "ray::RayTrainWorker". Never its arguments."""
    rss_bytes: int
    """Resident memory. Pages shared with another process count in both."""
    cpu_cores: float | None
    """CPU use since the sample before; 1.0 is one core. Unset in its first sample."""
    owner_pid: int | None
    """For a child, the pid of the driver, actor or worker that it descends from."""
    ray_node_id: str
    """The Ray node that it belongs to, where that is known."""
    container_pid: int | None
    """Its pid as it sees it itself, and as Ray and the job's logs give it. Unset if that is
    `pid`."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ProcessExit(Model):
    """How a process ended. With neither `exit_code` nor `signal`, the status is not known."""

    pid: int
    """Its pid, as it saw it itself."""
    role: ProcessRole
    """The part that it played."""
    exit_time: datetime | None
    """When the agent noticed, by that node's clock."""
    exit_code: int | None
    """The code that it exited with."""
    signal: int | None
    """The signal that ended it."""
    signal_name: str
    """That signal's name, such as "SIGKILL"."""
    unknown_reason: str
    """Why the status is not known."""
    last_rss_bytes: int | None
    """Resident memory in its last sample."""
    oom_kill_count: int | None
    """OOM kills that its cgroup counted around the exit. Unset if the count was not
    readable."""
    memory_limit_bytes: int | None
    """The cgroup memory limit that applied to it, if there was one."""
    node_id: str
    """The node that it ran on."""
    ray_node_id: str
    """The Ray node that it belonged to, where that is known."""
    head_raylet: bool
    """It was the raylet of the cluster's head."""
    host_pid: int | None
    """Its pid as the agent saw it, where that differs and is known."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ExceptionInfo(Model):
    """A Python exception."""

    type: str
    """Its class, with the module unless it is built in: "ValueError",
    "torch.OutOfMemoryError"."""
    base_types: tuple[str, ...]
    """Its base classes, nearest first, spelt like `type`."""
    message: str
    """Its text. The middle of a long one is cut."""
    traceback: str
    """Its traceback. The middle of a long one is cut."""
    errno_name: str
    """For an OSError, the name of its errno, such as "ENOSPC"."""
    filename: str
    """For an OSError, the file that it names."""
    causes: tuple[ExceptionInfo, ...]
    """The exceptions that it was raised from, nearest first, without their tracebacks."""
    wrapper_types: tuple[str, ...]
    """Ray's exceptions that carried it from another process, outermost first, spelt like
    `type`."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ControlProcess(Model):
    """A job's driver or a run's controller."""

    pid: int
    """Its pid, as it sees it itself."""
    node_id: str
    """The node that it runs on."""
    hostname: str
    """That node's host name."""
    actor_id: str
    """Its Ray actor id. A driver has none."""
    logs: LogFiles | None
    """Its log files, on its node."""
    exit: ProcessExit | None
    """How it ended. Unset until it is seen to end."""
    host_pid: int | None
    """Its pid as its node's agent sees it, where that differs."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LogFiles(Model):
    """Where the output of a process goes, on its own node."""

    stdout_path: str
    """The file that takes its standard output."""
    stderr_path: str
    """The file that takes its standard error. It may be the same file."""


class NvmlState(OpenEnum):
    """Whether a node's NVML works."""

    UNSPECIFIED = 0
    """Not known yet."""
    WORKING = 1
    """It answers."""
    NO_LIBRARY = 2
    """Its library is not installed, as on a machine with no GPU."""
    NO_DRIVER = 3
    """The library is there, and the kernel's driver is not loaded."""
    VERSION_MISMATCH = 4
    """The library and the loaded driver are of different versions, as after an upgrade."""
    NO_ACCESS = 5
    """The agent may not use the devices. The hardware may be healthy."""
    SILENT = 6
    """A call has not returned."""
    FAILING = 7
    """It fails in another way."""


class GpuState(OpenEnum):
    """Whether one GPU can be read. One that answers may still have faults."""

    UNSPECIFIED = 0
    """Not known yet."""
    ANSWERING = 1
    """It answers."""
    LOST = 2
    """NVML says that it has fallen off the bus, or it has left NVML's list."""
    SILENT = 3
    """A call about it has not returned."""
    NO_ACCESS = 4
    """The agent is refused, as when a container has lost its devices. The hardware may be
    healthy."""
    NEEDS_RESET = 5
    """NVML says that it needs a reset."""
    FAILING = 6
    """It gives no figure, for a reason that is none of these. `errors` has NVML's words."""


class ThrottleReason(OpenEnum):
    """Why a GPU's clock is below its highest."""

    UNSPECIFIED = 0
    """Not set."""
    POWER_CAP = 1
    """It is at its power limit, which is usual under full load."""
    SOFTWARE_THERMAL = 2
    """The driver slows it because it is hot."""
    HARDWARE_THERMAL = 3
    """The hardware halves its clock or more because it is too hot."""
    POWER_BRAKE = 4
    """The power supply has pulled its brake."""
    HARDWARE_SLOWDOWN = 5
    """The hardware slows it, and does not say why."""
    CLOCK_SETTING = 6
    """Someone has set a lower clock."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Gpu(Model):
    """One NVIDIA GPU. A figure that NVML does not give is unset."""

    index: int | None
    """NVML's index, which can differ from CUDA's. Unset once it has left NVML's list."""
    uuid: str
    """Its UUID: the safe way to name a GPU."""
    model: str
    """Its product name."""
    memory_total_bytes: int | None
    """Its memory."""
    memory_used_bytes: int | None
    """Memory allocated, without what the driver reserves where NVML tells them apart."""
    utilization_percent: int | None
    """Share of the time in which a kernel ran."""
    temperature_celsius: int | None
    """Core temperature."""
    power_watts: float | None
    """Power drawn."""
    power_limit_watts: float | None
    """The power limit in force."""
    processes: tuple[GpuProcess, ...]
    """The processes that compute on it. In a container the list can be empty or hold host
    pids."""
    errors: tuple[str, ...]
    """The readings that failed or did not return, each with NVML's reason."""
    state: GpuState
    """Whether it can be read."""
    pci_bus_id: str
    """Its PCI address, by which the kernel's log and CUDA_DEVICE_ORDER=PCI_BUS_ID go."""
    processes_complete: bool
    """Whether `processes` can be trusted to be whole, so that an empty list means none."""
    uncorrected_ecc_count: int | None
    """Memory errors that ECC could not correct, since the driver was loaded."""
    row_remapping: RowRemapping | None
    """Rows of its memory that were replaced with spares."""
    throttling: Throttling | None
    """What holds its clock down."""
    nvlinks: tuple[NvLink, ...]
    """Its NVLinks."""
    mig_enabled: bool | None
    """Whether it is split with MIG. Such a GPU gives no utilisation."""
    mig_devices: tuple[MigDevice, ...]
    """The parts that it is split into."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class GpuProcess(Model):
    """A process that computes on a GPU."""

    pid: int
    """Its pid, as NVML gives it."""
    memory_bytes: int | None
    """The GPU memory that it holds."""
    local_pid: int | None
    """Its pid as the agent sees it, as in `Node.processes`. Unset where the agent can't tell
    which process NVML means, as in a container: it may then be anyone's, a worker included."""
    name: str
    """Its name, if `local_pid` is set. Never its arguments."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class RowRemapping(Model):
    """The repair of a GPU's memory."""

    correctable_count: int
    """Rows replaced for errors that ECC corrected."""
    uncorrectable_count: int
    """Rows replaced for errors that it could not."""
    pending: bool
    """A replacement waits for the GPU to be reset."""
    failed: bool
    """A row could not be replaced."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Throttling(Model):
    """A GPU's clock, and what holds it down. Being idle is no reason."""

    reasons: tuple[ThrottleReason, ...]
    """The reasons that apply now."""
    clock_megahertz: int | None
    """Its processors' clock."""
    max_clock_megahertz: int | None
    """The highest that this can be."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class NvLink(Model):
    """One link from a GPU to another or to a switch."""

    index: int | None
    """Its number on the GPU."""
    active: bool
    """Whether it is up. One with no bridge plugged in is down on a healthy GPU."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class MigDevice(Model):
    """A part of a GPU that is split with MIG."""

    uuid: str
    """Its UUID, which begins with "MIG-"."""
    model: str
    """Its name, with its profile."""
    memory_total_bytes: int | None
    """Its memory."""
    memory_used_bytes: int | None
    """Memory allocated."""
    processes: tuple[GpuProcess, ...]
    """The processes that compute on it."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Allocation(Model):
    """The resources of one live Ray node, whether or not an agent watches it."""

    ray_node_id: str
    """Ray's id for it."""
    ip: str
    """The address that Ray knows it by."""
    node_id: str
    """The node that it runs on, as in NodeService. Empty if no agent reports it."""
    name: str
    """Its name in messages: its host name, with its address or id where that is not unique."""
    draining: bool
    """Ray is emptying it, and places nothing more on it."""
    labels: Mapping[str, str]
    """Its labels, for label selectors."""
    resources: tuple[ResourceShare, ...]
    """Its resources: CPU, GPU and memory, then the others by name."""
    holders: tuple[Holder, ...]
    """Who has reserved them, largest first."""
    quarantined: bool
    """New attempts of rankwatch's jobs keep off it."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ResourceShare(Model):
    """One resource of a Ray node. Memory is in bytes."""

    name: str
    """Ray's name for it, such as "CPU", "GPU" or "memory"."""
    total: float
    """What the node offers."""
    reserved: float
    """What Ray has handed out."""
    used: float | None
    """What is really in use: cores by Ray's processes, GPUs' worth of utilisation, or memory.
    Unset with no agent there, and for a custom resource."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Holder(Model):
    """Something that has reserved resources."""

    name: str
    """Such as "run mnist", "Ray job 02000000 (python etl.py)" or "tasks"."""
    job_id: str
    """Its job, if this server launched that."""
    run_id: str
    """Its run, if it is one that this server tracks."""
    resources: Mapping[str, float]
    """What it has reserved, by Ray's names."""


class NodeState(OpenEnum):
    """Whether a node's agent is being heard. It says nothing of the hardware's health."""

    UNSPECIFIED = 0
    """Not known."""
    ONLINE = 1
    """Its samples are current."""
    STALE = 2
    """Silent for 4 seconds, or not heard since the server started. Its sample is old."""
    LOST = 3
    """Silent for 18 seconds. The node or only its agent may be down."""


class MemorySource(OpenEnum):
    """What sets the size of a Memory."""

    UNSPECIFIED = 0
    """Not known."""
    HOST = 1
    """The machine's RAM."""
    CGROUP_V1 = 2
    """A cgroup v1 limit."""
    CGROUP_V2 = 3
    """A cgroup v2 limit."""


class SessionState(OpenEnum):
    """Whether a Ray cluster still runs."""

    UNSPECIFIED = 0
    """Not known."""
    ACTIVE = 1
    """Ray answers, or an agent sees one of its raylets."""
    ENDED = 2
    """The agents of its nodes see that it is gone, or another session took its address."""
    LOST = 3
    """Neither Ray nor the agents of its nodes answer."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Node(Model):
    """What one agent watches. A reading that could not be taken is unset, never zero."""

    id: str
    """Stays the same across restarts of Ray and of the agent."""
    hostname: str
    """Its host name, or the name that the agent was given."""
    state: NodeState
    """Whether its agent is being heard."""
    sample_time: datetime | None
    """When the sample was taken, by the node's clock."""
    last_seen_time: datetime | None
    """When the server last heard from it, by the server's clock."""
    agent_version: str
    """The agent's version of rankwatch."""
    memory: Memory | None
    """The memory that really applies: that of its first Ray node, or of the agent without
    Ray."""
    host_memory: Memory | None
    """The whole machine's memory."""
    cpu: Cpu | None
    """The whole machine's processors."""
    shm: Filesystem | None
    """/dev/shm, as its first Ray node sees it, or the agent without Ray."""
    gpus: tuple[Gpu, ...]
    """Its NVIDIA GPUs."""
    gpu_error: str
    """Why GPUs can't be listed or used, such as a missing NVML library. Empty if they can."""
    gpu_driver_version: str
    """The NVIDIA driver's version."""
    ray_nodes: tuple[RayNode, ...]
    """The raylets that run on it."""
    processes: tuple[Process, ...]
    """Ray's processes and their children."""
    blind_spots: tuple[str, ...]
    """What else the agent could not read, and why."""
    memory_trends: tuple[MemoryTrend, ...]
    """Each memory limit that holds a Ray process and is at least half used."""
    nvml_state: NvmlState
    """Whether NVML works, and if not, why."""
    gpu_cuda_version: str
    """The newest CUDA that the driver can run, such as "12.4"."""
    pulses: tuple[Pulse, ...]
    """How each worker moves. Only agents send it: ListWorkers has what follows from it."""
    quarantines: tuple[Quarantine, ...]
    """What keeps new attempts off it, or off some of its Ray nodes."""
    culprits: CulpritCount | None
    """How often it has lately hosted a culprit. Unset if never."""
    ray_error: str
    """Why the agent can't see Ray's processes or files, and what would let it. `ray_nodes` and
    `processes` may then be empty although Ray runs. It is among `blind_spots` too."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Memory(Model):
    """A memory limit, and the use that counts against it."""

    total_bytes: int
    """The limit."""
    used_bytes: int
    """Use, without the file cache, which the kernel can drop."""
    source: MemorySource
    """What sets the limit."""
    pressure: MemoryPressure | None
    """Time lost waiting for memory. Unset if the kernel does not say."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Series(Model):
    """A number of bytes over time, up to the moment of reading."""

    values: tuple[int, ...]
    """The values, oldest first. Each is the highest in its step."""
    span_seconds: float
    """The time from the first value to the last."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class MemoryTrend(Model):
    """One memory limit, and how its use has moved."""

    memory: Memory | None
    """The limit and its use now."""
    history: Series | None
    """Its use since that began to rise, looking back two hours at most."""
    growth_bytes_per_second: float | None
    """How fast its use grows. Unset unless the growth is steady enough to be projected."""
    largest: tuple[MemoryConsumer, ...]
    """The processes under it that hold the most, largest first."""
    pids: tuple[int, ...]
    """The raylets, GCS, drivers, controllers and workers under it."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class MemoryConsumer(Model):
    """A process that holds much memory."""

    pid: int
    """Its pid, as the agent sees it."""
    role: ProcessRole
    """The part that it plays. Unset for a process that is not Ray's."""
    name: str
    """Its name. Never its arguments."""
    rss_bytes: int
    """Its resident memory with that of its children. Shared pages count in each."""
    child_count: int
    """How many children that takes in."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class MemoryPressure(Model):
    """The kernel's pressure stall figures for memory, over the last 10 seconds."""

    some_percent: float
    """Share of the time in which at least one task waited."""
    full_percent: float
    """Share of the time in which all runnable tasks waited."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Cpu(Model):
    """A machine's processors."""

    core_count: int
    """Logical cores."""
    used_cores: float | None
    """Cores busy since the sample before. Unset in the first sample."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Filesystem(Model):
    """The size and fill of the file system that holds a path."""

    path: str
    """The path that was asked about."""
    total_bytes: int
    """Its size."""
    used_bytes: int
    """Space taken."""
    free_bytes: int
    """Space that an unprivileged process can still take."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class RayNode(Model):
    """One raylet, with the limits that its workers live under."""

    id: str
    """Ray's id for it. Empty if the raylet's arguments do not give one."""
    session_id: str
    """The session that it is part of."""
    ip: str
    """The address that Ray knows it by."""
    head: bool
    """Whether it is the cluster's head."""
    pid: int
    """The raylet's pid, as the agent sees it."""
    session_dir: str
    """The session's folder, as the raylet sees it."""
    resources: Mapping[str, float]
    """The resources that it offers Ray, such as "CPU" and "GPU"."""
    memory: Memory | None
    """The tightest memory limit above the raylet."""
    shm: Filesystem | None
    """The raylet's /dev/shm."""
    disks: tuple[Filesystem, ...]
    """The disks under its session folder and the folder that objects spill to."""
    cpu_quota: CpuQuota | None
    """The CPU quota above the raylet. Unset if there is none, or it can't be read."""
    allocation: Allocation | None
    """What Ray has handed out of it. Unset while the server can't ask Ray's GCS."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class CpuQuota(Model):
    """A cgroup's limit on CPU time."""

    cores: float
    """The limit, in cores. Of nested limits, the tightest."""
    throttled_share: float | None
    """Share of the scheduler's periods since the sample before in which a limit held the cgroup
    back, from 0 to 1. Unset in the first sample."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Session(Model):
    """One life of a Ray cluster."""

    id: str
    """Ray's session name."""
    state: SessionState
    """Whether it still runs."""
    ray_version: str
    """Ray's version. Known for the cluster that the server launches on."""
    ray_address: str
    """The address of its Jobs API. Known for the cluster that the server launches on."""
    create_time: datetime | None
    """When the server first saw it."""
    end_time: datetime | None
    """When the server saw that it had ended."""
    node_ids: tuple[str, ...]
    """The nodes on which its raylets were seen."""


class Cause(OpenEnum):
    """Why something failed. The list may grow."""

    UNSPECIFIED = 0
    """Not set."""
    USER_EXCEPTION = 1
    """The user's code raised an exception."""
    OOM_KILLED = 2
    """The kernel killed a process for lack of memory."""
    RAY_MEMORY_KILL = 3
    """Ray's memory monitor killed a process."""
    GPU_OUT_OF_MEMORY = 4
    """An allocation on a GPU failed."""
    SHM_EXHAUSTED = 5
    """/dev/shm was full."""
    DISK_FULL = 6
    """A disk was full."""
    LIMIT_REACHED = 7
    """A limit on files, threads or pids was reached."""
    NATIVE_CRASH = 8
    """Native code crashed, as with SIGSEGV or SIGABRT."""
    KILLED = 9
    """A signal ended a process, with no sign of OOM."""
    PROCESS_EXITED = 10
    """A process exited by itself before its work was done."""
    GPU_FAULT = 11
    """A GPU or its driver failed."""
    GPU_MISASSIGNED = 12
    """Ranks computed on a GPU that they did not ask to share."""
    NODE_LOST = 13
    """A node or its raylet went away."""
    PREEMPTED = 14
    """A node was drained or reclaimed."""
    CONTROL_PLANE_LOST = 15
    """The driver, the controller or the GCS died, with no deeper cause known."""
    RENDEZVOUS = 16
    """The process group could not be set up."""
    HANG = 17
    """A rank stopped making progress."""
    COLLECTIVE_MISMATCH = 18
    """Ranks called different collectives."""
    UNSCHEDULABLE = 19
    """The request can never fit the cluster."""
    ENVIRONMENT = 20
    """Modules, versions, drivers or permissions are wrong."""
    SERIALIZATION = 21
    """An object could not be pickled or unpickled."""
    STORAGE = 22
    """The run's storage could not be used."""
    UNKNOWN = 23
    """The evidence does not show a cause."""


class Confidence(OpenEnum):
    """How firmly the evidence supports a verdict."""

    UNSPECIFIED = 0
    """Not set."""
    LOW = 1
    """Little was seen."""
    MEDIUM = 2
    """It fits, but a source that could contradict it was missing."""
    HIGH = 3
    """Hard evidence shows it: a signal, a counter or an exception's type."""


class EvidenceSource(OpenEnum):
    """Where a piece of evidence came from."""

    UNSPECIFIED = 0
    """Not set."""
    PROCESS_EXIT = 1
    """The agent saw a process end."""
    EXCEPTION = 2
    """The hook saw an exception."""
    CGROUP = 3
    """A cgroup's counters."""
    RAY = 4
    """Ray's own account."""
    NODE = 5
    """An agent's samples, or its silence."""
    KERNEL = 6
    """The kernel's log."""
    GPU = 7
    """NVML."""
    LOG = 8
    """A process's output, or a saved log."""


class FindingKind(OpenEnum):
    """What a finding is about. The list may grow."""

    UNSPECIFIED = 0
    """Not set."""
    SHM_SMALL = 1
    """/dev/shm is too small."""
    MEMORY_PRESSURE = 2
    """Memory is running out."""
    DISK_LOW = 3
    """A disk is nearly full."""
    LIMIT_LOW = 4
    """A limit on files or processes is low."""
    GPU_UNUSED = 5
    """GPUs stand idle."""
    GPU_FOREIGN_PROCESS = 6
    """A process from elsewhere computes on a worker's GPU."""
    GPU_UNHEALTHY = 7
    """A GPU reports faults."""
    COLOCATED = 8
    """All workers are on one node while others stand idle."""
    CPU_STARVED = 9
    """Work waits for CPUs."""
    OVER_REQUEST = 10
    """A worker uses far more than it reserved."""
    NO_METRICS_REPORTED = 11
    """The run finished without calling ray.train.report."""
    REPORT_THROTTLED = 12
    """ray.train.report takes a large share of the run."""
    NON_FINITE_METRIC = 13
    """A reported metric is NaN or infinite."""
    STALLED = 14
    """Ranks wait for one that does not arrive."""
    STRAGGLER = 15
    """One rank slows the others."""
    STALE_CLUSTER_CONFIG = 16
    """A leftover Ray cluster file describes another cluster."""
    TORCH_DISTRIBUTED_UNAVAILABLE = 17
    """The job's torch lacks distributed support."""
    VERSION_SKEW = 18
    """Versions differ between nodes."""
    HOSTNAME_LOOPBACK = 19
    """A host name resolves to loopback."""
    STORAGE_NOT_SHARED = 20
    """The storage path is not shared by all nodes."""
    AGENT_MISSING = 21
    """No agent is heard from a node that Ray uses."""
    GPU_MISASSIGNED = 22
    """Ranks compute on one GPU that they did not ask to share."""
    SHM_UNWRITABLE = 23
    """Ray's user can't make files in /dev/shm."""
    SHM_FULL = 24
    """/dev/shm is nearly full."""
    SHM_LEFTOVERS = 25
    """Dead workers left files in /dev/shm."""
    OBJECT_STORE_ON_DISK = 26
    """Ray's object store is on a disk, not in shared memory."""
    TORCH_UNUSABLE = 27
    """The job's Python has no torch, or can't import it."""
    CUDA_DRIVER_TOO_OLD = 28
    """torch was built for a CUDA that the driver can't run."""
    INTERFACE_MISSING = 29
    """A *_SOCKET_IFNAME variable names no usable interface."""
    STORAGE_UNWRITABLE = 30
    """Ray's user can't write to the storage path."""
    RAY_UNREACHABLE = 31
    """Ray does not answer the server."""
    RANKS_UNSEEN = 32
    """The job's Ray is too old or uses Ray Train V1, so its ranks can't be followed."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Evidence(Model):
    """One observation behind a verdict."""

    source: EvidenceSource
    """Where it came from."""
    text: str
    """What was seen."""
    series: Series | None
    """The figures behind a curve in the text."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Failure(Model):
    """What ended an attempt, a run or a job. It is refined in place as evidence arrives."""

    id: str
    """Stays the same while the verdict is refined."""
    job_id: str
    """The job, if the run has one."""
    run_id: str
    """The run. Empty for a failure of the job outside any run."""
    attempt: int | None
    """The attempt that it ended, if it ended one."""
    cause: Cause
    """Why it failed."""
    confidence: Confidence
    """How firm that is."""
    summary: str
    """The verdict in one line."""
    culprit_ranks: tuple[int, ...]
    """The ranks that failed on their own. Empty if no rank is to blame."""
    victim_ranks: tuple[int, ...]
    """The ranks that failed or were ended because of it."""
    role: ProcessRole
    """The part played by the process that failed; with several culprits, this and the fields
    down to `traceback` describe the lowest rank."""
    node_id: str
    """That process's node."""
    hostname: str
    """That node's host name."""
    pid: int | None
    """That process's pid."""
    exit_code: int | None
    """The code that it exited with, if that is how it failed."""
    signal: int | None
    """The signal that ended it, if that is how it failed."""
    signal_name: str
    """That signal's name, such as "SIGKILL"."""
    exception_type: str
    """The class of the exception that it raised, if that is how it failed."""
    traceback: str
    """That exception's traceback, or the stack of a crash."""
    evidence: tuple[Evidence, ...]
    """What was seen."""
    advice: tuple[str, ...]
    """What to try."""
    blind_spots: tuple[str, ...]
    """What could not be seen."""
    occur_time: datetime | None
    """When it happened, by the clock of the node that saw it."""
    detect_time: datetime | None
    """When the server first named the present cause."""
    gpu_ids: tuple[str, ...]
    """The GPUs that Ray gave the rank that `pid` belongs to."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Finding(Model):
    """A risk, a waste or an explanation that ends nothing."""

    kind: FindingKind
    """What it is about."""
    ranks: tuple[int, ...]
    """The ranks that it concerns. Empty if it concerns the whole run."""
    summary: str
    """The finding in one line."""
    advice: tuple[str, ...]
    """What to try."""
    evidence: tuple[Evidence, ...]
    """What was seen."""
    node_id: str
    """The node that it concerns, if it concerns one."""
    fails_job: bool
    """From a check before a launch: it would fail a job, and is not only a risk."""
    hostnames: tuple[str, ...]
    """From a check before a launch: every node that has it."""


class JobState(OpenEnum):
    """Where a job stands."""

    UNSPECIFIED = 0
    """Not known."""
    PENDING = 1
    """Accepted. Ray is preparing its environment."""
    RUNNING = 2
    """Its driver runs."""
    STOPPING = 3
    """A stop was asked for and has not finished."""
    SUCCEEDED = 4
    """Its driver exited with code 0."""
    FAILED = 5
    """It ended in any other way by itself."""
    STOPPED = 6
    """It was stopped on request."""
    LOST = 7
    """Neither Ray nor an agent can say what became of it. Corrected if one of them returns."""


class PlacementStrategy(OpenEnum):
    """How Ray spreads workers over nodes."""

    UNSPECIFIED = 0
    """Ray's default, which is PACK."""
    PACK = 1
    """On as few nodes as possible."""
    SPREAD = 2
    """On as many nodes as possible."""
    STRICT_PACK = 3
    """All on one node."""
    STRICT_SPREAD = 4
    """Each on a node of its own."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Job(Model):
    """One launch."""

    id: str
    """Its name and a random suffix, such as "mnist-4f2a9c". Also Ray's submission id."""
    name: str
    """The name in its spec, or else the name of its file."""
    state: JobState
    """Where it stands."""
    state_details: str
    """One line on why it stands there."""
    settled: bool
    """It has ended, and the evidence for its verdict has arrived or is no longer awaited."""
    spec: JobSpec | None
    """What was launched. Values of `env`, and of config keys that look secret, are hidden."""
    session_id: str
    """The session that it was launched in."""
    request_id: str
    """The `request_id` that launched it."""
    create_time: datetime | None
    """When the server accepted it."""
    start_time: datetime | None
    """When its driver started."""
    end_time: datetime | None
    """When it ended."""
    driver: ControlProcess | None
    """Its driver. Unset until an agent sees it."""
    exit_code: int | None
    """The driver's exit code. Unset if it runs, was ended by a signal or was not seen to
    end."""
    run_ids: tuple[str, ...]
    """Its runs, oldest first."""
    warnings: tuple[Finding, ...]
    """What the checks before its launch found."""
    relaunch_of: str
    """The job that this one repeats after a fault."""
    relaunched_as: str
    """The job that repeats this one. Set by the time that it has settled."""
    actions: tuple[Action, ...]
    """The latest things that the server did about it, oldest first. ListActions has them
    all."""
    created_by: str
    """The name of the token that launched it or, if the server relaunched it, the first job."""
    stopped_by: str
    """The name of the token that asked for its stop, or "server" if recovery did."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class JobSpec(Model):
    """What to launch."""

    name: str
    """A name for the job: letters, digits, '.', '_' and '-'. Also names a function job's
    run."""
    script: ScriptEntrypoint | None
    """A script that makes its own trainer."""
    function: FunctionEntrypoint | None
    """A training function, for which rankwatch makes the TorchTrainer."""
    upload_id: str
    """The working folder, from UploadWorkingDir. Without one, the entrypoint's path is an
    absolute path on the head node."""
    env: Mapping[str, str]
    """Environment variables for every process of the job. Ray expands ${NAME} in the values."""
    pip: tuple[str, ...]
    """Requirements that Ray installs with pip before the job starts."""
    recovery: Recovery | None
    """What to do when it hangs or fails."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ScriptEntrypoint(Model):
    """A script, run as `python PATH ARGS...`."""

    path: str
    """Its path in the working folder."""
    args: tuple[str, ...]
    """Its arguments. No shell sees them."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class FunctionEntrypoint(Model):
    """A training function and the TorchTrainer around it."""

    path: str
    """The path of its file in the working folder."""
    name: str
    """Its name in that file. It takes the config, or nothing."""
    scaling: Scaling | None
    """The workers that run it."""
    backend: str
    """The torch.distributed backend. By default nccl with GPUs, and gloo without."""
    config: Mapping[str, Any]
    """The function's argument."""
    max_failures: int
    """How often Ray retries after a worker fails; -1 is without end."""
    storage_path: str
    """Where checkpoints go: an absolute path on the cluster, or a URI. By default
    ~/ray_results."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Scaling(Model):
    """A request for workers."""

    workers: int
    """The number of workers, or the lower end of an elastic range."""
    max_workers: int | None
    """The upper end of an elastic range. Unset for a fixed number."""
    resources_per_worker: Resources | None
    """What each worker reserves."""
    strategy: PlacementStrategy
    """How they are spread over nodes."""
    accelerator_type: str
    """The kind of accelerator that their nodes must have, such as "A100"."""
    label_selectors: tuple[LabelSelector, ...]
    """The labels that their nodes must have: one selector for all workers, or one for each."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LabelSelector(Model):
    """Conditions on a node's labels, all of which must hold."""

    labels: Mapping[str, str]
    """For each label, "VALUE", "!VALUE", "in(A,B)" or "!in(A,B)", as in Ray."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Resources(Model):
    """What one worker reserves from Ray. Ray does not enforce it."""

    cpus: float | None
    """CPUs. If a spec leaves it unset, Ray reserves 1, or none for a worker with a GPU."""
    gpus: float
    """GPUs: a whole number, or a fraction of one."""
    memory_bytes: int
    """Memory."""
    custom: Mapping[str, float]
    """Custom resources, by name."""


class RunState(OpenEnum):
    """Where a run stands."""

    UNSPECIFIED = 0
    """Not known."""
    PENDING = 1
    """Its first workers are being placed and started."""
    RUNNING = 2
    """Its workers train."""
    RESTARTING = 3
    """An attempt has ended and the next is being prepared."""
    SUCCEEDED = 4
    """Every worker returned."""
    FAILED = 5
    """It failed, and Ray will not retry."""
    STOPPED = 6
    """It was stopped on request."""
    LOST = 7
    """Nothing can say what became of it. Corrected if its node is heard again."""


class AttemptState(OpenEnum):
    """Where an attempt stands."""

    UNSPECIFIED = 0
    """Not known."""
    PENDING = 1
    """Waiting for resources, or starting its workers."""
    RUNNING = 2
    """Its workers train."""
    SUCCEEDED = 3
    """Every worker returned."""
    FAILED = 4
    """A failure ended it."""
    STOPPED = 5
    """It was stopped on request, or to resize an elastic run."""
    LOST = 6
    """Nothing can say what became of it."""


class WorkerState(OpenEnum):
    """Where a worker stands."""

    UNSPECIFIED = 0
    """Not known."""
    STARTING = 1
    """Placed. The process group is being set up."""
    RUNNING = 2
    """In the training function."""
    SUCCEEDED = 3
    """The training function returned."""
    FAILED = 4
    """It raised or died. `blame` says whether on its own."""
    STOPPED = 5
    """It was ended with its attempt, through no error of its own."""
    LOST = 6
    """Nothing can say what became of it."""


class Blame(OpenEnum):
    """A worker's part in its attempt's failure."""

    UNSPECIFIED = 0
    """It has none."""
    CULPRIT = 1
    """It failed on its own."""
    VICTIM = 2
    """It failed or was ended because something else failed."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Run(Model):
    """One call of `trainer.fit()`."""

    id: str
    """Ray Train's id for it. Its controller's actor id, if it has no hook and Ray logs no
    id."""
    name: str
    """The name in its RunConfig."""
    state: RunState
    """Where it stands."""
    state_details: str
    """One line on why it stands there."""
    settled: bool
    """It has ended, and the evidence for its verdict has arrived or is no longer awaited."""
    job_id: str
    """The job that made it. Empty for a run that this server did not launch."""
    session_id: str
    """The session that it runs in."""
    controller: ControlProcess | None
    """Its controller."""
    scaling: Scaling | None
    """The workers that it asked for."""
    backend_config: str
    """The class of its backend config, such as "TorchConfig"."""
    storage_path: str
    """The folder that holds its checkpoints."""
    create_time: datetime | None
    """When its controller started."""
    end_time: datetime | None
    """When it ended."""
    attempt_count: int
    """The number of its latest attempt; 0 before the first."""
    latest_report: Report | None
    """Its latest report. Unset before the first."""
    latest_checkpoint_path: str
    """The last checkpoint that it reported."""
    goodput: Goodput | None
    """Where its time went. Until it has ended, only GetRun, ListRuns and ListDiagnoses give
    it."""
    wait_advice: tuple[str, ...]
    """What to try, while it waits for resources."""
    outside: Outside | None
    """Set if it has no hook, and is known only from Ray's processes and logs."""
    driver: ControlProcess | None
    """The process that called `fit()`, if the run has no job. Its end is not watched."""
    wait_holders: tuple[Holder, ...]
    """Who holds the resources that it waits for, largest first: 20 at most."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Outside(Model):
    """What is missing from a run that is watched from outside."""

    blind_spots: tuple[str, ...]
    """What can't be seen."""
    remedy: str
    """How to have the next run seen in full."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Attempt(Model):
    """One worker group of a run."""

    run_id: str
    """Its run."""
    number: int
    """Its number, from 1."""
    state: AttemptState
    """Where it stands."""
    state_details: str
    """One line on why it stands there."""
    world_size: int
    """How many workers it has or waits for."""
    create_time: datetime | None
    """When it asked Ray for resources."""
    start_time: datetime | None
    """When its workers began to train."""
    end_time: datetime | None
    """When it ended."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Worker(Model):
    """One rank in an attempt."""

    run_id: str
    """Its run."""
    attempt: int
    """Its attempt's number."""
    world_rank: int | None
    """Its rank among all workers."""
    local_rank: int | None
    """Its rank among the workers on its Ray node."""
    node_rank: int | None
    """The rank of its Ray node."""
    state: WorkerState
    """Where it stands."""
    state_details: str
    """One line on why it stands there."""
    blame: Blame
    """Its part in the attempt's failure."""
    pid: int
    """Its pid, as it sees it itself."""
    actor_id: str
    """Its Ray actor id."""
    node_id: str
    """Its node, as in NodeService. Empty until an agent there reports it."""
    ray_node_id: str
    """Ray's id for its Ray node."""
    node_ip: str
    """Its Ray node's address."""
    hostname: str
    """Its host name."""
    gpu_ids: tuple[str, ...]
    """The GPUs that Ray gave it, as in CUDA_VISIBLE_DEVICES."""
    requested: Resources | None
    """What it reserved."""
    usage: WorkerUsage | None
    """What it uses now. Unset once it has ended, or while its node is not heard."""
    logs: LogFiles | None
    """Its log files, on its node."""
    exception: ExceptionInfo | None
    """What its training function raised."""
    exit: ProcessExit | None
    """How its process ended. Ray's clean-up gives healthy workers code 1 or SIGKILL too."""
    torch_version: str
    """The version of torch that it had loaded."""
    platform: str
    """Its system, processor and Python, such as "linux x86_64, Python 3.11.7"."""
    interface_variables: Mapping[str, str]
    """Those of GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME that are set for it."""
    interfaces: tuple[str, ...]
    """The network interfaces that it has, if one of those is set."""
    progress: Progress | None
    """How far and how fast it has gone. Unset if that is not known."""
    host_pid: int | None
    """Its pid as its node's agent sees it, where that differs: Ray is in a container, the agent
    outside."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class WorkerUsage(Model):
    """What a worker uses, from its node's latest sample."""

    rss_bytes: int
    """Its resident memory."""
    cpu_cores: float | None
    """Its CPU use; 1.0 is one core."""
    child_count: int
    """How many children it has, such as DataLoader workers."""
    child_rss_bytes: int
    """Their resident memory, added up. Shared pages count in each."""
    child_cpu_cores: float | None
    """Their CPU use, added up."""
    gpus: tuple[WorkerGpuUsage, ...]
    """The GPUs on which it or a child is seen."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class WorkerGpuUsage(Model):
    """A worker's use of one GPU."""

    uuid: str
    """The GPU."""
    memory_bytes: int | None
    """The memory that the worker holds on it."""
    utilization_percent: int | None
    """The whole GPU's utilisation."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Report(Model):
    """One round of `ray.train.report`, with rank 0's metrics."""

    run_id: str
    """Its run."""
    attempt: int
    """Its attempt's number."""
    number: int
    """Its number in the run, from 1."""
    report_time: datetime | None
    """When the controller took it."""
    metrics: Mapping[str, float]
    """The numbers. Keys of nested dicts are joined with '/'."""
    text_metrics: Mapping[str, str]
    """The metrics that are text."""
    omitted_count: int
    """How many metrics were left out: other types, and any past the first 200."""
    checkpoint_path: str
    """The checkpoint that came with it, if any."""
    non_finite: tuple[NonFiniteMetric, ...]
    """The metrics that are NaN or infinite on any rank: 8 at most."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class NonFiniteMetric(Model):
    """A metric that is NaN or infinite."""

    name: str
    """Its name."""
    value: float
    """Its value."""
    world_rank: int | None
    """The lowest rank that reported it so."""
    rank_count: int
    """How many ranks did."""
    report_number: int
    """The number of the report."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Diagnosis(Model):
    """What is known to be wrong with a run and its job."""

    job: Job | None
    """The job, if there is one."""
    run: Run | None
    """The run, if there is one."""
    failures: tuple[Failure, ...]
    """Up to 20 failures, the root cause first: a failed run's before its job's own, and the
    latest attempt's before earlier ones."""
    findings: tuple[Finding, ...]
    """Findings that are open, or were when the run ended."""
    headline: str
    """How things stand, in the one line that follows `state`."""
    current_failure_id: str
    """The failure that explains how things stand now, which is the first of `failures`. Empty
    if there is none, or a retry got past it. The failures of a saved log have no ids."""
    state: str
    """The word before the headline: the job's or the run's state, such as "FAILED"."""
    about_job: bool
    """`state` is the job's, as it is unless there is no job or the job has a later run."""
    well_since_time: datetime | None
    """Set if the headline only says that nothing has failed yet: when the job or run was
    created."""
    superseded_kinds: tuple[FindingKind, ...]
    """Findings of these kinds say less than a failure does, and need not be shown."""
    warned_kinds: tuple[FindingKind, ...]
    """Findings of these kinds warned of the first failure. Their advice comes too late."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LogChunk(Model):
    """A piece of one log file."""

    path: str
    """The file, on its node. A rank and a controller have two: output and errors."""
    text: str
    """The text, as the job wrote it, less its secrets. Bytes that are not UTF-8 become
    U+FFFD."""
    end_offset: int
    """The position in the file after this piece."""
    note: str | None
    """Set when the piece is from the tail that the server has kept: why, and what is
    missing."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LogLines(Model):
    """The lines in one part of a file. A call reads about 4 MiB and returns 500 lines or 256
    KiB at most, so a search goes on with further calls."""

    lines: tuple[LogLine, ...]
    """The lines, in the file's order. Ray's notes to its own log monitor are left out."""
    start_offset: int
    """Where the part begins."""
    end_offset: int
    """Where it ends, or where its unfinished line begins."""
    at_end: bool
    """Nothing follows it yet."""
    path: str
    """The file, on its node."""
    first_offset: int
    """Where what can be read begins: 0, except in a kept tail."""
    size_bytes: int
    """Where what can be read ends."""
    ended: bool
    """Nothing more will be written."""
    note: str | None
    """Set when the lines are from the tail that the server has kept: why, and what is
    missing."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LogLine(Model):
    """A line, without secrets, colour codes and what a carriage return has overwritten."""

    offset: int
    """Its position in the file."""
    text: str
    """Its text."""
    continues: bool
    """It is a piece of a long line, of 8 KiB at most, and the next goes on from it."""
    unfinished: bool
    """It is the last and has no newline yet. The next answer begins with what takes its
    place."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Event(Model):
    """One change, with the whole new state of what changed."""

    sequence: int
    """Its place in the server's history."""
    event_time: datetime | None
    """When the server recorded it."""
    job: Job | None
    """A job."""
    run: Run | None
    """A run. A new report alone comes as `report`."""
    attempt: Attempt | None
    """An attempt."""
    worker: Worker | None
    """A worker, without its live use."""
    report: Report | None
    """A new report."""
    failure: Failure | None
    """A failure that is new or was refined."""
    withdrawn_failure: Failure | None
    """A failure that later evidence showed to be none."""
    node: Node | None
    """A node whose state changed, without its sample."""
    session: Session | None
    """A session."""
    finding: Finding | None
    """A finding that has opened. Changes in its figures make no event."""
    closed_finding: Finding | None
    """A finding that has stopped being true."""


class Fit(OpenEnum):
    """Whether and when a request fits."""

    UNSPECIFIED = 0
    """Not known."""
    NOW = 1
    """It fits what is free."""
    WHEN_FREED = 2
    """It fits the nodes that are there, once something finishes."""
    IF_GROWN = 3
    """It needs more nodes, which the autoscaler may add."""
    NEVER = 4
    """It does not fit the cluster at its greatest size."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Plan(Model):
    """The answer to a request for workers."""

    fits: bool
    """Whether it fits now. For an elastic range, whether the size that Ray would choose
    does."""
    fit: Fit
    """Whether and when."""
    reason: str
    """The answer in one line, with its figures."""
    advice: tuple[str, ...]
    """What to try."""
    scaling: Scaling | None
    """The request, with Ray's defaults filled in."""
    workers_now: int
    """How many such workers fit now, up to the number asked for."""
    nodes: tuple[PlannedNode, ...]
    """Where they could go, if it fits: 100 nodes at most. Ray may choose other nodes."""
    holders: tuple[Holder, ...]
    """Who holds what it waits for, largest first: 20 at most."""
    warnings: tuple[str, ...]
    """What Ray does not know and would harm the workers, such as a faulty GPU that it hands
    out."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class PlannedNode(Model):
    """A Ray node that has room for workers."""

    ray_node_id: str
    """Ray's id for it."""
    name: str
    """Its name, as in Allocation."""
    workers: int
    """How many workers it would take."""


class RequestFit(OpenEnum):
    """How a request compares with what was used."""

    UNSPECIFIED = 0
    """Too little was seen to say."""
    GOOD = 1
    """Nothing that was seen calls for other amounts of CPU or memory."""
    POOR = 2
    """Other amounts would fit better."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Placement(Model):
    """One attempt's workers and nodes."""

    run_id: str
    """The run. Empty for a job that has made none."""
    attempt: int
    """The attempt's number; 0 before the first."""
    job_id: str
    """The job. Empty for a run that this server did not launch."""
    run_name: str
    """The name in the run's RunConfig."""
    run_state: RunState
    """Where the run stands."""
    job_state: JobState
    """Where the job stands."""
    state_details: str
    """One line on why the run stands there, such as what it waits for. For an earlier attempt,
    how that ended; with no run, the job's."""
    attempt_count: int
    """The number of the run's latest attempt."""
    attempt_state: AttemptState
    """Where this attempt stands."""
    requested: Scaling | None
    """What was asked for. Unset for a script that has not called `fit()`."""
    granted: Resources | None
    """What Ray reserved for all the workers. Unset until it has placed them."""
    now: ResourceUse | None
    """What all the workers use. Unset unless each that lives is seen."""
    peak: ResourceUse | None
    """The most that they used at one time."""
    workers: tuple[WorkerPlacement, ...]
    """The workers, by rank. An elastic run may have fewer than it asked for at most."""
    nodes: tuple[NodePlacement, ...]
    """The Ray nodes that hold them, by their lowest rank."""
    findings: tuple[Finding, ...]
    """The run's findings about placement, CPUs and GPUs. Empty for an earlier attempt."""
    suggestion: Suggestion | None
    """How well the request fitted. Unset until the attempt has ended."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ResourceUse(Model):
    """What one or more workers use, with their children. A figure that is not known is unset.
    In a peak, each figure has a moment of its own."""

    cpu_cores: float | None
    """CPU; 1.0 is one core."""
    memory_bytes: int | None
    """Resident memory, counting only each worker's largest process, since a forked child shares
    most of its pages with its parent, and never more than the machine has in use. The true
    figure lies between this and the next."""
    summed_memory_bytes: int | None
    """The resident memory of all the processes, added up. Shared pages count in each."""
    child_count: int | None
    """How many children there are, such as DataLoader workers."""
    busy_gpus: float | None
    """The utilisation of the granted GPUs, by any process; 1.0 is one GPU that is always
    busy."""
    gpu_memory_bytes: int | None
    """The GPU memory that they hold. Unset where NVML's pids can't be matched, as in a
    container."""
    device_memory_bytes: int | None
    """The memory in use on the granted GPUs, by any process."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class WorkerPlacement(Model):
    """One worker's place, reservation and use."""

    world_rank: int | None
    """Its rank among all workers."""
    state: WorkerState
    """Where it stands."""
    ray_node_id: str
    """Ray's id for its Ray node, as in `Placement.nodes`."""
    hostname: str
    """Its host name."""
    granted: Resources | None
    """What Ray reserved for it."""
    gpu_ids: tuple[str, ...]
    """The GPUs that Ray gave it, as in CUDA_VISIBLE_DEVICES."""
    gpu_uuids: tuple[str, ...]
    """The UUIDs of those GPUs. Empty if no agent could tell them."""
    now: ResourceUse | None
    """What it uses. Unset once it has ended, or while its node is not heard."""
    peak: ResourceUse | None
    """The most that it used, start-up included. Unset if it was never seen."""
    steady_cpu_cores: float | None
    """Its mean CPU use in training, once it had started up. Unset until then."""
    progress: Progress | None
    """As in `Worker.progress`. Set only on request."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class NodePlacement(Model):
    """One Ray node, and the attempt's workers on it."""

    ray_node_id: str
    """Ray's id for it."""
    node_id: str
    """The node that it runs on, as in NodeService. Empty if no agent has reported its
    workers."""
    hostname: str
    """Its host name."""
    ip: str
    """The address that Ray knows it by."""
    ranks: tuple[int, ...]
    """The ranks on it."""
    offered: Resources | None
    """The CPUs, GPUs and memory that it offered Ray. Unset if that is not known."""
    granted: Resources | None
    """What Ray reserved on it for those ranks."""
    now: ResourceUse | None
    """What they use. Unset once they have ended, or unless each that lives is seen."""
    peak: ResourceUse | None
    """The most that they used at one time, which can be less than the sum of their peaks."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Suggestion(Model):
    """What to ask for next time."""

    fit: RequestFit
    """How the request compares with what was used."""
    summary: str
    """That, in one line."""
    reasons: tuple[str, ...]
    """The figures behind it: a line for CPU and one for memory."""
    scaling: Scaling | None
    """The better request. Set only if the fit is poor, as are the next two."""
    flags: str
    """That request as flags of `rankwatch submit` and `rankwatch plan`."""
    scaling_config: str
    """That request as Python."""


class GpuFaultKind(OpenEnum):
    """What is wrong with a GPU. The list may grow."""

    UNSPECIFIED = 0
    """Not set."""
    XID = 1
    """The driver reported a numbered error."""
    UNCORRECTED_ECC = 2
    """Its memory had errors that ECC could not correct."""
    REMAP_PENDING = 3
    """A bad row of memory is replaced only at the next reset."""
    REMAP_FAILED = 4
    """A bad row of memory could not be replaced."""
    THROTTLED = 5
    """Heat or its power supply holds its clock down."""
    NVLINK_DOWN = 6
    """NVLinks that were up are down."""
    LOST = 7
    """It has fallen off the bus."""
    SILENT = 8
    """A call about it, or to the driver, does not return."""
    NO_ACCESS = 9
    """The agent is refused. The hardware may be healthy."""
    NEEDS_RESET = 10
    """NVML says that it needs a reset."""
    DRIVER_MISMATCH = 11
    """NVIDIA's library and the loaded driver are of different versions."""
    DRIVER_FAILING = 12
    """The driver is not loaded, or fails in another way."""
    UNREADABLE = 13
    """It gives no figure, for a reason that is none of these."""


class GpuBlame(OpenEnum):
    """What is usually behind a fault."""

    UNSPECIFIED = 0
    """The fault does not tell."""
    PROGRAM = 1
    """The program that ran on the GPU."""
    HARDWARE = 2
    """The GPU, or its links, cooling or power."""
    SETUP = 3
    """How the driver or the container is set up."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class GpuFault(Model):
    """One fault of one GPU. One that returns within an hour is the same fault, counted
    again."""

    id: str
    """Stays the same while the fault lasts."""
    node_id: str
    """The GPU's node."""
    uuid: str
    """The GPU. Empty for a fault of the node's driver, and for a GPU that never gave its
    UUID."""
    summary: str
    """The fault in one line."""
    start_time: datetime | None
    """When it began: for an Xid by the node's clock, else by the server's."""
    kind: GpuFaultKind
    """What is wrong."""
    blame: GpuBlame
    """What is usually behind it."""
    hostname: str
    """That node's host name."""
    index: int | None
    """NVML's index for the GPU at the time. Unset for a fault of the node's driver."""
    pci_bus_id: str
    """The GPU's PCI address at the time."""
    xid: int | None
    """The driver's number for the error, for an Xid."""
    nvlinks: tuple[int, ...]
    """The links that are down, for NVLINK_DOWN."""
    count: int
    """How often it came. An agent passes on a repeating Xid once in 10 seconds."""
    last_time: datetime | None
    """When it last came, by the same clock as `start_time`."""
    end_time: datetime | None
    """When it cleared. While this is unset the GPU is unhealthy. An Xid that leaves the GPU fit
    for use, such as a program's, ends as it comes."""
    end_reason: str
    """Why it counts as cleared."""
    advice: tuple[str, ...]
    """What to try."""
    affected: tuple[AffectedRanks, ...]
    """The ranks that were on the GPU: those of the latest 16 attempts, oldest first."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class AffectedRanks(Model):
    """The ranks of one attempt that were on a faulty GPU."""

    run_id: str
    """Their run."""
    run_name: str
    """That run's name."""
    attempt: int
    """The attempt's number."""
    ranks: tuple[int, ...]
    """The ranks."""


class CheckState(OpenEnum):
    """How a check came out. With several nodes, it is the gravest of their outcomes."""

    UNSPECIFIED = 0
    """Not set."""
    SKIPPED = 1
    """It does not apply, as shared storage does not to one machine."""
    PASSED = 2
    """It was made in full and found nothing."""
    UNKNOWN = 3
    """It found nothing, but could not be made in full."""
    WARNED = 4
    """It found a risk."""
    FAILED = 5
    """It found a problem that would fail a job."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Checkup(Model):
    """What `rankwatch doctor` found."""

    findings: tuple[Finding, ...]
    """What is wrong, the gravest first. A problem that several nodes have is listed once."""
    fails_job: bool
    """Whether any finding would fail a job."""
    checks: tuple[Check, ...]
    """Every check, with how it came out."""
    hostnames: tuple[str, ...]
    """The nodes that were checked."""
    ray_node_count: int
    """How many raylets on them were checked. With none, they were checked as their agents see
    them."""
    local: bool
    """Only the machine that the command ran on was checked, with no server."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LatestCheckup(Model):
    """The latest check of the cluster that was given no job's variables."""

    checkup: Checkup | None
    """What it found. Unset if the cluster has never been checked."""
    check_time: datetime | None
    """When it ended."""
    requested_by: str
    """The name of the token that asked for it."""
    storage_path: str
    """The storage path that it was given, without a URI's secrets."""
    backend: str
    """The backend that it was given."""
    quick: bool
    """Only the cheap checks were made."""
    checking: bool
    """A newer check is under way."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Check(Model):
    """One subject that was looked into."""

    name: str
    """Such as "shm" or "storage"."""
    state: CheckState
    """How it came out."""
    details: str
    """The figures seen, or why it does not apply."""
    blind_spots: tuple[str, ...]
    """What could not be seen, and why."""


class Activity(OpenEnum):
    """What a training thread is doing."""

    UNSPECIFIED = 0
    """Not known."""
    COMPUTING = 1
    """None of the below."""
    COLLECTIVE = 2
    """A collective of its own is open, or it is in a send or a receive."""
    LOADING = 3
    """Taking a batch from a DataLoader or from Ray Data."""
    REPORTING = 4
    """In ray.train.report or another call that Ray Train makes all ranks meet in, and not
    saving."""
    CHECKPOINTING = 5
    """Saving a checkpoint, or copying it to the run's storage."""
    COMPILING = 6
    """In torch.compile."""
    ENDED = 7
    """The training function has returned or raised."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Pulse(Model):
    """One worker, now. Part of its node's sample."""

    pid: int
    """Its pid, as in `Node.processes`."""
    beat: Beat | None
    """The latest word of its hook. Unset before its training function starts."""
    silent_seconds: float
    """How long `beat` has not changed. The hook writes one a second unless the process is
    stopped, or another thread keeps the GIL."""
    stopped: bool
    """A signal or a debugger has stopped it."""
    uninterruptible: bool
    """Its training thread sleeps in the kernel and can't be woken, as on a dead network
    disk."""
    cpu_seconds: float | None
    """CPU time so far, with its children's."""
    io_bytes: int | None
    """Bytes read and written so far, with its children's."""
    run_delay_seconds: float | None
    """How long its training thread has so far been ready to run, and waited for a core."""
    wake_count: int | None
    """How often that thread has so far been given a core."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Beat(Model):
    """What a worker's side thread knows. Times and counts run from the start of its training
    function."""

    sequence: int
    """Rises by one with each."""
    uptime_seconds: float
    """How long the training function has run."""
    groups: tuple[GroupProgress, ...]
    """Each process group that it is in."""
    groups_error: str
    """Why collectives can't be counted. Empty if they can, or if torch.distributed is not in
    use."""
    report_count: int
    """How often it has called ray.train.report."""
    still_seconds: float
    """How long since a collective or a report of its own began or ended."""
    rhythm_seconds: float | None
    """Its rhythm: the longest time that it is usually still. One-off pauses are left out. Unset
    until it has moved a few times."""
    spent: TimeSpent | None
    """Where its time has gone."""
    activity: Activity
    """What it is doing."""
    stack: tuple[Frame, ...]
    """Its training thread's stack, innermost first. Given only once it has been still for 2
    s."""
    stack_still_seconds: float
    """How long that thread's stack has not changed, to the line."""
    thread_id: int
    """The id of that thread, as the kernel and py-spy know it."""
    recent_rhythm_seconds: float | None
    """The same as `rhythm_seconds`, but only of the 10 s before its last move. A long pause
    that comes once an epoch is in the rhythm, and mostly not in this."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class GroupProgress(Model):
    """One rank's part in one process group."""

    name: str
    """The same on every member. The default group is "0"."""
    size: int
    """How many members it has."""
    backend: str
    """Such as "gloo" or "nccl"."""
    entered: int
    """How many collectives the rank has entered. Members that keep in step have the same
    count."""
    completed: int
    """How many of them have ended."""
    pending_operation: str
    """The oldest that has not, such as "all_reduce". Given only once it has been still for 2
    s."""
    pending_input: str
    """The shapes and types of that one's input, such as "Float[3]"."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class TimeSpent(Model):
    """Seconds in each Activity, estimated by looking about 20 times a second."""

    computing_seconds: float
    """Computing or compiling."""
    collective_seconds: float
    """In a collective, which is mostly waiting for the slowest rank."""
    loading_seconds: float
    """Loading data."""
    reporting_seconds: float
    """Reporting."""
    checkpointing_seconds: float
    """Checkpointing."""
    sample_count: int
    """How many looks these rest on."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Frame(Model):
    """One call in a Python stack."""

    function: str
    """The function."""
    file: str
    """Its file, as the process names it."""
    line: int
    """The line that it stands at."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Progress(Model):
    """How far and how fast one rank has gone. What is not known is unset."""

    collective_count: int | None
    """How many collectives it has entered, in all its groups."""
    report_count: int
    """How often it has called ray.train.report."""
    current: bool
    """Whether this is how it goes now, with rates and shares of the last 10 to 20 seconds or a
    few steps. If not, it is the last that was known, with rates and shares of the whole
    attempt."""
    collectives_per_second: float | None
    """How fast it enters collectives."""
    reports_per_second: float | None
    """How fast it reports."""
    collective_lag: int | None
    """How many collectives other members of its groups entered seconds ago, and it has not."""
    report_lag: int | None
    """The same for reports."""
    activity: Activity
    """What it is doing. Only while `current`."""
    shares: TimeShares | None
    """Where its time goes."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class TimeShares(Model):
    """Shares of a rank's time, from 0 to 1. In the rest it computes."""

    waiting: float | None
    """In a collective, which is mostly waiting for the slowest rank."""
    loading: float
    """Loading data."""
    reporting: float
    """In ray.train.report."""
    checkpointing: float
    """Saving checkpoints."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Goodput(Model):
    """Where a run's time went. The parts add up to `total_seconds`."""

    share: float | None
    """The share that was spent training, from 0 to 1. Unset if over a twentieth is unknown."""
    total_seconds: float
    """From the start of its controller to its end, or to now."""
    training_seconds: float
    """Training that no failure has undone."""
    pending_seconds: float
    """Waiting for Ray to place workers and start their processes."""
    starting_seconds: float
    """From then to the first collective, and the clean-up at the run's end."""
    stalled_seconds: float
    """In stalls, except those that a checkpoint or the start explains."""
    checkpointing_seconds: float
    """Saving checkpoints, on the rank that took longest."""
    redone_seconds: float
    """What failed or resized attempts trained after their last checkpoint."""
    unknown_seconds: float
    """The workers ran, and no word of their progress came, or they have no collectives or
    reports."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class CheckpointMark(Model):
    """How an attempt stood when it reported a checkpoint."""

    report_time: datetime | None
    """When, by the controller's clock."""
    paused_seconds: float
    """How long it had been stalled, checkpointing or unheard until then."""


class ProfileFormat(OpenEnum):
    """What a profile's bytes are."""

    UNSPECIFIED = 0
    """Not known."""
    FLAME_GRAPH = 1
    """A flame graph in SVG."""
    TORCH_TRACE = 2
    """torch.profiler's trace in Chrome's JSON format, compressed with gzip."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Stacks(Model):
    """Every rank's stack at one moment. Each rank is in one of `groups`, `unread` and
    `other_ranks`."""

    groups: tuple[StackGroup, ...]
    """The ranks that stand alike. Stopped ranks and those that a stall waits for come first,
    and then the smallest group."""
    stall_number: int
    """The stall at whose beginning they were taken. 0 if they were taken on request."""
    run_id: str
    """The run."""
    run_name: str
    """Its name."""
    attempt: int
    """The attempt's number."""
    take_time: datetime | None
    """When they were taken, by the server's clock."""
    unread: tuple[StackNote, ...]
    """The ranks that could not be read, by reason."""
    notes: tuple[StackNote, ...]
    """Which stacks did not come from py-spy, why, and how to change that."""
    other_ranks: tuple[int, ...]
    """The ranks of the middle-sized groups, which are left out when there are very many."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class StackGroup(Model):
    """Ranks whose training threads stand at the same lines, apart from those inside a wait."""

    ranks: tuple[int, ...]
    """The ranks."""
    frames: tuple[Frame, ...]
    """The first one's stack, innermost first. A very deep one is thinned."""
    summary: str
    """Such as "load_batch, data.py:88" or "waiting in backward"."""
    user_frame_indexes: tuple[int, ...]
    """Which of `frames` are in the user's own code, from 0."""
    stopped: bool
    """A signal or a debugger has stopped these ranks."""
    loaders: tuple[LoaderGroup, ...]
    """If they wait for a DataLoader: where its worker processes stand, the smallest group
    first."""
    hostnames: tuple[str, ...]
    """The first few of their nodes."""
    node_count: int
    """How many nodes they are on."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LoaderGroup(Model):
    """A DataLoader's worker processes that stand alike."""

    process_count: int
    """How many they are."""
    pids: tuple[int, ...]
    """The first few."""
    summary: str
    """Such as "__getitem__, data.py:12" or "idle"."""
    frames: tuple[Frame, ...]
    """The first one's stack, innermost first."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class StackNote(Model):
    """Something that holds for some ranks."""

    ranks: tuple[int, ...]
    """The ranks."""
    text: str
    """What holds."""
    hostnames: tuple[str, ...]
    """The first few of their nodes."""
    node_count: int
    """How many nodes they are on."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Profile(Model):
    """A profile of one worker."""

    data: bytes
    """The file's content: 60 MiB at most."""
    format: ProfileFormat
    """What kind of file it is."""
    run_id: str
    """The run."""
    rank: int | None
    """The rank."""
    seconds: float
    """How long it covers."""
    step_count: int
    """For a trace, how many optimizer steps ended in it."""
    cuda: bool
    """For a trace, whether CUDA activity was recorded."""
    notes: tuple[str, ...]
    """What a reader should know, such as why it is shorter than was asked."""
    run_name: str
    """The run's name."""


class OnHang(OpenEnum):
    """What to do about a hang."""

    UNSPECIFIED = 0
    """As REPORT."""
    REPORT = 1
    """Say so, and leave the job as it is."""
    RESTART = 2
    """End the attempt, and train on from the last checkpoint."""
    FAIL = 3
    """End the run."""


class ActionKind(OpenEnum):
    """What the server can do. The list may grow."""

    UNSPECIFIED = 0
    """Not set."""
    RESTART = 1
    """End a hung attempt, so that the run goes on with a new one."""
    FAIL = 2
    """End a hung attempt and its run."""
    STOP = 3
    """Stop a job whose controller did not end a hung attempt."""
    RELAUNCH = 4
    """Launch a job again."""
    QUARANTINE = 5
    """Keep new attempts off a node."""
    RELEASE = 6
    """Lift a quarantine."""


class ActionState(OpenEnum):
    """How far an action has come."""

    UNSPECIFIED = 0
    """Not known."""
    PENDING = 1
    """Decided and stored, and being carried out."""
    DONE = 2
    """Carried out."""
    FAILED = 3
    """It could not be carried out."""
    SKIPPED = 4
    """It was not allowed, or no longer needed."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Recovery(Model):
    """A job's wishes."""

    on_hang: OnHang
    """What to do about a hang, or about ranks whose collectives do not match."""
    hang_timeout_seconds: float
    """How long a rank may be stuck before that is a hang. 0 is the default."""
    max_restarts: int | None
    """How often RESTART may restart a job and its relaunches, after which it acts as FAIL. 3 if
    unset."""
    retries: int
    """How often the job is launched again after a fault that is not the program's own."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Quarantine(Model):
    """A node that new attempts keep off."""

    node_id: str
    """The node. Empty for a Ray node that no agent watches."""
    reason: str
    """Why."""
    create_time: datetime | None
    """Since when."""
    hostname: str
    """The node's host name."""
    ray_node_id: str
    """The one Ray node that is meant. Empty for all that the node has, now or later."""
    automatic: bool
    """The server did it, after a hardware fault."""
    covered_ray_node_ids: tuple[str, ...]
    """The Ray nodes that it keeps attempts off now, or did when the node was last heard."""
    created_by: str
    """The name of the token that asked for it, or "server" if it is automatic."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class LiftedQuarantines(Model):
    """The quarantines that one request lifted."""

    quarantines: tuple[Quarantine, ...]
    """The quarantines."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class CulpritCount(Model):
    """The recent failures whose culprit was on one node, and that may be the node's doing."""

    failure_count: int
    """How many."""
    job_count: int
    """In how many jobs, or runs that have no job."""
    period_seconds: float
    """How far back they were counted."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Action(Model):
    """Something that the server did, or was asked to do and did not."""

    id: str
    """Stays the same as its state changes."""
    kind: ActionKind
    """What."""
    state: ActionState
    """How far it has come."""
    reason: str
    """Why: a verdict, a fault, or a user's words."""
    details: str
    """The budget that it used, or why it failed or was skipped."""
    job_id: str
    """The job that it is about."""
    run_id: str
    """The run that it is about."""
    attempt: int | None
    """The attempt that it is about."""
    node_id: str
    """The culprit's node, or the one that is quarantined or released."""
    hostname: str
    """That node's host name."""
    relaunched_as: str
    """The job that a relaunch made."""
    create_time: datetime | None
    """When it was decided."""
    end_time: datetime | None
    """When it stopped being PENDING."""
    requested_by: str
    """The name of the token that asked for it, or "server" if it is automatic."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class EarlierRun(Model):
    """Where a relaunch finds a run's checkpoints."""

    name: str
    """The name in its RunConfig."""
    storage_path: str
    """The storage path in its RunConfig, without credentials."""


class ConcernKind(OpenEnum):
    """Why a node needs attention, the gravest first. The list may grow."""

    UNSPECIFIED = 0
    """Not set."""
    SILENT = 1
    """Its agent is not heard."""
    GPU_UNHEALTHY = 2
    """A GPU or the driver has an open fault."""
    MEMORY_LOW = 3
    """Memory is running out."""
    SHM_FULL = 4
    """/dev/shm is nearly full."""
    DISK_LOW = 5
    """A disk of Ray's is nearly full."""
    REPEAT_CULPRIT = 6
    """It has hosted the culprit of several failures."""
    QUARANTINED = 7
    """New attempts keep off it, or off one of its Ray nodes."""
    DRAINING = 8
    """Ray is emptying it."""
    NO_AGENT = 9
    """It is a live Ray node that no agent reports."""
    AGENT_BLIND = 10
    """Its agent can't see Ray's processes or files."""


class GpuHealth(OpenEnum):
    """Whether a GPU is fit for use."""

    UNSPECIFIED = 0
    """It has no open fault, but can't be read now."""
    HEALTHY = 1
    """It answers and has no open fault."""
    UNHEALTHY = 2
    """It or the driver has an open fault."""


class GpuUserKind(OpenEnum):
    """Whose a process on a GPU is."""

    UNSPECIFIED = 0
    """The agent can't tell, so it may be anyone's."""
    RUN = 1
    """A process of a run, or a child of one."""
    RAY = 2
    """Any other process of Ray's."""
    SYSTEM = 3
    """MPS, one of NVIDIA's daemons or a display server."""
    FOREIGN = 4
    """A process that Ray knows nothing of."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ClusterOverview(Model):
    """The whole cluster, with some of its nodes."""

    totals: ClusterTotals | None
    """Sums over all nodes, whatever the filters."""
    concerns: tuple[ConcernGroup, ...]
    """What needs attention on any node, the gravest first."""
    nodes: tuple[NodeBrief, ...]
    """The nodes asked for: those with the gravest concerns first, then by host name."""
    match_count: int
    """How many nodes pass the filters."""
    reservations: Reservations | None
    """What Ray has handed out, as last read. Unset while the server can't ask Ray's GCS."""
    reservations_error: str
    """Why `reservations` is unset."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ClusterTotals(Model):
    """Sums over a cluster's nodes."""

    online_count: int
    """Nodes whose agents are heard."""
    silent_count: int
    """Nodes that are stale or lost."""
    unwatched_count: int
    """Live Ray nodes that no agent reports."""
    gpus: GpuCounts | None
    """The GPUs of the online and the silent nodes."""
    memory: Memory | None
    """The memory limits of the online nodes, and their use. Unset if none gives one."""
    departed_count: int
    """Nodes that have been lost for over a day and that Ray does not list. No other sum has
    them."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class GpuCounts(Model):
    """Some GPUs, by health."""

    healthy_count: int
    """Those that answer and have no open fault."""
    unhealthy_count: int
    """Those with an open fault."""
    unknown_count: int
    """Those with none that can't be read, as on a silent node."""
    utilization_percent: float | None
    """The mean of those that give it now."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Concern(Model):
    """One reason why one node needs attention."""

    kind: ConcernKind
    """What it is about."""
    summary: str
    """It in one line."""
    node_id: str
    """The node. Empty for a Ray node that no agent reports."""
    hostname: str
    """That node's host name."""
    grave: bool
    """A job there has failed for it or is likely to."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ConcernGroup(Model):
    """The concerns of one kind."""

    kind: ConcernKind
    """What they are about."""
    node_count: int
    """How many nodes have one."""
    first: tuple[Concern, ...]
    """Those of the first three nodes."""
    advice: str
    """What to try."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class NodeBrief(Model):
    """A node, or a Ray node that no agent reports, in a few figures. A silent node gives
    none."""

    node_id: str
    """As in `Node.id`. Empty for a Ray node that no agent reports."""
    hostname: str
    """Its host name."""
    state: NodeState
    """Whether its agent is being heard. Unset if it has none."""
    last_seen_time: datetime | None
    """When the server last heard from it."""
    concerns: tuple[Concern, ...]
    """Why it needs attention, the gravest first."""
    head: bool
    """Whether it has a cluster's head."""
    cpu: Cpu | None
    """The whole machine's processors."""
    memory: Memory | None
    """The memory that really applies."""
    shm: Filesystem | None
    """Its /dev/shm."""
    gpus: GpuCounts | None
    """Its GPUs. Unset if they can't be listed."""
    gpu_error: str
    """Why they can't be."""
    rank_count: int | None
    """How many ranks run on it. Unset if that is not known."""
    holders: tuple[Holder, ...]
    """Who has reserved its resources, largest first."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Reservations(Model):
    """What Ray has handed out of a whole cluster."""

    resources: tuple[ResourceTotal, ...]
    """CPU, GPU and memory, then the first 13 others by name."""
    holders: tuple[Holder, ...]
    """The 50 largest holders."""
    holder_count: int
    """How many holders there are."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class ResourceTotal(Model):
    """One resource of a whole cluster. Memory is in bytes."""

    name: str
    """Ray's name for it."""
    total: float
    """What the live Ray nodes offer."""
    reserved: float
    """What Ray has handed out."""
    free: float
    """What is left on the nodes that are neither quarantined nor draining."""
    largest_free: float
    """The most that is left on any one of those."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class NodeOverview(Model):
    """One node, with what the server makes of it."""

    node: Node | None
    """The node, as from GetNode."""
    concerns: tuple[Concern, ...]
    """Why it needs attention, the gravest first."""
    gpus: tuple[GpuStatus, ...]
    """One for each of `node.gpus`, in that order."""
    faults: tuple[GpuFault, ...]
    """The open faults of its GPUs and its driver."""
    run_processes: tuple[RunProcess, ...]
    """Its live processes that belong to a run that has not settled."""
    reservations_error: str
    """Why its Ray nodes have no `allocation`, if the server can't ask Ray's GCS."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class GpuStatus(Model):
    """What the server makes of one GPU."""

    health: GpuHealth
    """Whether it is fit for use."""
    notes: tuple[str, ...]
    """Its open faults and what else is of note, in a few words each."""
    users: tuple[GpuUser, ...]
    """The processes on it and on its MIG devices."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class GpuUser(Model):
    """A process on a GPU."""

    kind: GpuUserKind
    """Whose it is."""
    pid: int
    """Its pid as the agent sees it, or else as NVML gives it."""
    name: str
    """Its name, if that is known."""
    memory_bytes: int | None
    """The GPU memory that it holds."""
    run_process: RunProcess | None
    """The run's process that it is, or descends from."""
    mig_uuid: str
    """The UUID of its MIG device, if it is on one."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class RunProcess(Model):
    """A rank, a controller or a driver."""

    pid: int
    """Its pid, as its node's agent sees it."""
    run_id: str
    """Its run."""
    run_name: str
    """That run's name."""
    attempt: int
    """For a rank, its attempt's number."""
    world_rank: int | None
    """Its rank, if it is one."""


class Measure(OpenEnum):
    """What a timeline measures. The list may grow."""

    UNSPECIFIED = 0
    """Not set."""
    REPORTED = 1
    """A metric that rank 0 gave to `ray.train.report`."""
    CPU_CORES = 2
    """Busy cores. A worker's children count too."""
    MEMORY_BYTES = 3
    """A node's use of its memory limit, or the resident memory of a worker's largest
    process."""
    SUMMED_MEMORY_BYTES = 4
    """The resident memory of a worker and its children, added up. Shared pages count in
    each."""
    SHM_BYTES = 5
    """Space taken in /dev/shm."""
    GPU_UTILIZATION_PERCENT = 6
    """The share of the time in which a GPU ran a kernel; for a worker, the mean over its
    GPUs."""
    GPU_MEMORY_BYTES = 7
    """Memory allocated on a GPU by anyone; for a worker, on all its GPUs."""
    HELD_GPU_MEMORY_BYTES = 8
    """The GPU memory that a worker and its children hold."""
    GPU_TEMPERATURE_CELSIUS = 9
    """A GPU's core temperature."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Timelines(Model):
    """The timelines of a run, a worker or a node. A figure that was never known has none."""

    timelines: tuple[Timeline, ...]
    """The timelines."""
    start_time: datetime | None
    """Where the period that was looked at begins. Unset if there is no timeline."""
    end_time: datetime | None
    """Where it ends: now, unless the node is lost or the worker has ended."""
    metric_names: tuple[str, ...]
    """For a run, the first 500 metrics that it has reported, losses first."""
    unread_report_count: int
    """For a run, how many reports are only sampled so far. Each call reads more of them."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Timeline(Model):
    """One figure over time. Where points are left out, the lowest and highest of each step
    stay."""

    measure: Measure
    """What it measures."""
    name: str
    """The metric's name, or for a node the GPU's, such as "GPU 0". Otherwise empty."""
    gpu_uuid: str
    """For a node, the GPU's UUID."""
    limit: float | None
    """The most that there is to use. For a worker's memory, its node's limit."""
    stretches: tuple[Stretch, ...]
    """Its points, oldest first. Nothing is known of the time between two stretches."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Stretch(Model):
    """Points that follow each other with no gap."""

    unix_seconds: tuple[float, ...]
    """The time of each, in seconds since 1970: for a report by its controller's clock, else by
    the server's."""
    values: tuple[float, ...]
    """The value of each. A reported one may be NaN or infinite."""


class Role(OpenEnum):
    """What a token may do."""

    UNSPECIFIED = 0
    """Nothing."""
    VIEWER = 1
    """Read nodes, jobs, runs, logs, stacks and exports."""
    SUBMITTER = 2
    """Also launch jobs, check the cluster, and stop and profile its own jobs."""
    ADMIN = 3
    """Everything."""
    AGENT = 4
    """Report on a node, and nothing else."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Token(Model):
    """A token, without its secret."""

    name: str
    """Whose it is. Jobs and quarantines record this name."""
    role: Role
    """What it may do."""
    node: str
    """The one node that an agent's token may report on, by its name. Empty for any."""
    create_time: datetime | None
    """When it was made. Unset for "local", the token in the server's home."""
    created_by: str
    """The name of the token that made it."""
    revoke_time: datetime | None
    """When it was revoked. Unset while it is valid."""
    revoked_by: str
    """The name of the token that revoked it."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class NewToken(Model):
    """A token that has just been made."""

    token: Token | None
    """The token."""
    secret: str
    """What to send as `authorization: Bearer SECRET`."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class Top(Model):
    """What `rankwatch top` shows. Each list is cut at the request's limit, and its count is of
    all."""

    create_time: datetime | None
    """When it was put together. On a large cluster, callers share one for a few seconds."""
    cluster: ClusterOverview | None
    """The totals and the nodes."""
    gpus: tuple[TopGpu, ...]
    """The GPUs: the unhealthy, then those that can't be read, then by host name."""
    gpu_count: int
    """How many there are."""
    runs: tuple[TopRun, ...]
    """The runs under way, and the jobs under way that have no such run. Worst first, then
    newest."""
    run_count: int
    """How many there are."""
    ranks: tuple[TopRank, ...]
    """The ranks of those runs' latest attempts, worst first."""
    rank_count: int
    """How many there are."""
    findings: tuple[TopFinding, ...]
    """The open findings of those runs and jobs, and of GPUs. The most urgent kinds come
    first."""
    finding_count: int
    """How many there are."""
    failures: tuple[TopFailure, ...]
    """The failures of the last 24 hours, newest first."""
    failure_count: int
    """How many there are."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class TopGpu(Model):
    """One GPU. Its figures are unset unless it can be read now."""

    hostname: str
    """Its node's host name."""
    index: int | None
    """NVML's index for it."""
    model: str
    """Its product name."""
    health: GpuHealth
    """Whether it is fit for use."""
    notes: tuple[str, ...]
    """Its open faults and what else is of note, in a few words each."""
    utilization_percent: int | None
    """Share of the time in which a kernel ran."""
    memory_total_bytes: int | None
    """Its memory."""
    memory_used_bytes: int | None
    """Memory allocated."""
    temperature_celsius: int | None
    """Core temperature."""
    power_watts: float | None
    """Power drawn."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class TopRun(Model):
    """One run, or a job that has none under way."""

    run_id: str
    """The run's id. Empty for such a job."""
    job_id: str
    """The job's id. Empty for a run that this server did not launch."""
    name: str
    """The run's name, or else the job's."""
    state: RunState
    """Where the run stands."""
    job_state: JobState
    """Where the job stands."""
    create_time: datetime | None
    """When the run began, or else the job."""
    attempt: int
    """The number of its latest attempt; 0 before the first."""
    world_size: int | None
    """How many ranks that attempt has or waits for. Unset before the first."""
    running_rank_count: int
    """How many of them are known to be running: not those on a node that is not heard."""
    goodput_share: float | None
    """The share of its time that was spent training, from 0 to 1."""
    trouble: str
    """Its present failure, or else its ranks that are not heard, in one line. Empty with
    neither."""
    details: str
    """Why it stands where it does, or else its latest metrics."""
    finding_count: int
    """How many open findings it has."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class TopRank(Model):
    """One rank."""

    run_id: str
    """Its run."""
    run_name: str
    """That run's name."""
    world_rank: int
    """Its rank among all workers."""
    state: WorkerState
    """Where it stands, as last known."""
    hostname: str
    """Its node's host name, or else its address."""
    usage: WorkerUsage | None
    """What it uses now. Unset once it has ended, or while its node is not heard."""
    progress: Progress | None
    """How far and how fast it has gone. Unset if that is not known."""
    troubles: tuple[str, ...]
    """What is wrong with it, in a few words each."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class TopFinding(Model):
    """One open finding. GetDiagnosis has its evidence."""

    kind: FindingKind
    """What it is about."""
    name: str
    """The name of the run, job or node that has it."""
    summary: str
    """The finding in one line."""
    advice: tuple[str, ...]
    """What to try."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class TopFailure(Model):
    """One failure. GetDiagnosis has its evidence."""

    run_id: str
    """Its run. Empty for a failure of the job outside any run."""
    job_id: str
    """Its job, if it has one."""
    name: str
    """The run's name, or else the job's id."""
    cause: Cause
    """Why it failed."""
    summary: str
    """The verdict in one line."""
    detect_time: datetime | None
    """When the server first named the present cause."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False, eq=False)
class DashboardLink(Model):
    """A link to a page of the dashboard."""

    url: str
    """What to open in a browser."""
    expire_time: datetime | None
    """When it stops signing in. Unset for a stable link."""
