"""Follows the journals that the hook writes in one session folder."""

import re

from rankwatch_agent.journal_reader import FOLDER, JournalReader, Look
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.spool import Position, Spool
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.process_pb2 import ProcessExit
from rankwatch_protos.v1.scene_pb2 import Scene

FILE_NAME = re.compile(r"(\d+-\d+)\.(\d{1,9})\.jsonl")
# Far more than hooks write. They bound the time that a flood of files can take.
MOST_JOURNALS = 4096
MOST_SEGMENTS = 64
UNREAD, FINISHED = Position(), Position(finished=True)


class SessionJournals:
    """The journals of one session whose writers have not been reported as ended."""

    def __init__(
        self, session: SessionFolder, spool: Spool, look: Look = lambda reader, entry: None
    ) -> None:
        self.session = session
        self._look = look
        self.readers: dict[str, JournalReader] = {}
        self._spool = spool
        self._positions = spool.positions(session.path)
        self._names: list[str] = []
        self.problem = ""

    def read(self) -> None:
        self._find_files()
        for reader in self.readers.values():
            reader.read()

    def finish(self, reader: JournalReader, ended: ProcessExit, scene: Scene | None = None) -> None:
        """Spools the rest of a journal, and then its writer's exit."""
        self._find_files()
        reader.read(to_the_end=True)
        reader.add(AgentEvent(exit=ended, scene=scene))
        reader.finish()
        self._positions[reader.name] = FINISHED
        del self.readers[reader.name]

    def _find_files(self) -> None:
        # Names begin with the time, so a controller's entries come before its workers'.
        listed = self.session.list_if_changed(FOLDER)
        if listed is None and not (self.problem and len(self.readers) < MOST_JOURNALS):
            return
        if listed is not None:
            # A session keeps the files of all its jobs.
            self._names = sorted(name for name in listed if not self._position_in(name).finished)
        self.problem = ""
        for file_name in self._names:
            position = self._position_in(file_name)
            if not position.finished and (match := FILE_NAME.fullmatch(file_name)):
                self._note_file(match[1], int(match[2]), position)

    def _position_in(self, file_name: str) -> Position:
        return self._positions.get(file_name.partition(".")[0], UNREAD)

    def _note_file(self, name: str, segment: int, position: Position) -> None:
        if name not in self.readers:
            if len(self.readers) >= MOST_JOURNALS:
                self.problem = (
                    f"{self.session.id} has over {MOST_JOURNALS:,} open journals; the rest wait"
                )
                return
            self.readers[name] = JournalReader(
                self.session, self._spool, name, position, self._look
            )
        segments = self.readers[name].segments
        segments.add(segment)
        if len(segments) > MOST_SEGMENTS:
            segments.remove(min(segments))
