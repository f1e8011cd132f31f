"""Reads what a link or a form gives, and refuses what makes no sense."""

from collections.abc import Collection, Mapping

from rankwatch_server.errors import InvalidArgument

LARGEST = 2**31 - 1


def text(given: Mapping[str, object], name: str) -> str:
    value = given.get(name, "")
    if not isinstance(value, str):
        raise InvalidArgument(f"{name}: must be text")
    return as_text(value).strip()


def as_text(value: str) -> str:
    """Without the lone surrogates that no message can hold."""
    return value.encode(errors="replace").decode()


def whole(given: Mapping[str, object], name: str, largest: int = LARGEST) -> int | None:
    if not (value := text(given, name)):
        return None
    if not (value.isascii() and value.isdigit() and len(value) <= 20 and int(value) <= largest):
        raise InvalidArgument(f"{name}: must be a whole number from 0 to {largest:,}")
    return int(value)


def choice(given: Mapping[str, object], name: str, choices: Collection[str], default: str) -> str:
    value = text(given, name) or default
    if value != default and value not in choices:
        raise InvalidArgument(f"{name}: must be one of {', '.join(choices)}")
    return value
