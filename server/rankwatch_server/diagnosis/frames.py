"""Which frames of a stack are the user's, and which are torch's waits."""

from collections.abc import Sequence

from rankwatch_protos.v1.pulse_pb2 import Frame

LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/", "/lib/python3", "/rankwatch_hook/")
# Ray unpacks a job's own files here, which may be under any of those.
OWN_FOLDERS = ("/working_dir_files/",)
C10D_FILE = "torch/distributed/distributed_c10d.py"
# DDP waits for its gradients in here, where no frame names the collective.
AUTOGRAD_FUNCTION = "_engine_run_backward"


def is_users(frame: Frame) -> bool:
    if any(folder in frame.file for folder in OWN_FOLDERS):
        return True
    return not frame.file.startswith("<") and not any(f in frame.file for f in LIBRARY_FOLDERS)


def users_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost."""
    return next(filter(is_users, frames), None)


def name_frame(frame: Frame) -> str:
    """Such as "load_batch, data.py:88"."""
    return f"{frame.function}, {frame.file.rpartition('/')[2]}:{frame.line}"
