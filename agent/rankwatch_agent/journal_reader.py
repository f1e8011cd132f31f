"""Reads one journal. A user wrote it, so nothing in it is trusted."""

import dataclasses
import logging
import os
from collections.abc import Callable
from pathlib import PurePosixPath

from google.protobuf import json_format
from google.protobuf.message import Message

from rankwatch_agent import procfs
from rankwatch_agent.owners import Forged, find_writer
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.spool import Position, Spool
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.journal_pb2 import JournalEntry, JournalHeader, Subject
from rankwatch_protos.v1.scene_pb2 import Scene

log = logging.getLogger(__name__)

FORMAT = 1
FOLDER = "rankwatch"
# Longer than any line that the hook writes.
READ_BYTES = 512 << 10
HEADER_BYTES = 4096
# The hook stays far below each of these. They bound the time that a forged journal can take.
SEGMENT_BYTES = 4 << 20
MOST_BAD_LINES = 1000
TURN_BYTES = 1 << 20
# An entry's time alone is longer.
SHORTEST_LINE_BYTES = 20
MOST_RANKS = 1_000_000
LAST_ENTRIES = ("driver_ended", "run_ended", "worker_released")

Look = Callable[["JournalReader", JournalEntry], Scene | None]
"""Gives the scene to send with an entry, if it calls for one."""


class JournalReader:
    """One process's journal: numbered files, each a header and then entries."""

    def __init__(
        self, session: SessionFolder, spool: Spool, name: str, position: Position, look: Look
    ) -> None:
        self.session = session
        self.name = name
        self.header: JournalHeader | None = None
        self.owner = -1
        """The user whose file gave the header."""
        self.writer: tuple[int, int] | None = None
        """Our pid for its process, and the start time. None if it was not found."""
        self.segments: set[int] = set()
        self.problem = ""
        self._spool = spool
        self._position = position
        self._refused = False
        self._bad_lines = 0
        self._read_bytes = 0
        self._look = look
        self.has_signed_off = False
        """Its work has ended, so whatever happens to its process next is no fault."""

    @property
    def is_foreign(self) -> bool:
        """Its writer is in a pid namespace that we can't see into, so it may be alive or not."""
        if self.header is None or self.writer is not None:
            return False
        return self.header.pid_namespace not in self.session.namespaces

    @property
    def start_seconds(self) -> int:
        return int(self.name.partition("-")[0]) // 10**9

    def read(self, *, to_the_end: bool = False) -> None:
        """Spools the lines that are new. Unless `to_the_end`, a full spool holds them up, and a
        long journal takes several turns."""
        turn_end = self._read_bytes + TURN_BYTES
        while not self._refused and (
            to_the_end or (not self._spool.full and self._read_bytes < turn_end)
        ):
            # A later file shows that this one is complete, so look for it first.
            later = min((n for n in self.segments if n > self._position.segment), default=None)
            try:
                if self._read_some():
                    continue
            except OSError as error:  # It may pass, as a lack of file descriptors does.
                self._complain(str(error))
                return
            if later is None or self._refused:
                return
            self._move(Position(later, 0))

    def add(self, event: AgentEvent) -> None:
        """Spools something that happened to the writer, or to one of its children."""
        if self.header is not None:
            event.session_id = self.session.id
            event.subject.CopyFrom(self.header.subject)
            self._spool.append(event)

    def set_writer(self, pid: int) -> None:
        assert self.header is not None
        self.writer = pid, self.header.start_ticks
        if self.header.pid_namespace != procfs.pid_namespace():
            self.header.subject.host_pid = pid

    def finish(self) -> None:
        self._move(dataclasses.replace(self._position, finished=True))

    def _read_some(self) -> bool:
        name = f"{self.name}.{self._position.segment}.jsonl"
        is_followed = self.header is not None and not self.problem
        if is_followed and self.session.size_of(FOLDER, name) == self._position.offset:
            return False
        path = PurePosixPath(FOLDER, name)
        try:
            with self.session.open_file(path) as fd:
                if (self.header or self._read_header(fd, path)) is None:
                    return False
                if os.fstat(fd).st_size > SEGMENT_BYTES:
                    self._give_up("it is larger than any that the hook writes")
                    return False
                data = os.pread(fd, READ_BYTES, self._position.offset)
        except FileNotFoundError:
            return False
        self.problem = ""
        whole, newline, _ = data.rpartition(b"\n")
        if not newline and len(data) < READ_BYTES:
            return False
        lines = whole.split(b"\n") if newline else []
        for line in lines[1:] if self._position.offset == 0 else lines:
            entry = JournalEntry()
            if len(line) < SHORTEST_LINE_BYTES or not (_parse(line, entry) and _is_sane(entry)):
                self._note_bad_line()
                if self._refused:
                    return False
            elif entry.WhichOneof("kind"):
                self.has_signed_off |= entry.WhichOneof("kind") in LAST_ENTRIES
                self.add(AgentEvent(entry=entry, scene=self._look(self, entry)))
        taken = len(whole) + 1 if newline else len(data)
        self._read_bytes += taken
        self._move(Position(self._position.segment, self._position.offset + taken))
        return True

    def _note_bad_line(self) -> None:
        self._bad_lines += 1
        if self._bad_lines == 1:  # Not what is wrong with it, which would quote the job's text.
            log.warning("skipped a line of journal %s of %s", self.name, self.session.id)
        elif self._bad_lines > MOST_BAD_LINES:
            self._give_up(f"over {MOST_BAD_LINES:,} of its lines make no sense")

    def _read_header(self, fd: int, path: PurePosixPath) -> JournalHeader | None:
        line, newline, _ = os.pread(fd, HEADER_BYTES, 0).partition(b"\n")
        if not newline and len(line) < HEADER_BYTES:
            return None
        header = JournalHeader()
        parsed, self.owner = _parse(line, header), os.fstat(fd).st_uid
        if header.format > FORMAT:
            self._give_up(f"it has format {header.format}; upgrade the agent")
        elif not (parsed and _is_sane_subject(header.subject)):
            self._give_up("its first line is no header")
        else:
            self._accept(header, path)
        return self.header

    def _accept(self, header: JournalHeader, path: PurePosixPath) -> None:
        try:
            pid = find_writer(self.session, path, header, self.owner)
        except Forged as error:
            self._give_up(str(error))
            return
        header.subject.ClearField("host_pid")
        self.header = header
        if pid is not None:
            self.set_writer(pid)

    def _give_up(self, reason: str) -> None:
        self._refused = True
        self._complain(reason)

    def _complain(self, reason: str) -> None:
        problem = f"can't read journal {self.name} of {self.session.id}: {reason}"
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem

    def _move(self, position: Position) -> None:
        self._position = position
        self._spool.set_position(self.session.path, self.name, position)


def _is_sane_subject(subject: Subject) -> bool:
    """Its ids end up in the daemons' own logs."""
    return subject.pid > 0 and (subject.job_id + subject.run_id).isprintable()


def _is_sane(entry: JournalEntry) -> bool:
    """The server walks the ranks of a world."""
    return entry.attempt_requested.world_size <= MOST_RANKS


def _parse(line: bytes, message: Message) -> bool:
    try:
        json_format.Parse(line.decode(), message, ignore_unknown_fields=True)
    except Exception:  # Bad JSON raises several types, depending on protobuf's version.
        return False
    return True
