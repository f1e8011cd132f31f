"""How lists of ranks are written, in the server's verdicts and in the CLI alike."""

from collections.abc import Iterable
from itertools import groupby

MOST_SPANS = 12


def name_ranks(ranks: Iterable[int]) -> str:
    """Gives "rank 5", or "ranks 0-4, 6, 7"."""
    ordered = sorted(set(ranks))
    spans: list[tuple[str, int]] = []
    for _, group in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0]):
        span = [rank for _, rank in group]
        spans += (
            [(f"{span[0]}-{span[-1]}", len(span))] if len(span) > 2 else [(str(r), 1) for r in span]
        )
    text = ", ".join(name for name, _ in spans[:MOST_SPANS])
    if rest := sum(count for _, count in spans[MOST_SPANS:]):
        text += f" and {rest} more"
    return f"rank {text}" if len(ordered) == 1 else f"ranks {text}"
