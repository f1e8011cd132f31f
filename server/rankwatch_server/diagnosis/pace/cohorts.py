"""Which ranks wait for each other, and so can be compared."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rankwatch_server.diagnosis.pace.tallies import FINE_BLOCKS, Reading

# A group ties its members together if it moved in this many of the recent blocks.
BUSY_BLOCKS = 4
REPORTS = ""


def leading_counts(readings: Mapping[int, Reading]) -> dict[str, int]:
    """The highest count in each group. Reports are like a group that has all ranks."""
    leaders = {REPORTS: int(max((r.counters.reports for r in readings.values()), default=0))}
    for reading in readings.values():
        for name, count in reading.entered.items():
            if count > leaders.get(name, 0):
                leaders[name] = count
    return leaders


class Cohorts:
    def __init__(self) -> None:
        self._counts: Mapping[str, int] = {}
        self._moved: dict[str, int] = {}
        """By group, one bit for each recent block."""

    def take_block(self, leaders: Mapping[str, int]) -> None:
        before, counts = self._moved, self._counts
        self._moved = {
            name: (before.get(name, 0) << 1 | (count != counts.get(name, count))) % 2**FINE_BLOCKS
            for name, count in leaders.items()
        }
        self._counts = leaders

    def split(self, readings: Mapping[int, Reading]) -> list[list[int]]:
        """Ranks that a chain of busy groups connects. One whose waits can't be seen is in none."""
        busy = {name for name, bits in self._moved.items() if bits.bit_count() >= BUSY_BLOCKS}
        members = defaultdict(list)
        for rank, reading in readings.items():
            if reading.is_counted:
                members[(REPORTS, *reading.entered)].append(rank)
        ties = [
            ([name for name in names if name in busy], ranks) for names, ranks in members.items()
        ]
        parents = {name: name for name in busy}
        sizes = Counter(busy)

        def root(name: str) -> str:
            while parents[name] != name:
                name = parents[name]
            return name

        for names, _ in ties:
            for name in names[1:]:
                one, other = root(names[0]), root(name)
                if one != other:
                    small, large = (one, other) if sizes[one] < sizes[other] else (other, one)
                    parents[small] = large
                    sizes[large] += sizes[small]
        cohorts: dict[str, list[int]] = defaultdict(list)
        for names, ranks in ties:
            if names:
                cohorts[root(names[0])] += ranks
        return [ranks for ranks in cohorts.values() if len(ranks) > 1]
