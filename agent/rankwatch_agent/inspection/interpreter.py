"""The Python that a raylet's workers run: its own answer, or what its packages' files say."""

import contextlib
import os
import re
import signal
import sys
import sysconfig
import time
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankwatch_agent import host
from rankwatch_agent.cgroups import Cgroups
from rankwatch_agent.inspection.errands import Ended, Errands, Tasks, result_by
from rankwatch_agent.inspection.target import Target, Unseen, printable, same_file
from rankwatch_protos.v1.inspection_pb2 import Interpreter
from rankwatch_protos.wording.units import format_bytes

PROGRAM = Path(__file__).with_name("ask_python.py")
# A first import from a network disk can take this long. Its answer then serves the next check.
LONGEST_SECONDS = 120.0
KEPT_SECONDS = 3600.0
MOST_KEPT = 32
IMPORT_BYTES = 768 << 20
CRASHES = (signal.SIGILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)


@dataclass(frozen=True)
class _Answer:
    interpreter: Interpreter
    files: dict[str, Any]
    """What the packages' files said then. If that has changed, the answer is out of date."""
    moment: float


def command_of(target: Target) -> list[str]:
    if target.raylet is None:
        return [sys.executable]
    command = target.raylet.worker_command
    if not command or not command[0].startswith("/"):
        raise Unseen("the raylet's arguments do not name its Python")
    return [command[0], *(word for word in command[1:] if word in ("-s", "-S"))]


def package_folders(target: Target) -> list[str]:
    """Where its Python looks first, as far as that can be told without starting it."""
    folders = target.job_env.get("PYTHONPATH", "").split(":")
    if target.raylet is None:
        folders.append(sysconfig.get_path("purelib"))
    else:
        scripts = (word.rpartition("/ray/_private/") for word in target.raylet.worker_command)
        folders += [site for site, found, _ in scripts if found][:1]
    return [folder for folder in folders if folder.startswith("/")]


class Interpreters:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._answers: dict[Hashable, _Answer] = {}
        self._running: set[Errands] = set()

    def known(self, target: Target, files: dict[str, Any]) -> Interpreter:
        """Its last answer while that holds, or else what the files say."""
        answer = self._answers.get(_key(target))
        if answer and answer.files == files and time.monotonic() - answer.moment < KEPT_SECONDS:
            return answer.interpreter
        version = re.search(r"/python(\d+\.\d+)/", "".join(package_folders(target)[-1:]))
        return Interpreter(
            path=printable(command_of(target)[0]),
            python_version=version[1] if version else "",
            **{name: value for name, value in files.items() if name != "stamps"},
        )

    def ask(self, target: Target, files: dict[str, Any]) -> Future[None]:
        """Once the future is done, `known` has the answer."""
        return self._tasks.start(_key(target), lambda: self._ask(target, files))

    def close(self) -> None:
        for errands in list(self._running):
            errands.kill()

    def _ask(self, target: Target, files: dict[str, Any]) -> None:
        python, *flags = command_of(target)
        # Run outside its container, a container's program would be free of it.
        is_ours = same_file(target.root, "/") and same_file(target.root + python, python)
        if not (is_ours or target.shares("mnt")):
            raise Unseen(
                f"{python} is in another container, so it was not started; "
                "run `rankwatch doctor --local` in there"
            )
        # The kernel may kill a whole container, and the workers in it, for one process too many.
        if (free := _free_memory()) < IMPORT_BYTES:
            raise Unseen(f"{python} was not started, with only {format_bytes(free)} of memory free")
        env = {**target.job_env, "CUDA_VISIBLE_DEVICES": ""}
        order = ("become_python", [python, *flags, "-c", PROGRAM.read_text()], env)
        errands = Errands(target, {"python": order}, confine=False)
        self._running.add(errands)
        deadline = time.monotonic() + LONGEST_SECONDS
        try:
            interpreter = Interpreter(**errands.answer("python", deadline, python))
        except Ended:
            status = result_by(errands.release(), deadline, python)
            if -status not in CRASHES:
                raise Unseen(f"{python} ended with status {status} and no answer") from None
            interpreter = Interpreter(torch_error=f"it crashed with {signal.Signals(-status).name}")
        finally:
            self._running.discard(errands)
            errands.close()
        interpreter.path, interpreter.answered = printable(python), True
        interpreter.ray_version = interpreter.ray_version or files.get("ray_version", "")
        interpreter.cuda_compat = files.get("cuda_compat", False)
        interpreter.torch_error = _without_values(interpreter.torch_error, target)
        with contextlib.suppress(KeyError):
            while len(self._answers) >= MOST_KEPT:
                del self._answers[min(list(self._answers), key=lambda k: self._answers[k].moment)]
        self._answers[_key(target)] = _Answer(interpreter, files, time.monotonic())


def _key(target: Target) -> Hashable:
    """Raylets that would give the same answer share one."""
    env = sorted(item for item in target.job_env.items() if re.match("PYTHON|LD_|HOME$", item[0]))
    return os.readlink(f"/proc/{target.pid}/ns/mnt"), target.uid, *command_of(target), *env


def _free_memory() -> int:
    memory = host.host_memory()
    if cgroup := Cgroups().of(os.getpid()):
        with contextlib.suppress(OSError):
            memory = host.applicable_memory(memory, cgroup)
    return max(0, memory.total_bytes - memory.used_bytes)


def _without_values(message: str, target: Target) -> str:
    for value in sorted(target.job_env.values(), key=len, reverse=True):
        if len(value) >= 8 and not value.startswith("/"):
            message = message.replace(value, "***")
    return " ".join(message.split())[:300]
