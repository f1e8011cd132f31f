"""Amounts and lists in words."""

from collections.abc import Mapping, Sequence

from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.placement.request import ACCELERATOR, UNIT

LISTED = 3


def figure(name: str, amount: int) -> str:
    """For units of a resource: "1.5" or "16 GiB"."""
    if name == "memory":
        return format_bytes(amount / UNIT)
    return f"{amount / UNIT:,.4f}".rstrip("0").removesuffix(".")


def noun(name: str) -> str:
    return f"{name}s" if name in ("CPU", "GPU") else name if name == "memory" else repr(name)


def quantity(name: str, amount: int) -> str:
    """Such as "1 CPU", "4 GPUs", "16 GiB of memory" or "2 of 'widget'"."""
    if name in ("CPU", "GPU"):
        return f"{figure(name, amount)} {name}{'s' * (amount > UNIT)}"
    if name.startswith(ACCELERATOR):
        return f"accelerator type {name.removeprefix(ACCELERATOR)}"
    return f"{figure(name, amount)} of {noun(name)}"


def needs(amounts: Mapping[str, int]) -> str:
    return listed([quantity(name, amount) for name, amount in amounts.items()], most=len(amounts))


def listed(items: Sequence[str], rest: str = "{} more", most: int = LISTED) -> str:
    if len(items) > most + 1:
        items = [*items[:most], rest.format(f"{len(items) - most:,}")]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, word: str) -> str:
    return f"{count:,} {word}{'s' * (count != 1)}"
