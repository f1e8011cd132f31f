"""Reads what a link or a form gives, and refuses what makes no sense."""

from collections.abc import Collection, Mapping

from rankwatch_server.errors import InvalidArgument

LARGEST = 2**31 - 1


def text(given: Mapping[str, object], name: str) -> str:
    value = given.get(name, "")
    if not isinstance(value, str):
        raise InvalidArgument(f"{name}: must be text")
    return value.encode(errors="replace").decode().strip()


def whole(given: Mapping[str, object], name: str) -> int | None:
    if not (value := text(given, name)):
        return None
    if not (value.isascii() and value.isdigit() and len(value) <= 10 and int(value) <= LARGEST):
        raise InvalidArgument(f"{name}: must be a whole number from 0 to {LARGEST:,}")
    return int(value)


def choice(given: Mapping[str, object], name: str, choices: Collection[str], default: str) -> str:
    value = text(given, name) or default
    if value != default and value not in choices:
        raise InvalidArgument(f"{name}: must be one of {', '.join(choices)}")
    return value
