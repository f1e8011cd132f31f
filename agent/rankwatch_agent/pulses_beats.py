"""Reads the files in which workers leave their latest Beat. Nothing in them is trusted."""

import contextlib
import json
import math
import os
import re
import zlib
from pathlib import PurePosixPath
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from rankwatch_agent.namespaces import Inner
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1.pulse_pb2 import Beat

FORMAT = 1
FOLDER = "rankwatch-beats"
FILE_NAME = re.compile(r"([0-9]{1,20})-([0-9]{1,9})-([0-9]{1,20})")
LARGEST_BYTES = 128 << 10
MOST_GROUPS = 256
MOST_FRAMES = 64
LONGEST_TEXT = 300
# Three centuries, and more collectives than they would hold.
MOST_SECONDS = 1e10
LARGEST_COUNT = 1 << 53
MOST_SWEPT = 1000


class Torn(Exception):
    """The file was read in the middle of a write."""


def read_beat(session: SessionFolder, inner: Inner, start_ticks: int) -> Beat | None:
    """We name the file, so none can speak for an earlier owner of the pid, or for its namesake in
    another container. ValueError says why it is refused."""
    path = PurePosixPath(FOLDER, f"{inner.namespace}-{inner.pid}-{start_ticks}")
    try:
        with session.open_file(path) as fd:
            data = os.read(fd, LARGEST_BYTES)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ValueError(error.strerror or "it is not a regular file") from None
    line = data[9 : data.find(b"\n") + 1]
    if not line or data[:8] != b"%08x" % zlib.crc32(line):
        raise Torn
    return _parse(line)


def sweep(session: SessionFolder) -> None:
    """Removes the files of processes that have ended."""
    with contextlib.suppress(OSError):
        for name in session.list_folder(FOLDER)[:MOST_SWEPT]:
            match = FILE_NAME.fullmatch(name)
            if not match or (namespace := int(match[1])) not in session.namespaces:
                continue
            if session.census.find(Inner(namespace, int(match[2])), int(match[3])) is None:
                with contextlib.suppress(OSError):
                    session.remove_file(PurePosixPath(FOLDER, name))


def _parse(line: bytes) -> Beat:
    beat = Beat()
    try:
        content = json.loads(line)
        version = int(content["format"])
        if version == FORMAT:
            del content["beat"].get("groups", [])[MOST_GROUPS:]
            del content["beat"].get("stack", [])[MOST_FRAMES:]
            _check(beat := _from_json(content["beat"]))
    except Exception:  # Bad JSON raises several types, depending on protobuf's version.
        raise ValueError("its content makes no sense") from None
    if version != FORMAT:
        raise ValueError(f"it has format {version}; upgrade the agent")
    return beat


def _from_json(fields: dict[str, Any]) -> Beat:
    try:
        return Beat(**fields)  # Far quicker, but it refuses what a later hook may add.
    except (TypeError, ValueError):
        return json_format.ParseDict(fields, Beat(), ignore_unknown_fields=True)


def _check(beat: Beat) -> None:
    if any(group.completed > group.entered for group in beat.groups):
        raise ValueError
    parts: list[Message] = [beat, beat.spent, *beat.groups, *beat.stack]
    for part in parts:
        for field, value in part.ListFields():
            if isinstance(value, float):
                if not (math.isfinite(value) and 0 <= value <= MOST_SECONDS):
                    raise ValueError
            elif isinstance(value, int):
                if not 0 <= value <= LARGEST_COUNT:
                    raise ValueError
            elif isinstance(value, str) and not (
                len(value) <= LONGEST_TEXT and value.isprintable()
            ):
                shown = (c if c.isprintable() else "?" for c in value[:LONGEST_TEXT])
                setattr(part, field.name, "".join(shown))
