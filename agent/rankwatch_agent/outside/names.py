"""What the names of a session's files say: whose a log is, and who has a hook."""

import contextlib
import functools
import re
from dataclasses import dataclass

from rankwatch_agent.journal_reader import FOLDER
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1.process_pb2 import LogFiles

OUTPUT = re.compile(r"worker-([0-9a-f]{56})-([0-9a-f]{8})-([1-9][0-9]{0,8})\.out")
DRIVER = re.compile(r"python-core-driver-([0-9a-f]{8})f{48}_([1-9][0-9]{0,8})\.log")
JOURNAL = re.compile(r"([0-9]{1,20})-([0-9]{1,9})\.0\.jsonl")
# A journal with the same pid that began further from a log's time is another process's.
NEAR_NANOSECONDS = 3600 * 10**9


@dataclass(frozen=True)
class Identity:
    worker_id: str
    ray_job_id: str
    pid: int

    def logs(self, session: SessionFolder) -> LogFiles:
        stem = f"{session.path}/logs/worker-{self.worker_id}-{self.ray_job_id}-{self.pid}"
        return LogFiles(stdout_path=f"{stem}.out", stderr_path=f"{stem}.err")


class Names:
    """Each folder is listed when it is first needed, and once. Listing raises OSError."""

    def __init__(self, session: SessionFolder) -> None:
        self._session = session

    def identity(self, worker_id: str) -> Identity | None:
        return self._identities.get(worker_id)

    def driver_pid(self, ray_job_id: str) -> int | None:
        matches = filter(None, map(DRIVER.fullmatch, self._logs))
        return next((int(match[2]) for match in matches if match[1] == ray_job_id), None)

    def has_journal(self, pid: int, nanoseconds: int) -> bool:
        return any(abs(at - nanoseconds) < NEAR_NANOSECONDS for at in self._journals.get(pid, ()))

    @functools.cached_property
    def _logs(self) -> list[str]:
        return self._session.list_folder("logs")

    @functools.cached_property
    def _identities(self) -> dict[str, Identity]:
        matches = filter(None, map(OUTPUT.fullmatch, self._logs))
        return {match[1]: Identity(match[1], match[2], int(match[3])) for match in matches}

    @functools.cached_property
    def _journals(self) -> dict[int, list[int]]:
        began: dict[int, list[int]] = {}
        with contextlib.suppress(FileNotFoundError):
            for match in filter(None, map(JOURNAL.fullmatch, self._session.list_folder(FOLDER))):
                began.setdefault(int(match[2]), []).append(int(match[1]))
        return began
