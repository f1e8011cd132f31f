"""How a log is shown."""

import re
from collections import Counter

from rankwatch import models
from rankwatch_protos.wording.text import RAY_MARKER, clean

LINES_REMEMBERED = 500_000


class LogView:
    """Ray Train writes each `print` to a process's output and to its errors. It is shown once."""

    def __init__(self) -> None:
        self._unmatched: Counter[tuple[str, int]] = Counter()
        self._mid_line: dict[str, bool] = {}
        self._note: str | None = None

    def note(self, chunk: models.LogChunk) -> str:
        """Says once that what follows is a kept tail."""
        is_new, self._note = chunk.note != self._note, chunk.note
        return f"note: {clean(chunk.note)}" if chunk.note and is_new else ""

    def show(self, chunk: models.LogChunk) -> str:
        shown = []
        for line in re.findall(r".*\n|.+", chunk.text):
            is_whole = line.endswith("\n") and not self._mid_line.get(chunk.path)
            self._mid_line[chunk.path] = not line.endswith("\n")
            if not (is_whole and (RAY_MARKER.fullmatch(line) or self._is_copy(chunk.path, line))):
                shown.append(line)
        return clean("".join(shown))

    def _is_copy(self, path: str, line: str) -> bool:
        others = [(other, hash(line)) for other in self._mid_line if other != path]
        for key in others:
            if self._unmatched[key]:
                self._unmatched[key] -= 1
                if not self._unmatched[key]:
                    del self._unmatched[key]
                return True
        if len(self._unmatched) < LINES_REMEMBERED:
            self._unmatched[path, hash(line)] += 1
        return False
