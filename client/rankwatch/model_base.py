"""What all models share. Having `dataclass` write it for each would slow every command's start."""

from dataclasses import fields
from typing import Any


class Model:
    __slots__ = ()

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in _items(self))
        return f"{type(self).__qualname__}({shown})"

    def __eq__(self, other: object) -> bool:
        return _items(self) == _items(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(_items(self))


def _items(model: Any) -> tuple[tuple[str, object], ...]:
    return tuple((field.name, getattr(model, field.name)) for field in fields(model))
