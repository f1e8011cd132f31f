"""What templates use to write values. Whatever is unset comes out as unknown, never as zero."""

import re
import time
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from markupsafe import Markup

from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_protos.wording.text import clean, duration, metrics_line, number, plural
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.diagnosis.figures.curves import BARS

UNKNOWN = Markup('<span class="unknown">unknown</span>')


def given(message: Any, field: str) -> Any:
    """An optional field's value, or None: `worker | given("world_rank")`."""
    return getattr(message, field) if message is not None and message.HasField(field) else None


def named(message: Message, field: str) -> str:
    """An enum field without its prefix: `run | named("state")` is "RUNNING". Empty if unset."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type
    assert values is not None
    value = values.values_by_number.get(getattr(message, field))
    prefix = values.values[0].name.removesuffix("UNSPECIFIED")
    return value.name.removeprefix(prefix) if value and value.number else ""


def cause(failure: Message) -> str:
    """The one spelling of a cause, for every page."""
    words = named(failure, "cause").replace("_", " ").lower()
    return "cause unknown" if words in ("", "unknown") else words


def seconds_of(moment: Timestamp) -> float:
    return moment.seconds + moment.nanos / 1e9


def moment(when: Timestamp | None) -> Markup:
    """In UTC. The page's script rewrites it in the reader's zone."""
    if when is None or not when.seconds:
        return UNKNOWN
    return Markup(
        '<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}">{0:%Y-%m-%d %H:%M:%S} UTC</time>'
    ).format(when.ToDatetime())


def span(start: Timestamp, end: Timestamp | None = None) -> str:
    """Up to now, if there is no end."""
    if not start.seconds:
        return UNKNOWN
    return duration((seconds_of(end) if end and end.seconds else time.time()) - seconds_of(start))


def without_bars(text: str) -> str:
    """Evidence draws its curve in characters too, for the terminal."""
    return re.sub(f" +[{BARS}]+ +", ": ", text)


def _or_unknown(write: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: UNKNOWN if value is None else write(float(value))


FILTERS: dict[str, Callable[..., object]] = {
    "bytes": _or_unknown(format_bytes),
    "cause": cause,
    "clean": clean,
    "duration": _or_unknown(duration),
    "given": given,
    "metrics": metrics_line,
    "moment": moment,
    "named": named,
    "number": _or_unknown(number),
    "percent": _or_unknown(lambda share: f"{share:.0%}"),
    "plural": plural,
    "ranks": name_ranks,
    "span": span,
    "without_bars": without_bars,
}
