"""How the simulated ranks move: all in step, at the pace of the slowest."""

import time
from typing import NamedTuple

from benchmarks.fleet.shape import Shape

# The share of a step in which a rank works while none is slow. In the rest it is in collectives.
WORKING_SHARE = 0.85


class Stand(NamedTuple):
    """What all ranks have in common at one moment."""

    world_size: int
    uptime: float
    steps: int
    collectives: int
    step_seconds: float
    still_seconds: float
    hung_rank: int | None


class Training:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.hung_rank: int | None = None
        self._factors: dict[int, float] = {}
        self._slowest = 1.0
        self._began = self._marked = time.monotonic()
        self._steps_at_mark = 0.0

    @property
    def step_seconds(self) -> float:
        return self.shape.step_seconds * self._slowest

    @property
    def steps(self) -> float:
        moved = 0 if self.hung_rank is not None else time.monotonic() - self._marked
        return self._steps_at_mark + moved / self.step_seconds

    def stand(self) -> Stand:
        moment, steps = time.monotonic(), self.steps
        return Stand(
            self.shape.ranks,
            moment - self._began,
            int(steps),
            int(steps * self.shape.collectives_per_step),
            self.step_seconds,
            0 if self.hung_rank is None else moment - self._marked,
            self.hung_rank,
        )

    def working_share(self, rank: int) -> float:
        if self.hung_rank is not None:
            return float(rank == self.hung_rank)
        return WORKING_SHARE * self._factors.get(rank, 1) / self._slowest

    def slow(self, rank: int, factor: float) -> None:
        self._mark()
        self._factors[rank] = factor
        self._slowest = max(1, *self._factors.values())

    def hang(self, rank: int) -> None:
        self._mark()
        self.hung_rank = rank

    def _mark(self) -> None:
        self._steps_at_mark, self._marked = self.steps, time.monotonic()
