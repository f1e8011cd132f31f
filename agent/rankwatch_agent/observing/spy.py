"""Runs py-spy.

It is always told not to pause its target. It then only reads memory and never attaches, so no
process changes between running and stopped, however py-spy ends.
"""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankwatch_agent.inspection.errands import in_thread
from rankwatch_agent.observing.deadline import within
from rankwatch_agent.observing.frames import short_text, to_frame
from rankwatch_protos.v1.pulse_pb2 import Frame

DUMPS_AT_ONCE = 4
# With those that record, and those that were killed but hang in the kernel.
MOST_ALIVE = 16
DUMP_SECONDS = 4.0
RECORD_SLACK_SECONDS = 15.0
MISSING = "py-spy is not installed beside the agent: pip install py-spy"
DENIED = (
    "py-spy may not read the process: run the agent as root, or give it CAP_SYS_PTRACE "
    "(Docker: --cap-add SYS_PTRACE; Kubernetes: securityContext.capabilities.add)"
)


class SpyError(Exception):
    """It is no use to try again."""


class Misread(SpyError):
    """As when the stack changed while it was read."""


@dataclass(frozen=True)
class Thread:
    name: str
    frames: list[Frame]


def find_program() -> str | None:
    beside = os.path.dirname(sys.executable)
    return shutil.which("py-spy", path=beside) or shutil.which("py-spy")


class Spy:
    def __init__(self) -> None:
        self._dumps = asyncio.Semaphore(DUMPS_AT_ONCE)
        self._alive: set[_Run] = set()

    async def dump(self, pid: int) -> list[Thread]:
        async with self._dumps:
            output = await self._run(["dump", "--json"], pid, DUMP_SECONDS)
        try:
            return [
                Thread(str(thread.get("thread_name") or ""), list(map(_frame, thread["frames"])))
                for thread in json.loads(output)
            ]
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Misread("py-spy's output made no sense") from None

    async def record(self, pid: int, seconds: int) -> bytes:
        """A flame graph. Empty if no thread was ever on a CPU."""
        with tempfile.TemporaryDirectory(prefix="rankwatch-") as folder:
            path = Path(folder, "profile.svg")
            arguments = ["record", "--duration", str(seconds), "--output", str(path)]
            try:
                await self._run(arguments, pid, seconds + RECORD_SLACK_SECONDS)
            except Misread as error:
                if "No stack counts" in str(error):
                    return b""
                raise
            return await asyncio.wrap_future(in_thread(path.read_bytes))

    def close(self) -> None:
        for run in list(self._alive):
            run.kill()

    async def _run(self, arguments: Sequence[str], pid: int, seconds: float) -> bytes:
        if len(self._alive) >= MOST_ALIVE:
            raise SpyError("too many earlier runs of py-spy have not ended")
        run = _Run([*arguments, "--nonblocking", "--pid", str(pid)])
        self._alive.add(run)
        ending = in_thread(run.finish)
        ending.add_done_callback(lambda _: self._alive.discard(run))
        try:
            return await within(seconds, asyncio.wrap_future(ending))
        except asyncio.TimeoutError:
            raise SpyError(f"py-spy did not finish in {seconds:g} s") from None
        finally:
            run.kill()


def _frame(said: dict[str, Any]) -> Frame:
    """Newer versions put the class before a method's name. A hook's frames never have it."""
    return to_frame(said["name"].rpartition(".")[2], said["filename"], said["line"])


class _Run:
    """On a thread: the event loop's own way to start a program forks, which gRPC does not bear."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = None
        self._killed = threading.Event()

    def finish(self) -> bytes:
        if (program := find_program()) is None:
            raise SpyError(MISSING)
        try:
            self._process = subprocess.Popen(
                [program, *self._arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            raise SpyError(f"py-spy could not be started: {error.strerror}") from None
        if self._killed.is_set():
            self._process.kill()
        output, errors = self._process.communicate()
        status, said = self._process.returncode, errors.decode(errors="replace").strip()
        if status == 0:
            return output
        if "permission denied" in said.lower() or "not permitted" in said.lower():
            raise SpyError(DENIED)
        if status < 0:
            raise SpyError(f"py-spy was ended by signal {-status}")
        lines = said.splitlines() or [f"exit code {status}"]
        reason = next((line for line in lines if line.startswith("Error: ")), lines[0])
        raise Misread(f"py-spy failed: {short_text(reason.removeprefix('Error: '))}")

    def kill(self) -> None:
        self._killed.set()
        if self._process is not None:
            with contextlib.suppress(OSError):
                self._process.kill()
