"""How Ray's reservations are shown."""

from collections.abc import Mapping, Sequence

from rankwatch import models
from rankwatch.cli.text import UNKNOWN, Cell, table
from rankwatch_protos.units import format_bytes
from rankwatch_protos.words import number

HEADINGS = ["RAY NODE", "RESOURCE", "TOTAL", "RESERVED", "USED", "HELD BY"]
MEASURED = ("CPU", "GPU", "memory")
HOLDERS_SHOWN = 3


def allocations_view(allocations: Sequence[models.Allocation]) -> str:
    rows = []
    for allocation in allocations:
        notes = ["draining"] * allocation.draining + ["no agent"] * (not allocation.node_id)
        notes += ["quarantined"] * allocation.quarantined
        name = allocation.name + f" ({', '.join(notes)})" * bool(notes)
        # An accelerator's type is a resource too, of which workers reserve a thousandth.
        shares = (s for s in allocation.resources if not s.name.startswith("accelerator_type:"))
        rows += [_row(name, share, allocation.holders) for share in shares]
    return table(HEADINGS, rows) if rows else ""


def amounts_line(amounts: Mapping[str, float]) -> str:
    return ", ".join(f"{_amount(name, amounts[name])} {name}" for name in sorted(amounts))


def _row(node: str, share: models.ResourceShare, holders: Sequence[models.Holder]) -> list[Cell]:
    name = share.name
    held = sorted((h for h in holders if name in h.resources), key=lambda h: -h.resources[name])
    shown = [f"{h.name} ({_amount(name, h.resources[name])})" for h in held[:HOLDERS_SHOWN]]
    shown += [f"{len(held) - HOLDERS_SHOWN} more"] * (len(held) > HOLDERS_SHOWN)
    used = (
        UNKNOWN * (name in MEASURED) if share.used is None else _amount(name, round(share.used, 1))
    )
    return [
        node,
        name,
        _amount(name, share.total),
        _amount(name, share.reserved),
        used,
        ", ".join(shown),
    ]


def _amount(name: str, amount: float) -> str:
    return format_bytes(amount) if name == "memory" else number(amount)
