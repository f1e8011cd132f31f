"""How text and figures are written, in the terminal and on pages alike."""

import re
from collections.abc import Iterable, Mapping

ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Ray's notes to its own log monitor.
RAY_MARKER = re.compile(r":(job_id|actor_name|task_name|task_attempt_(start|end)):.*\n")


def clean(text: str) -> str:
    """Text comes from jobs, and must not steer the terminal."""
    return CONTROLS.sub("", ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def duration(seconds: float) -> str:
    whole = max(0, round(seconds))
    if whole < 60:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    if whole < 86400:
        return f"{whole // 3600}h{whole // 60 % 60:02}m"
    return f"{whole // 86400}d{whole // 3600 % 24:02}h"


def number(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.4g}"


def losses_first(names: Iterable[str]) -> list[str]:
    """The loss is what people look for."""
    return sorted(names, key=lambda name: (name != "loss", "loss" not in name.lower(), name))


def metrics_line(metrics: Mapping[str, float], most: int = 4) -> str:
    names = losses_first(metrics)[:most]
    return clean(" ".join(f"{name}={number(metrics[name])}" for name in names))


def plural(count: int, word: str) -> str:
    return f"{count} {word}{'s' * (count != 1)}"
