"""How much more of its time a rank works than its peers, and how sure that is.

Ranks that keep in step all take equally long for a step. If one works for 95% of that and the
others for 78%, the gap of 17% is what it adds to each step.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from rankwatch_server.diagnosis.pace.tallies import Span, Tally

# Even an exact job's gap is not known better than this from one second of looks.
LEAST_NOISE = 0.04
LASTING_SHARE = 0.75
DOUBT = 0.8


@dataclass(frozen=True)
class Gap:
    share: float
    error: float
    """Its standard error, by the blocks that it rests on."""
    usual_error: float
    """What chance gives in this job, by the blocks before those."""
    is_lasting: bool
    """The rank moved all the while, and most blocks show the gap."""


class Peers:
    """What ranks are held against, block by block."""

    def __init__(self, ranks: Sequence[int], tallies: Sequence[Tally], count: int) -> None:
        """The last `count` blocks are measured. Those before only show how noisy the job is."""
        self.ranks = ranks
        self.span = Span(tallies[-count - 1], tallies[-1])
        self._spans = [Span(*pair) for pair in itertools.pairwise(tallies)]
        self._shares = [span.rate("working", ranks) for span in self._spans]
        self._count = count

    def relative_pace(self) -> float:
        """How fast they move, against the blocks before. The slowest block may be a pause."""
        ranks = self.ranks
        blocks = [
            (span.total("moves", ranks), span.total("seconds", ranks)) for span in self._spans
        ]
        heard = [block for block in blocks[-self._count :] if block[1]]
        lately = sorted(heard, key=lambda block: block[0] / block[1])[1:]
        before = _ratio(blocks[: -self._count])
        return _ratio(lately) / before if lately and before else 1.0

    def gap_of(self, rank: int) -> Gap | None:
        """None if it was heard too seldom."""
        blocks = []
        for span, share in zip(self._spans, self._shares, strict=True):
            seconds = span.total("seconds", [rank]) if share else 0.0
            working = span.total("working", [rank]) if share else 0.0
            blocks.append((working - share * seconds, seconds))
        earlier = [block for block in blocks[: -self._count] if block[1]]
        own = [block for block in blocks[-self._count :] if block[1]]
        if 2 * len(own) <= self._count:
            return None
        share, root = _ratio(own), math.sqrt(sum(time for _, time in own))
        error = _noise(own) / root
        if len(earlier) >= len(own):
            usual_error = _noise(earlier) / root
        else:
            # Few blocks can look calm by chance. In a noisy job even the slowest rank waits a lot.
            usual_error = error * (1 + DOUBT * (1 - self.span.rate("working", [rank])))
        moving = sum(span.total("moves", [rank]) > 0 for span in self._spans[-self._count :])
        showing = sum(more > time * share / 4 for more, time in own)
        return Gap(share, error, usual_error, min(moving, showing) >= LASTING_SHARE * len(own))


def _ratio(blocks: Sequence[tuple[float, float]]) -> float:
    seconds = sum(time for _, time in blocks)
    return sum(amount for amount, _ in blocks) / seconds if seconds else 0.0


def _noise(blocks: Sequence[tuple[float, float]]) -> float:
    """By the jackknife, and scaled to one second: a gap that rests on few blocks is unsure."""
    extra, seconds = map(sum, zip(*blocks, strict=True))
    without = [(extra - own) / max(seconds - time, 1e-9) for own, time in blocks]
    mean = sum(without) / len(without)
    spread = sum((share - mean) * (share - mean) for share in without)
    return max(LEAST_NOISE, math.sqrt(spread * (1 - 1 / len(blocks)) * seconds))
