"""What a stack says about where a process stands. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankwatch_protos.v1.pulse_pb2 import Frame
from rankwatch_server.diagnosis.frames import AUTOGRAD_FUNCTION, C10D_FILE, is_users, name_frame

IN_BACKWARD = "waiting in backward"
IN_REPORT = "waiting in ray.train.report"
FOR_A_LOADER = "waiting for its DataLoader"
# By function: the end of its file's path, and what a thread does while it is in there.
WAITS = {
    AUTOGRAD_FUNCTION: ("torch/autograd/graph.py", IN_BACKWARD),
    "backward": ("torch/autograd/__init__.py", IN_BACKWARD),
    "_sync_buffers": ("torch/nn/parallel/distributed.py", "waiting in DDP's forward"),
    "_sync_module_states": ("torch/distributed/utils.py", "waiting in DDP's setup"),
    "_verify_param_shape_across_processes": (
        "torch/distributed/utils.py",
        "waiting in DDP's setup",
    ),
    "_sync_checkpoint_dir_name_across_ranks": ("_internal/execution/context.py", IN_REPORT),
    "_wait_then_report": ("_internal/execution/context.py", IN_REPORT),
    "barrier": ("execution/collective_impl.py", "waiting in Ray Train's barrier"),
    "broadcast_from_rank_zero": (
        "ray/train/collective/collectives.py",
        "waiting in Ray Train's broadcast",
    ),
    "_get_data": ("torch/utils/data/dataloader.py", FOR_A_LOADER),
    "synchronize": ("torch/cuda/__init__.py", "waiting for its GPU"),
}
# The other functions in C10D_FILE are helpers, or only look something up.
COLLECTIVE_NAMES = (
    *("all_", "barrier", "batch_isend", "broadcast", "gather", "monitored_barrier", "recv"),
    *("reduce", "scatter", "send", "init_process_group", "new_group", "destroy_process_group"),
)


@dataclass(frozen=True)
class Place:
    """Equal for stacks that stand alike."""

    summary: str
    waits_for_ranks: bool
    lines: tuple[tuple[str, str, int], ...]


def trainer_place_of(frames: Sequence[Frame]) -> Place:
    """What lies inside a wait is left out, since it keeps changing."""
    for index, frame in enumerate(frames):
        if is_users(frame):
            return Place(name_frame(frame), False, _lines(frames))
        if wait := _wait_in(frame):
            return Place(wait, wait.startswith("waiting in"), _lines(frames[index + 1 :]))
    return Place(name_frame(frames[0]), False, _lines(frames))


def loader_place_of(frames: Sequence[Frame]) -> Place:
    """For a DataLoader's worker, whose outermost frame is torch's loop."""
    called = frames[-2] if len(frames) > 1 else Frame()
    if called.function == "get" and called.file.endswith("multiprocessing/queues.py"):
        return Place("idle", True, ())
    return trainer_place_of(frames)


def _wait_in(frame: Frame) -> str:
    if frame.file.endswith(C10D_FILE) and frame.function.startswith(COLLECTIVE_NAMES):
        return f"waiting in {frame.function}"
    file, wait = WAITS.get(frame.function, ("", ""))
    return wait if frame.file.endswith(file) else ""


def _lines(frames: Sequence[Frame]) -> tuple[tuple[str, str, int], ...]:
    """Without folders, which may differ between nodes."""
    return tuple((frame.function, frame.file.rpartition("/")[2], frame.line) for frame in frames)
