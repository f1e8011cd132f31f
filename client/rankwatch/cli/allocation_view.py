"""How Ray's reservations are shown."""

from collections.abc import Sequence

from rankwatch import models
from rankwatch.cli.text import UNKNOWN, Cell, table
from rankwatch_protos.wording.nodes import amount_of, is_amount

HEADINGS = ["RAY NODE", "RESOURCE", "TOTAL", "RESERVED", "USED", "HELD BY"]
MEASURED = ("CPU", "GPU", "memory")
HOLDERS_SHOWN = 3


def allocations_view(allocations: Sequence[models.Allocation]) -> str:
    rows = []
    for allocation in allocations:
        notes = ["draining"] * allocation.draining + ["no agent"] * (not allocation.node_id)
        notes += ["quarantined"] * allocation.quarantined
        name = allocation.name + f" ({', '.join(notes)})" * bool(notes)
        shares = (s for s in allocation.resources if is_amount(s.name))
        rows += [_row(name, share, allocation.holders) for share in shares]
    return table(HEADINGS, rows) if rows else ""


def _row(node: str, share: models.ResourceShare, holders: Sequence[models.Holder]) -> list[Cell]:
    name = share.name
    held = sorted((h for h in holders if name in h.resources), key=lambda h: -h.resources[name])
    shown = [f"{h.name} ({amount_of(name, h.resources[name])})" for h in held[:HOLDERS_SHOWN]]
    shown += [f"{len(held) - HOLDERS_SHOWN} more"] * (len(held) > HOLDERS_SHOWN)
    used = (
        UNKNOWN * (name in MEASURED)
        if share.used is None
        else amount_of(name, round(share.used, 1))
    )
    return [
        node,
        name,
        amount_of(name, share.total),
        amount_of(name, share.reserved),
        used,
        ", ".join(shown),
    ]
