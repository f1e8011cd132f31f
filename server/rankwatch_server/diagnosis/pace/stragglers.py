"""Decides which ranks the others wait for, step after step."""

import heapq
import math
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rankwatch_server.diagnosis.pace.gaps import Gap, Peers
from rankwatch_server.diagnosis.pace.tallies import COARSE_STRIDE, Blocks, Span, Tally


class Bar(NamedTuple):
    """The least gap that names a rank."""

    share: float
    errors: float
    """The same in standard errors."""


# Steps that are 20% slower have a gap of 0.167.
LIKELY = Bar(0.10, 4.3)
BRIEF = Bar(0.15, 6.5)
LONG = Bar(0.115, 6.5)
NODE_MATE = Bar(0.08, 3.2)
CLOSE_GAP = 0.05
CLEAR_ERRORS = 3.2
SLOWER_PACE = 0.91
STEPWISE_REPORTS = 0.1
YOUNG_BLOCKS = 30
SHORTEST = 10
# Each is how many blocks are joined into one, and how many of those are measured.
SHORT_WINDOWS = ((1, SHORTEST), (1, 12), (1, 14), (2, 10), (2, 13))
LONG_WINDOWS = ((4, 10), (COARSE_STRIDE, 12))
# These bound the work of one second.
MOST_SUSPECTS = 32
MOST_PEERS = 16


@dataclass(frozen=True)
class Drag:
    """The slowest straggler, beside ranks that wait for it."""

    rank: int
    peers: Sequence[int]
    span: Span

    def excess(self, name: str) -> float:
        return self.span.rate(name, [self.rank]) - self.span.rate(name, self.peers)


class Stragglers:
    def __init__(self, blocks: Blocks, ranks: Iterable[int] = ()) -> None:
        self.ranks = dict.fromkeys(ranks, 0)
        """Each with the block after which it was named."""
        self._blocks = blocks

    def review(
        self, cohorts: Sequence[Sequence[int]], homes: Mapping[int, str]
    ) -> Generator[None, None, None]:
        """Called after each block, and yields after each window. `homes` gives each rank's node."""
        for window in (*SHORT_WINDOWS, *LONG_WINDOWS):
            if (tallies := self._tallies(*window)) is None:
                continue
            shares = Span(tallies[-window[1] - 1], tallies[-1]).rates("working")
            for cohort in cohorts:
                self._review({r: shares[r] for r in cohort if r in shares}, tallies, window, homes)
            yield

    def drag(self, cohorts: Sequence[Sequence[int]]) -> Drag | None:
        """Over the time since the first was named, or at first the blocks that showed it."""
        span = self._blocks.last(max(self._blocks.count - min(self.ranks.values()), SHORTEST - 2))
        shares, drags = span.rates("working"), []
        for cohort in cohorts:
            slow = [rank for rank in cohort if rank in shares and rank in self.ranks]
            peers = [rank for rank in cohort if rank in shares and rank not in self.ranks]
            if slow and peers:
                drags.append(Drag(max(slow, key=shares.__getitem__), _some(peers), span))
        return max(drags, key=lambda drag: drag.excess("working"), default=None)

    def _tallies(self, stride: int, count: int) -> Sequence[Tally] | None:
        """None unless the window is full, and due."""
        blocks = self._blocks
        fine = list(blocks.fine)[::-stride][::-1]
        tallies = list(blocks.coarse) if stride == COARSE_STRIDE else fine
        return tallies if len(tallies) > count and blocks.count % stride == 0 else None

    def _review(
        self,
        shares: Mapping[int, float],
        tallies: Sequence[Tally],
        window: tuple[int, int],
        homes: Mapping[int, str],
    ) -> None:
        if len(shares) < 2:
            return
        usual = sorted(shares.values())[(len(shares) - 1) // 2]
        high = {rank for rank, share in shares.items() if share - usual >= NODE_MATE.share}
        # A window that reaches back to before a rank was slow can't clear it.
        oldest = self._blocks.count - math.prod(window) + SHORTEST // 2
        eased = [r for r in (shares.keys() & self.ranks) - high if self.ranks[r] <= oldest]
        suspects = heapq.nlargest(MOST_SUSPECTS, high - self.ranks.keys(), key=shares.__getitem__)
        others = [rank for rank in shares if rank not in high and rank not in self.ranks]
        if not (suspects or eased):
            return
        peers = Peers(_some(others or eased), tallies, window[1])
        if math.prod(window) >= 2 * SHORTEST:
            self._clear(eased, peers)
        if suspects:
            bar = self._bar(peers, window, len(shares))
            named = [rank for rank in suspects if self._is_slow(rank, peers, bar)]
            # What slows one rank of a node mostly slows the others there, which need less proof.
            nodes = {homes[rank] for rank in named}
            mates = [rank for rank in high - self.ranks.keys() if homes[rank] in nodes]
            named += [rank for rank in mates if _shows(peers.gap_of(rank), NODE_MATE)]
            self.ranks |= dict.fromkeys(named, self._blocks.count)

    def _clear(self, eased: Collection[int], peers: Peers) -> None:
        for rank in list(eased)[: 8 * MOST_SUSPECTS]:
            gap = peers.gap_of(rank)
            if gap and gap.share < min(CLOSE_GAP, LONG.share - CLEAR_ERRORS * gap.error):
                del self.ranks[rank]

    def _bar(self, peers: Peers, window: tuple[int, int], size: int) -> Bar:
        """A run is looked at all day, so chance alone would pass a low bar now and then. But most
        stragglers show at the start, or slow the collectives, and those moments are few."""
        bar = LONG if window in LONG_WINDOWS else BRIEF
        if self._blocks.count <= YOUNG_BLOCKS or peers.relative_pace() < SLOWER_PACE:
            bar = LIKELY
        # More ranks have more chances.
        return Bar(bar.share, math.sqrt(bar.errors**2 + 2 * math.log(size / 2)))

    def _is_slow(self, rank: int, peers: Peers, bar: Bar) -> bool:
        if not _shows(peers.gap_of(rank), bar):
            return False
        whole, lately = (
            Drag(rank, peers.ranks, s) for s in (peers.span, self._blocks.last(SHORTEST))
        )
        # Peers that work less because they save checkpoints are not waiting for it.
        waited, span = -whole.excess("waiting"), peers.span
        # Nor is a wait at a rare report one for its steps: it may evaluate before each.
        if span.total("reports", [rank]) >= STEPWISE_REPORTS * span.total("moves", [rank]):
            waited -= whole.excess("reporting")
        return min(waited, lately.excess("working")) >= CLOSE_GAP


def _shows(gap: Gap | None, bar: Bar) -> bool:
    if gap is None or not gap.is_lasting:
        return False
    return gap.share >= max(bar.share, CLEAR_ERRORS * gap.error, bar.errors * gap.usual_error)


def _some(ranks: Sequence[int]) -> Sequence[int]:
    return ranks[:: math.ceil(len(ranks) / MOST_PEERS)]
