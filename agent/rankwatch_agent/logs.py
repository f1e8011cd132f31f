"""Reads parts of Ray's log files for the server, and the last words of a dead process."""

import os
from collections.abc import Iterable
from pathlib import PurePosixPath

from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1.agent_pb2 import LogData, ReadLog
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_DRIVER,
    PROCESS_ROLE_GCS,
    PROCESS_ROLE_RAYLET,
    ProcessExit,
)

CHUNK_BYTES = 256 << 10
TAIL_BYTES = 1 << 20
LAST_WORDS_READ_BYTES = 64 << 10
# Enough for a crash's native and Python stacks, and what came just before.
LAST_WORDS_CHARACTERS = 16_000
LINE_CHARACTERS = 500
FIXED_NAMES = {
    PROCESS_ROLE_DRIVER: "job-driver-{job_id}.log",
    PROCESS_ROLE_GCS: "gcs_server.err",
    PROCESS_ROLE_RAYLET: "raylet.err",
}


def read_log(sessions: Iterable[SessionFolder], request: ReadLog) -> LogData:
    """Raises OSError for a file that is missing or is not one of Ray's logs."""
    # The path is the writer's own, with links resolved, so only its end is sure to match ours.
    error: OSError = PermissionError("its Ray session has gone, or the agent does not see it")
    # Each container of a cluster has a folder of that name.
    for session in reversed(list(sessions)):
        _, found, name = request.path.partition(f"/{session.id}/logs/")
        if found:
            try:
                with session.open_file(PurePosixPath(f"logs/{name}")) as fd:
                    return _read(fd, request)
            except FileNotFoundError as missing:
                error = missing
    raise error


def read_last_words(session: SessionFolder, process: ProcessExit, job_id: str) -> str | None:
    """The end of a dead process's standard error, or None if that can't be found."""
    try:
        name = FIXED_NAMES.get(process.role, "").format(job_id=job_id)
        name = name or _workers_log(session, process.pid)
        with session.open_file(PurePosixPath("logs", name)) as fd:
            start = max(0, os.fstat(fd).st_size - LAST_WORDS_READ_BYTES)
            lines = os.pread(fd, LAST_WORDS_READ_BYTES, start).decode(errors="replace").splitlines()
    except (OSError, ValueError):
        return None
    text = "\n".join(map(_shortened, lines[1:] if start and len(lines) > 1 else lines))
    if len(text) <= LAST_WORDS_CHARACTERS:
        return text
    return text[-LAST_WORDS_CHARACTERS - 1 :].partition("\n")[2]


def _workers_log(session: SessionFolder, pid: int) -> str:
    """Raises ValueError unless there is one."""
    names = [name for name in session.list_folder("logs") if name.endswith(f"-{pid}.err")]
    if len(session.namespaces) > 1 and len(names) > 1:
        raise ValueError("it may be that of a namesake in another container")
    return max(names, key=lambda name: name.split("-")[-2])  # A pid may come again, in a later job.


def _shortened(line: str) -> str:
    """Cuts fall between words, since the server would not know half of a secret."""
    if len(line) <= LINE_CHARACTERS:
        return line
    return line[: LINE_CHARACTERS + 1].rpartition(" ")[0] or line[:LINE_CHARACTERS]


def _read(fd: int, request: ReadLog) -> LogData:
    size = os.fstat(fd).st_size
    offset = request.offset
    if request.HasField("tail_lines"):
        offset = _start_of_tail(fd, size, request.tail_lines)
    elif offset > size:
        offset = 0  # Ray has rotated the file.
    return LogData(offset=offset, data=os.pread(fd, CHUNK_BYTES, offset), size_bytes=size)


def _start_of_tail(fd: int, size: int, lines: int) -> int:
    if lines == 0:
        return size
    start = max(0, size - TAIL_BYTES)
    pieces = os.pread(fd, size - start, start).removesuffix(b"\n").rsplit(b"\n", lines)
    return start + len(pieces[0]) + 1 if len(pieces) > lines else start
