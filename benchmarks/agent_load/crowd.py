"""Idle processes that have nothing to do with Ray."""

import contextlib
import os
import subprocess
from collections.abc import Iterator


@contextlib.contextmanager
def crowd(count: int) -> Iterator[None]:
    """All read one pipe, so they end with this process however it ends."""
    reading, writing = os.pipe()
    members = []
    try:
        for _ in range(count):
            members.append(subprocess.Popen(["cat"], stdin=reading))
        yield
    finally:
        os.close(reading)
        os.close(writing)
        for member in members:
            member.wait()
