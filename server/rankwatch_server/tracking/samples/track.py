"""One node's or worker's latest points, which fill a block."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

from rankwatch_server.store.blocks import Block
from rankwatch_server.store.samples import Subject
from rankwatch_server.tracking.samples.figures import Layout

# A longer wait between two points is a gap, whatever its cause.
GAP_PERIODS = 5


@dataclass(slots=True, eq=False)
class Track:
    """It is made for its first point. Times are in milliseconds."""

    subject: Subject
    layout: Layout
    gpu_uuids: Sequence[str]
    """Those that the layout was made for."""
    room: int
    """For how many more points."""
    last_time: int = 0
    is_broken: bool = True
    """It was looked for and not seen since its last point."""
    _follows: int = 0
    _gaps: tuple[int, ...] = ()
    _times: "array[int]" = field(default_factory=lambda: array("q"))
    _values: "array[float]" = field(default_factory=lambda: array("f"))

    def add(self, time: int, values: list[float], period: int) -> None:
        """`period` is the seconds that should pass between two points."""
        longest_step = GAP_PERIODS * period * 1000
        is_joined = not self.is_broken and 0 < time - self.last_time <= longest_step
        if not self._times:
            self._follows = self.last_time if is_joined else 0
        elif not is_joined:
            self._gaps += (len(self._times),)
        self._times.append(time)
        self._values.fromlist(values)
        self.last_time, self.is_broken, self.room = time, False, self.room - 1

    def block(self) -> Block:
        width = len(self.layout)
        values = {column: self._values[index::width] for index, column in enumerate(self.layout)}
        return Block(self._times[:], self._gaps, self._follows, values, self.layout)
