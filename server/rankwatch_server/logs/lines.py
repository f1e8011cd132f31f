"""Splits a stretch of a log into the lines that a terminal would show. No I/O.

A line begins at the same offset wherever a stretch begins, so stretches can be joined.
"""

import bisect
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rankwatch_protos.v1.records_pb2 import KeptFile
from rankwatch_protos.v1.run_service_pb2 import LogLine
from rankwatch_protos.wording.text import RAY_MARKER, clean
from rankwatch_server.logs.secrets import masked

# A long line is cut at the file's multiples of this, into pieces of at most twice as much.
CUT_BYTES = 4 << 10
# A nested progress bar moves up a row and down again, which is a return too.
ENDING = re.compile(rb"(\r?\n)|\x1b\[A\n|\r|\Z")
BLANK = re.compile(rb"(?:\x1b\[[0-9;?]*[A-Za-z])*")


class Ending(enum.Enum):
    NEWLINE = enum.auto()
    RETURN = enum.auto()
    CUT = enum.auto()
    NONE = enum.auto()


@dataclass(slots=True)
class _Piece:
    start: int
    stop: int
    after: int
    ending: Ending


@dataclass
class Split:
    lines: list[LogLine]
    start: int
    end: int
    """Where `rest` begins."""
    rest: LogLine | None
    """What stands on the last row, which has not ended."""
    is_overwritten: bool
    """Whether a return follows `rest`."""


class Stretch:
    def __init__(self, file: KeptFile) -> None:
        self._base, self._data = file.offset, file.data
        self._bounds = list(file.secret_bounds)

    def split(self, *, skips_first: bool, search: str = "") -> Split:
        """`skips_first` is for a stretch that may begin within a line."""
        size = len(self._data)
        start = next(self._pieces(0)).after if skips_first else 0
        begin, search = start, search.lower()
        if search and size > 4 * CUT_BYTES and search not in self._text(start, size).lower():
            begin = next(self._pieces(size - 4 * CUT_BYTES)).after
        lines, shown, end = [], None, begin
        for piece in self._pieces(begin):
            if shown is None or not BLANK.fullmatch(self._data, piece.start, piece.stop):
                shown = piece
            if piece.ending in (Ending.NEWLINE, Ending.CUT):
                lines += self._line(shown, search)
                shown, end = None, piece.after
        assert shown is not None
        rest = self._line(shown, search) if shown.stop > shown.start else []
        end = max(end, shown.start)
        is_overwritten = shown.ending is Ending.RETURN
        base = self._base
        return Split(lines, base + start, base + end, next(iter(rest), None), is_overwritten)

    def _pieces(self, start: int) -> Iterator[_Piece]:
        for match in ENDING.finditer(self._data, start):
            while match.start() - start > CUT_BYTES and (cut := self._cut(start, match.start())):
                yield _Piece(start, cut, cut, Ending.CUT)
                start = cut
            ending = Ending.NEWLINE if match[1] else Ending.RETURN if match[0] else Ending.NONE
            yield _Piece(start, match.start(), match.end(), ending)
            start = match.end()

    def _cut(self, start: int, stop: int) -> int | None:
        cut = start + CUT_BYTES + -(self._base + start) % CUT_BYTES
        if cut >= stop:
            return None
        # Not within a character.
        return next((at for at in range(cut, cut - 4, -1) if self._data[at] & 0xC0 != 0x80), cut)

    def _line(self, piece: _Piece, search: str) -> list[LogLine]:
        """Empty for one that is not to be shown."""
        text, continues = self._text(piece.start, piece.stop), piece.ending is Ending.CUT
        if search and search not in text.lower():
            following = self._text(piece.stop, piece.stop + CUT_BYTES) if continues else ""
            if search not in (text + following[: len(search) - 1]).lower():
                return []
        if piece.ending is Ending.NEWLINE and RAY_MARKER.fullmatch(f"{text}\n"):
            return []
        return [LogLine(offset=self._base + piece.start, text=text, continues=continues)]

    def _text(self, start: int, stop: int) -> str:
        first = bisect.bisect_right(self._bounds, start) // 2 * 2
        bounds = self._bounds[first : (bisect.bisect_left(self._bounds, stop) + 1) // 2 * 2]
        spans = zip(bounds[::2], bounds[1::2], strict=True)
        return clean(masked(self._data, spans, start, stop).decode(errors="replace"))
