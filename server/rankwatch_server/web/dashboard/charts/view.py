"""What the `charts` macro draws: some charts over one period, with their marks and controls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aiohttp import web

from rankwatch_protos.v1 import timeline_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.run_pb2 import Attempt
from rankwatch_server.web.dashboard.charts import scales
from rankwatch_server.web.dashboard.charts.drawing import Chart, Mark, PlacedMark, draw, place
from rankwatch_server.web.dashboard.filters import cause, seconds_of

# Each chart of what is used: its title and unit, and its measures with the name of each one's line.
USES = (
    ("CPU", scales.CORES, {pb.MEASURE_CPU_CORES: "CPU"}),
    (
        "Memory",
        scales.BYTES,
        {
            pb.MEASURE_MEMORY_BYTES: "largest process",
            pb.MEASURE_SUMMED_MEMORY_BYTES: "with children",
        },
    ),
    ("/dev/shm", scales.BYTES, {pb.MEASURE_SHM_BYTES: "/dev/shm"}),
    ("GPU use", scales.PERCENT, {pb.MEASURE_GPU_UTILIZATION_PERCENT: "GPU use"}),
    (
        "GPU memory",
        scales.BYTES,
        {
            pb.MEASURE_HELD_GPU_MEMORY_BYTES: "this worker",
            pb.MEASURE_GPU_MEMORY_BYTES: "all processes",
        },
    ),
    ("GPU temperature", scales.CELSIUS, {pb.MEASURE_GPU_TEMPERATURE_CELSIUS: "GPU temperature"}),
)


@dataclass(frozen=True)
class Period:
    name: str
    url: str
    is_current: bool


@dataclass(frozen=True)
class Picker:
    names: Sequence[str]
    shown: Sequence[str]
    most: int
    other_parameters: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Charts:
    title: str
    empty: str
    """What to say if there is no chart."""
    times: scales.Scale
    charts: Sequence[Chart]
    marks: Sequence[PlacedMark]
    note: str = ""
    periods: Sequence[Period] = ()
    picker: Picker | None = None


def lay_out_times(
    reply: pb.Timelines, marks: Iterable[Mark], *, stretch: bool
) -> tuple[scales.Scale, list[PlacedMark]]:
    """With `stretch`, it runs on to the last failure, which comes after the last point."""
    marks = list(marks)
    ends = [mark.time for mark in marks if stretch and mark.is_failure]
    times = scales.time_scale(
        seconds_of(reply.start_time), max([seconds_of(reply.end_time), *ends])
    )
    return times, place(marks, times)


def draw_metrics(reply: pb.Timelines, times: scales.Scale) -> list[Chart]:
    return [draw(it.name, scales.PLAIN, [(it.name, it)], times) for it in reply.timelines]


def draw_uses(reply: pb.Timelines, times: scales.Scale) -> list[Chart]:
    charts = []
    for title, unit, names in USES:
        lines = [
            (timeline.name or name, timeline)
            for measure, name in names.items()
            for timeline in reply.timelines
            if timeline.measure == measure
        ]
        # A worker that is alone in its family, or on its GPU, would have one line twice.
        if len(names) == len(lines) == 2 and lines[0][1].stretches == lines[1][1].stretches:
            del lines[1]
        if lines:
            charts.append(draw(title, unit, lines, times))
    return charts


def failure_marks(failures: Iterable[Failure]) -> list[Mark]:
    return [
        Mark(
            seconds_of(it.occur_time if it.occur_time.seconds else it.detect_time),
            f"✕ {cause(it)}",
            f"Attempt {it.attempt}: " * it.HasField("attempt") + it.summary,
            is_failure=True,
        )
        for it in failures
    ]


def attempt_marks(attempts: Iterable[Attempt]) -> list[Mark]:
    return [
        Mark(seconds_of(it.start_time), f"attempt {it.number}", f"Attempt {it.number} began", False)
        for it in attempts
        if it.number > 1 and it.start_time.seconds
    ]


def periods(request: web.Request, names: Iterable[str], current: str) -> list[Period]:
    return [
        Period(name, f"{request.rel_url.update_query(period=name)}#charts", name == current)
        for name in names
    ]
