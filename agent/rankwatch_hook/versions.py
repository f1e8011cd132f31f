"""Which Rays the callback fits."""

import re

# Before it, Ray Train V2 calls its callbacks with other arguments, and ours would fail the job.
OLDEST_RAY = (2, 51)


def ray_version() -> str:
    import ray

    return str(ray.__version__)


def ray_is_supported() -> bool:
    return tuple(map(int, re.findall(r"\d+", ray_version())[:2])) >= OLDEST_RAY
