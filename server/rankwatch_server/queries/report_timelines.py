"""A run's reported metrics over time, at a cost that does not grow with the run."""

import sqlite3
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter

from rankwatch_protos.clock import LATEST_SECONDS
from rankwatch_protos.limits import TIMELINE_METRICS
from rankwatch_protos.v1.run_pb2 import Report
from rankwatch_protos.v1.run_service_pb2 import GetReportTimelinesRequest
from rankwatch_protos.v1.timeline_pb2 import MEASURE_REPORTED, Timelines
from rankwatch_protos.wording.text import losses_first
from rankwatch_server.errors import InvalidArgument
from rankwatch_server.queries.references import resolve
from rankwatch_server.queries.thinning import STEP_COUNT, Points, step_for, thin, thinned
from rankwatch_server.store.rows import load, microseconds

DEFAULT_METRICS = 6
NAMES_KEPT = 500
RUNS_KEPT = 16
# What one call reads, counted in values. A report costs as much again as this many.
READ_VALUES = 40_000
REPORT_VALUES = 8
SAMPLED_REPORTS = 200

Fresh = dict[tuple[str, int], list[tuple[float, float]]]
"""Times and values, by metric and attempt."""


class ReportTimelines:
    """Remembers what it has read of the runs last asked for. Only the read thread may use it."""

    def __init__(self) -> None:
        self._digests: dict[str, Digest] = {}
        """The one last asked for is last."""

    def get(self, db: sqlite3.Connection, request: GetReportTimelinesRequest) -> Timelines:
        if (count := len(request.metric_names)) > TIMELINE_METRICS:
            raise InvalidArgument(f"metric_names: give {TIMELINE_METRICS} at most, not {count}")
        if (run := resolve(db, request.run_id).run) is None:
            return Timelines()
        digest = self._digests[run.id] = self._digests.pop(run.id, Digest(run.id))
        if len(self._digests) > RUNS_KEPT:
            del self._digests[next(iter(self._digests))]
        digest.catch_up(db, run.latest_report.number)
        return digest.answer(request.metric_names)


class Digest:
    """A long run is first sampled from end to end, and then read in order, a part on each call."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._lines: dict[str, dict[int, Points]] = {}
        """By metric and attempt."""
        self._read_to = self._sampled_to = self._latest = 0

    def catch_up(self, db: sqlite3.Connection, latest: int) -> None:
        self._latest = latest
        self._take(self._read_on(db))
        self._take(self._sample(db))

    def answer(self, wanted: Iterable[str]) -> Timelines:
        names = losses_first(self._lines)
        reply = Timelines(metric_names=names, unread_report_count=self._unread)
        for name in dict.fromkeys(wanted) or names[:DEFAULT_METRICS]:
            if line := self._lines.get(name):
                stretches = thinned([line[attempt] for attempt in sorted(line)])
                reply.timelines.add(measure=MEASURE_REPORTED, name=name, stretches=stretches)
        if reply.timelines:
            every = [points for line in self._lines.values() for points in line.values()]
            reply.start_time.FromMicroseconds(round(min(p.times[0] for p in every) * 1e6))
            reply.end_time.FromMicroseconds(round(max(p.times[-1] for p in every) * 1e6))
        return reply

    @property
    def _unread(self) -> int:
        return max(0, self._latest - self._read_to)

    def _take(self, reports: Iterable[Report]) -> None:
        fresh: Fresh = defaultdict(list)
        for report in reports:
            time = min(max(0, microseconds(report.report_time) / 1e6), LATEST_SECONDS)
            attempt, metrics = report.attempt, report.metrics
            for name in metrics:
                fresh[name, attempt].append((time, metrics[name]))
        for (name, attempt), points in fresh.items():
            if name in self._lines or len(self._lines) < NAMES_KEPT:
                line = self._lines.setdefault(name, {})
                line[attempt] = _merged(line.get(attempt), points)

    def _read_on(self, db: sqlite3.Connection) -> list[Report]:
        query = "SELECT body FROM reports WHERE run_id = ? AND number > ? ORDER BY number"
        rows = db.execute(query, (self._run_id, self._read_to))
        reports, cost = [], 0
        while cost < READ_VALUES and (row := rows.fetchone()):
            reports.append(report := Report.FromString(row[0]))
            cost += REPORT_VALUES + len(report.metrics)
            self._read_to = report.number
        rows.close()
        return reports

    def _sample(self, db: sqlite3.Connection) -> list[Report]:
        after, self._sampled_to = max(self._read_to, self._sampled_to), self._latest
        numbers = range(self._latest, after, -(self._latest // SAMPLED_REPORTS + 1))
        query = "SELECT body FROM reports WHERE run_id = ? AND number = ?"
        return [report for n in numbers for report in load(db, Report, query, self._run_id, n)]


def _merged(known: Points | None, fresh: list[tuple[float, float]]) -> Points:
    """Only the part that they fall in is touched. A sampled report, read again, replaces itself."""
    times, values = (array("d", column) for column in known or ((), ()))
    taken = {time for time, _ in fresh}
    part = slice(bisect_left(times, min(taken)), bisect_right(times, max(taken)))
    others = [
        point for point in zip(times[part], values[part], strict=True) if point[0] not in taken
    ]
    columns = zip(*sorted(others + fresh, key=itemgetter(0)), strict=True)
    times[part], values[part] = (array("d", column) for column in columns)
    points = Points(times, values)
    return thin(points, step_for(times[-1] - times[0])) if len(times) > 4 * STEP_COUNT else points
