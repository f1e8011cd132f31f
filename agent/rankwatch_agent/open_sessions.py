"""Which session folders the agent holds. Two containers can each have one under the same path."""

import contextlib
import re
import time
from collections.abc import Callable, Sequence

from rankwatch_agent import procfs
from rankwatch_agent.owners import open_session
from rankwatch_agent.raylets import Raylet
from rankwatch_agent.sessions import SessionFolder
from rankwatch_agent.spool import Spool

ENDED_SESSIONS_KEPT = 16
# Holding a dead container's folder keeps its memory or its volume from being freed.
DEAD_CONTAINER_SECONDS = 300.0
# The spool knows a session by its path, after its pid namespace if that is not the agent's.
NOTE = re.compile(r"(?:(\d+):)?(.*)", re.DOTALL)


class OpenSessions:
    def __init__(self, spool: Spool, clock: Callable[[], float] = time.monotonic) -> None:
        self._spool = spool
        self._clock = clock
        self._own = procfs.pid_namespace()
        self.folders: list[SessionFolder] = []
        """Oldest first."""
        self._by_raylet: dict[tuple[int, str, str], SessionFolder] = {}
        self._closing: dict[SessionFolder, float] = {}
        self._notes = dict.fromkeys(spool.sessions())
        for namespace, path in map(self._parse, self._notes):
            # It may be another container's, and open again once its raylet is found.
            with contextlib.suppress(OSError):
                folder = open_session(path)
                folder.namespaces, folder.has_raylet = {namespace}, False
                self._add(folder)

    def follow(self, raylets: Sequence[Raylet]) -> None:
        earlier, self._by_raylet = self._by_raylet, {}
        for raylet in raylets:
            key = raylet.pid, raylet.session_dir, raylet.node_id
            with contextlib.suppress(OSError):  # The sample says that it can't be read.
                self._by_raylet[key] = earlier.get(key) or self._open(raylet)
        for folder in list(self.folders):
            had_raylet, folder.has_raylet = folder.has_raylet, folder in self._by_raylet.values()
            if folder.has_raylet:
                self._closing.pop(folder, None)
            elif had_raylet and not folder.is_in_our_mounts():
                self._closing[folder] = self._clock() + DEAD_CONTAINER_SECONDS
        for folder in [f for f, moment in self._closing.items() if moment <= self._clock()]:
            self._close(folder)
        self._drop_oldest()

    def close(self) -> None:
        for folder in list(self.folders):
            self._close(folder)

    def _open(self, raylet: Raylet) -> SessionFolder:
        folder = self._add(open_session(raylet.session_dir, raylet))
        for note in self._notes_of(folder) - self._notes.keys():
            self._notes[note] = None
            self._spool.remember_session(note)
        return folder

    def _add(self, folder: SessionFolder) -> SessionFolder:
        known = next((known for known in self.folders if known.inode == folder.inode), None)
        if known is None:
            self.folders.append(folder)
            return folder
        known.namespaces |= folder.namespaces
        known.ray_node_ids |= folder.ray_node_ids
        folder.close()
        return known

    def _drop_oldest(self) -> None:
        for folder in [f for f in self.folders if not f.has_raylet][:-ENDED_SESSIONS_KEPT]:
            self._close(folder)
        # Positions in journals outlast the folder, since a container may come back with it.
        in_use = {note for folder in self.folders for note in self._notes_of(folder)}
        for note in [note for note in self._notes if note not in in_use][:-ENDED_SESSIONS_KEPT]:
            del self._notes[note]
            path = self._parse(note)[1]
            is_last = all(self._parse(other)[1] != path for other in self._notes)
            # Forgetting a bare path forgets the positions too.
            for name in {note, path} if is_last else {note} - {path}:
                self._spool.forget_session(name)

    def _close(self, folder: SessionFolder) -> None:
        self.folders.remove(folder)
        self._closing.pop(folder, None)
        folder.close()

    def _notes_of(self, folder: SessionFolder) -> set[str]:
        return {f"{n}:" * (n != self._own) + folder.path for n in folder.namespaces}

    def _parse(self, note: str) -> tuple[int, str]:
        match = NOTE.fullmatch(note)
        assert match is not None
        return int(match[1] or self._own), match[2]
