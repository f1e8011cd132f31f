"""Finds some lines of one log file: its last, or those before or after a place."""

import asyncio
import bisect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from rankwatch_protos.limits import LOG_LINE_BYTES, LOG_LINES, LOG_SCAN_BYTES
from rankwatch_protos.v1.records_pb2 import KeptFile
from rankwatch_protos.v1.run_service_pb2 import GetLogLinesRequest, LogLine, LogLines
from rankwatch_server.logs.lines import Split, Stretch

# A search takes nearly all that an agent sends in one answer.
SEARCH_BLOCK_BYTES = 240 << 10
BLOCK_BYTES = 64 << 10


@dataclass(frozen=True)
class OpenFile:
    path: str
    first: int
    size: int
    ended: bool
    read: Callable[[int, int], Awaitable[KeptFile]]
    """From one offset to another. At the end, what may be half a secret is held back."""
    is_copy: bool = False


def open_copy(file: KeptFile, *, ended: bool) -> OpenFile:
    data, bounds = file.data, list(file.secret_bounds)

    async def read(start: int, end: int) -> KeptFile:
        low, high = start - file.offset, end - file.offset
        first, last = bisect.bisect_right(bounds, low), bisect.bisect_left(bounds, high)
        within = [max(0, bound - low) for bound in bounds[first // 2 * 2 : (last + 1) // 2 * 2]]
        return KeptFile(offset=start, data=data[low:high], secret_bounds=within)

    return OpenFile(file.path, file.offset, file.offset + len(data), ended, read, is_copy=True)


async def read_window(file: OpenFile, request: GetLogLinesRequest) -> LogLines:
    window = _Window(file, request.search)
    if request.HasField("before_offset"):
        await window.read_before(max(file.first, min(request.before_offset, file.size)))
    elif not request.HasField("after_offset"):
        await window.read_before(file.size, is_tail=True)
    elif request.after_offset <= file.size or file.is_copy:
        await window.read_after(max(file.first, request.after_offset))
    else:  # Ray has rotated the file.
        await window.read_before(file.size, is_tail=True)
    return LogLines(
        lines=window.lines,
        start_offset=window.start,
        end_offset=window.end,
        at_end=window.at_end,
        path=file.path,
        first_offset=file.first,
        size_bytes=file.size,
        ended=file.ended,
    )


class _Window:
    def __init__(self, file: OpenFile, search: str) -> None:
        self.lines: list[LogLine] = []
        self.start = self.end = 0
        self.at_end = False
        self._file = file
        self._search = search
        self._block = SEARCH_BLOCK_BYTES if search else BLOCK_BYTES

    async def read_after(self, offset: int) -> None:
        self.start = self.end = offset
        while self.end < self._file.size and not self.at_end:
            if self.end - offset >= LOG_SCAN_BYTES:
                return
            stop = min(self.end + self._block, self._file.size)
            split = await self._split(self.end, stop, skips_first=False)
            self.lines += split.lines
            if stop == self._file.size:
                self._finish(split)
            elif split.end > self.end:
                self.end = split.end
            else:  # Nothing but returns has followed it.
                self.lines += filter(None, [split.rest])
                self.end = stop
            if (count := _fitting(self.lines)) < len(self.lines):
                self.end, self.at_end = self.lines[count].offset, False
                del self.lines[count:]
                return
        self.at_end = True

    async def read_before(self, offset: int, *, is_tail: bool = False) -> None:
        self.start = self.end = offset
        self.at_end = offset == self._file.size
        while self.start > self._file.first and offset - self.start < LOG_SCAN_BYTES:
            begin = max(self._file.first, self.start - self._block)
            split = await self._split(begin, self.start, skips_first=begin > self._file.first)
            if is_tail and self.start == offset:
                self._finish(split)
            elif split.rest and not split.is_overwritten:
                split.rest.continues = True
                split.lines.append(split.rest)
            self.lines[:0] = split.lines
            self.start = split.start if split.start < self.start else begin
            if extra := len(self.lines) - _fitting(reversed(self.lines)):
                del self.lines[:extra]
                self.start = self.lines[0].offset
                return

    def _finish(self, last: Split) -> None:
        """The next read begins with a line that may still change."""
        self.at_end = True
        self.end = self._file.size if self._file.ended else last.end
        if last.rest:
            last.rest.unfinished = not self._file.ended
            self.lines.append(last.rest)

    async def _split(self, start: int, end: int, *, skips_first: bool) -> Split:
        stretch = Stretch(await self._file.read(start, end))
        return await asyncio.to_thread(stretch.split, skips_first=skips_first, search=self._search)


def _fitting(lines: Iterable[LogLine]) -> int:
    """How many of them one answer holds."""
    count = size = 0
    for line in lines:
        size += line.ByteSize()
        if count == LOG_LINES or size > LOG_LINE_BYTES:
            break
        count += 1
    return count
