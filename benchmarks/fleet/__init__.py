"""A simulated cluster that speaks the real agent protocol, light enough for thousands of nodes.

with Fleet(server.address, server.token, Shape(nodes=512)) as fleet:
    run_id = fleet.start()
    fleet.slow(1234)
    fleet.kill(77)

It runs in a process of its own. Each call returns once the server has acknowledged its events.
"""

import dataclasses
import json
import subprocess
import sys
from typing import Any

from benchmarks import ROOT
from benchmarks.fleet.shape import Shape

__all__ = ["Fleet", "Shape"]


class Fleet:
    def __init__(self, address: str, token: str, shape: Shape) -> None:
        self.shape = shape
        self._settings = {"address": address, "token": token, "shape": dataclasses.asdict(shape)}

    def __enter__(self) -> "Fleet":
        """Returns once every node is connected."""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.fleet"],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            self._ask(self._settings)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.communicate()

    def start(self, name: str = "simulated") -> str:
        """Starts a run with a worker in every place, and returns its id."""
        return str(self._ask(["start", name]))

    def slow(self, rank: int, factor: float = 1.5) -> None:
        """From now on its work takes this many times as long, and the others wait."""
        self._ask(["slow", rank, factor])

    def hang(self, rank: int) -> None:
        """It stops in its own code, and the others wait in their next collective."""
        self._ask(["hang", rank])

    def kill(self, rank: int) -> None:
        """It dies of SIGKILL, every other rank fails in its collective, and the run fails."""
        self._ask(["kill", rank])

    def silence(self, node: int) -> None:
        """It sends no more samples, and keeps its link."""
        self._ask(["silence", node])

    def sample_count(self) -> int:
        """How many have been sent. A starved fleet sends fewer than one a second for each node."""
        return int(self._ask(["sample_count"]))

    def report_count(self) -> int:
        """How many the latest run has made."""
        return int(self._ask(["report_count"]))

    def _ask(self, request: object) -> Any:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise RuntimeError("the fleet's process has ended; its error is above")
        return json.loads(answer)
