"""Reads one of Ray Train's JSON logs. A job wrote it, so nothing in it is trusted."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from rankwatch_agent.sessions import SessionFolder

TURN_BYTES = 1 << 20
# The list of 16,384 workers is one line of 1.3 MiB.
LINE_BYTES = 8 << 20
TURN_LINES = 5000
LONGEST_NAME = 256
LAST_NANOSECOND = 1 << 63


@dataclass(frozen=True)
class Line:
    fields: dict[str, Any]
    """Empty for a line that is too long or makes no sense."""
    end: int
    """The offset after it."""

    def text(self, name: str, limit: int = LINE_BYTES) -> str:
        value = self.fields.get(name)
        return value[:limit].encode(errors="replace").decode() if isinstance(value, str) else ""

    def name(self, name: str) -> str:
        return self.text(name, LONGEST_NAME)

    def number(self, name: str, limit: int = 1 << 31) -> int | None:
        value = self.fields.get(name)
        return value if type(value) is int and 0 <= value < limit else None

    @property
    def nanoseconds(self) -> int:
        return self.number("timestamp_ns", LAST_NANOSECOND) or time.time_ns()


class TrainLog:
    def __init__(self, session: SessionFolder, path: PurePosixPath) -> None:
        self._session = session
        self.path = path
        self.offset = 0
        """Where the next line begins."""
        self._scanned = 0
        """How far that line is known to reach."""
        self.has_more = False

    def read(self, wanted: bytes = b"") -> list[Line]:
        """One turn's lines. Past the first, only those that hold `wanted` are parsed."""
        try:
            with self._session.open_file(self.path) as fd:
                return self._read(fd, wanted)
        except OSError:
            self.has_more = False
            return []

    def _read(self, fd: int, wanted: bytes) -> list[Line]:
        at = self._scanned
        *pieces, rest = os.pread(fd, TURN_BYTES, at).split(b"\n", TURN_LINES)
        lines = []
        for piece in pieces:
            start, at = self.offset, at + len(piece) + 1
            size, self.offset = at - start, at
            if size > LINE_BYTES:
                lines.append(Line({}, at))
                continue
            whole = piece if size == len(piece) + 1 else os.pread(fd, size, start)
            if start == 0 or wanted in whole:
                lines.append(Line(_parse(whole), at))
        self._scanned = at if len(pieces) == TURN_LINES else at + len(rest)
        self.has_more = self._scanned < os.fstat(fd).st_size
        return lines


def _parse(line: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
