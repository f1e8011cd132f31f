"""What an entry of the catalogue holds."""

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.wording.units import format_bytes

FIELD = re.compile(r"\{(\w+)\}")
OPTIONAL = re.compile(r"<([^<>]*\{\w+\}[^<>]*)>")
UNITS = {"_bytes": 1, "_kb": 1024}


class Weight(enum.IntEnum):
    """How near a sign is to the root. Of several, the heaviest is the cause."""

    WRAPPER = 0  # Says only that something failed.
    VICTIM = 1  # Another process has gone.
    DEATH = 2  # This process has gone, for no reason given.
    CLEANUP = 3  # A cause when alone, but usual after any failure.
    EFFECT = 4  # A failure that often has a deeper cause.
    CAUSE = 5
    ROOT = 6  # From outside the program, so it explains the program's errors too.


@dataclass(frozen=True, eq=False)
class Sign:
    """One way in which a failure shows. Any of `spellings`, `types` or `errnos` is enough.

    In `what` and `advice`, {name} is a figure, or {who}. Text between < and > is left out when
    its figure is missing, as is a whole line of advice. A figure whose name ends in _bytes or
    _kb is shown in a fitting unit. The figures `rank`, `ranks`, `pid` and `host` name the
    culprit.
    """

    cause: pb.Cause.ValueType
    what: str
    advice: tuple[str, ...]
    spellings: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    errnos: tuple[str, ...] = ()
    # One of these must also be in the text, or in the exception's traceback or file name.
    within: tuple[str, ...] = ()
    # None of these may be.
    unless: tuple[str, ...] = ()
    # Types, beside the generic ones, that a library raises with these spellings.
    raised_as: tuple[str, ...] = ()
    # Spellings that only supply figures.
    figures: tuple[str, ...] = ()
    weight: Weight = Weight.CAUSE
    confidence: pb.Confidence.ValueType = pb.CONFIDENCE_HIGH
    blind_spot: str = ""
    # Its program logs it as a warning or as information, although it ends the job.
    logged_mildly: bool = False


@dataclass(frozen=True, eq=False)
class Hint:
    """One way in which a finding shows. Its texts are written like a sign's."""

    kind: pb.FindingKind.ValueType
    what: str
    advice: tuple[str, ...]
    spellings: tuple[str, ...]
    # It holds only in a log that shows this too.
    beside: Sign | None = None


def fill(template: str, figures: Mapping[str, str]) -> str:
    """Empty if a figure that it needs is missing."""

    def known(text: str) -> bool:
        return all(name in figures for name in FIELD.findall(text))

    text = OPTIONAL.sub(lambda part: part[1] if known(part[1]) else "", template)
    return FIELD.sub(lambda field: _shown(field[1], figures[field[1]]), text) if known(text) else ""


def fill_all(templates: Iterable[str], figures: Mapping[str, str]) -> list[str]:
    return [line for template in templates if (line := fill(template, figures))]


def _shown(name: str, value: str) -> str:
    unit = next((unit for ending, unit in UNITS.items() if name.endswith(ending)), None)
    return format_bytes(int(value) * unit) if unit else value
