"""The raylet's reasons for the end of its workers, from its event file.

Its other logs say "sending SIGKILL" of every worker. This file names only those that failed,
and those that its memory monitor chose.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.clock import now
from rankwatch_protos.v1.scene_pb2 import RayNotice

PATH = PurePosixPath("logs/events/event_RAYLET.log")
READ_BYTES = 1 << 20
TEXT_CHARACTERS = 400
FAILURE = re.compile(r"Worker PID: (\d{1,9}).{0,2000}?Worker exit detail: (.*)", re.DOTALL)
GUESSES = re.compile(
    r"\s{0,9}(Some common causes|There are some potential root causes).*", re.DOTALL
)
MEMORY_USE = re.compile(r"was ([\d.]+GB (?:used )?/ [\d.]+GB)")
THRESHOLD = re.compile(r"threshold of (?:\d+B \()?(\d+\.?\d*%?)")


@dataclass(frozen=True)
class Named:
    pid: int
    seconds: float
    """When Ray wrote it, since the epoch."""
    notice: RayNotice
    ray_node_id: str = ""


class RayEvents:
    def __init__(self, session: SessionFolder) -> None:
        self._session = session
        self._offset: int | None = None
        self.readable = False

    def read(self) -> list[Named]:
        if self.readable and self._session.size_of(*PATH.parts) == self._offset:
            return []
        try:
            with self._session.open_file(PATH) as fd:
                size = os.fstat(fd).st_size
                if self._offset is None or self._offset > size:  # New to us, or rotated.
                    self._offset = max(0, size - READ_BYTES)
                data = os.pread(fd, READ_BYTES, self._offset) if size > self._offset else b""
        except OSError:
            self.readable = False
            return []
        self.readable = True
        whole, newline, _ = data.rpartition(b"\n")
        self._offset += len(whole + newline) or READ_BYTES * (len(data) == READ_BYTES)
        return [named for line in whole.split(b"\n") if line for named in _parse(line)]


def _parse(line: bytes) -> list[Named]:
    try:
        event = json.loads(line)
        label, seconds = event["label"], float(event["timestamp"])
        ray_node_id = str(event.get("custom_fields", {}).get("node_id", ""))
        message = event["message"].replace("\\n", "\n").encode(errors="replace").decode()
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return []
    if label == "Out of Memory":
        # Older versions kill one worker at a time, and name it first.
        pids = re.findall(r"Selected to kill: .{0,2000}?pid=(\d{1,9})", message)
        pids = pids or re.findall(r"pid=(\d{1,9})", message)[:1]
        use, threshold = MEMORY_USE.search(message), THRESHOLD.search(message)
        text = f"the node's memory was at {use[1]}" if use else ""
        text += f", over the threshold of {threshold[1]}" if use and threshold else ""
        notice = RayNotice(memory_kill=True, text=text)
    elif label == "RAY_WORKER_FAILURE" and (match := FAILURE.search(message)):
        pids, notice = [match[1]], RayNotice(text=GUESSES.sub("", match[2])[:TEXT_CHARACTERS])
    else:
        return []
    notice.notice_time.CopyFrom(now())
    return [Named(int(pid), seconds, notice, ray_node_id) for pid in pids]
