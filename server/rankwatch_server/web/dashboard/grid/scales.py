"""The figures that the rank grid can be coloured by, and how each becomes a shade."""

from collections.abc import Callable
from dataclasses import dataclass

from rankwatch_protos.wording.units import format_bytes

SHADES = 10


@dataclass(frozen=True)
class Scale:
    figure: str
    """A property of Rank."""
    name: str
    meaning: str
    meaning_after: str
    """Once the attempt has ended."""
    absence: str
    """Why no rank may have it."""
    write: Callable[[float], str]
    keeps_peak: bool = False

    @property
    def name_after(self) -> str:
        return self.name + " at peak" * self.keeps_peak

    def shade(self, value: float, top: float) -> int:
        """Only zero has the palest, so that a lag of 1 shows beside one of 1,000."""
        return max(int(value > 0), round(value / top * (SHADES - 1)))


def _percent(share: float) -> str:
    return f"{share:.0%}"


NO_PROGRESS = "No word of their progress has come from these ranks."
NO_GPU_READING = "No agent has a reading of these ranks' GPUs."
SCALES = {
    "lag": Scale(
        "lag",
        "Lag",
        "Collectives, or else reports, that the rank is behind the others.",
        "Collectives, or else reports, that the rank was behind when last heard.",
        NO_PROGRESS,
        lambda count: f"{count:,.0f} behind",
    ),
    "waiting": Scale(
        "waiting",
        "Waiting",
        "Share of its time in collectives. The slowest rank waits least.",
        "Share of the whole attempt in collectives. The slowest rank waited least.",
        "No collectives of these ranks have been counted.",
        _percent,
    ),
    "gpu": Scale(
        "gpu",
        "GPU use",
        "Utilisation of the rank's GPUs.",
        "Peak utilisation of the rank's GPUs, since the attempt has ended.",
        NO_GPU_READING,
        _percent,
        keeps_peak=True,
    ),
    "gpu-memory": Scale(
        "gpu_memory",
        "GPU memory",
        "Memory in use on the rank's GPUs, by any process.",
        "Peak memory in use on the rank's GPUs, since the attempt has ended.",
        NO_GPU_READING,
        format_bytes,
        keeps_peak=True,
    ),
    "memory": Scale(
        "memory",
        "Memory",
        "Resident memory of the rank's largest process.",
        "Peak resident memory of the rank's largest process, since the attempt has ended.",
        "No agent has a reading of these ranks' processes.",
        format_bytes,
        keeps_peak=True,
    ),
}
