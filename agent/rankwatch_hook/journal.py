"""Writes one process's journal, in the format of journal.proto."""

import contextlib
import json
import os
import threading
import time
from datetime import datetime, timezone
from typing import Any

FORMAT = 1
FOLDER = "rankwatch"
SEGMENT_BYTES = 1 << 20
SEGMENTS_KEPT = 16
HELD_BYTES = 256 << 10
JOB_ID_VARIABLE = "RANKWATCH_JOB_ID"

Json = dict[str, Any]


class Journal:
    """Appends entries to numbered files in the session folder, and never raises.

    The first file, which says what the process is, and the latest SEGMENTS_KEPT are kept. The
    current one stays open, so that a job which has run out of files can still be heard. What
    can't be written is held, up to HELD_BYTES, and goes with the next entry that can.
    """

    def __init__(self, session_dir: str, subject: Json) -> None:
        self.session_dir = session_dir
        self._pid = os.getpid()
        self._folder = os.path.join(session_dir, FOLDER)
        self._stem = os.path.join(self._folder, f"{time.time_ns()}-{self._pid}")
        self._header = json_line(
            {"format": FORMAT, "subject": {**subject, "pid": self._pid}, **identity()}
        )
        self._lock = threading.Lock()
        self._segment = 0
        self._size = 0
        self._held = b""
        self._fd: int | None = None
        self._opened: os.stat_result | None = None

    def write(self, kind: str, body: Json, attempt: int = 0) -> None:
        if os.getpid() != self._pid:
            return
        now = datetime.now(timezone.utc).isoformat()
        with contextlib.suppress(Exception), self._lock:
            line = json_line({"entry_time": now, "attempt": attempt, kind: body})
            # A full disk may still take a short line, such as how the process ends.
            if self._is_written(self._held + line) or (self._held and self._is_written(line)):
                self._held = b""
            elif len(self._held) + len(line) <= HELD_BYTES:
                self._held += line

    def _is_written(self, data: bytes) -> bool:
        try:
            return self._append(data)
        except OSError:
            return False

    def _append(self, data: bytes) -> bool:
        if self._fd is not None and (self._size >= SEGMENT_BYTES or not self._is_intact(self._fd)):
            self._end_segment(self._fd)
        if self._fd is None:
            os.makedirs(self._folder, exist_ok=True)
            self._fd = os.open(self._path(self._segment), os.O_WRONLY | os.O_CREAT, 0o644)
            self._opened = os.fstat(self._fd)
        if self._size == 0:
            data = self._header + data
        # A short write on a full disk is cut off again, so that no line stays torn.
        if os.pwrite(self._fd, data, self._size) < len(data):
            os.ftruncate(self._fd, self._size)
            return False
        self._size += len(data)
        return True

    def _is_ours(self, fd: int) -> bool:
        """The job may have closed it, and got the number again for a file of its own."""
        try:
            return self._opened is not None and os.path.samestat(os.fstat(fd), self._opened)
        except OSError:
            return False

    def _is_intact(self, fd: int) -> bool:
        return self._is_ours(fd) and os.fstat(fd).st_nlink > 0

    def _end_segment(self, fd: int) -> None:
        if self._is_ours(fd):
            os.close(fd)
        self._fd, self._size = None, 0
        self._segment += 1
        if self._segment > SEGMENTS_KEPT:
            with contextlib.suppress(OSError):
                os.unlink(self._path(self._segment - SEGMENTS_KEPT))

    def _path(self, segment: int) -> str:
        return f"{self._stem}.{segment}.jsonl"


def json_line(value: Json) -> bytes:
    # Protobuf refuses lone surrogates, which Python uses for undecodable file names.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "replace") + b"\n"


def identity() -> Json:
    try:
        with open("/proc/self/stat", "rb") as stat:
            start_ticks = int(stat.read().rpartition(b")")[2].split()[19])
        return {"start_ticks": start_ticks, "pid_namespace": os.stat("/proc/self/ns/pid").st_ino}
    except OSError:
        return {}
