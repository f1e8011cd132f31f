"""Finds drivers by the log file that Ray opens for each, whoever started them."""

import itertools
import re

from rankwatch_agent import procfs
from rankwatch_agent.namespaces import Inner
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.sessions import SessionFolder

DRIVER_LOG = re.compile(r"python-core-driver-[0-9a-f]+_(\d+)\.log")


class DriverFinder:
    """For one session."""

    def __init__(self, session: SessionFolder) -> None:
        self._session = session
        self._seen: set[str] = set()

    def find(self, table: ProcessTable) -> None:
        names = self._session.list_if_changed("logs") or []
        new = [m for name in names if name not in self._seen and (m := DRIVER_LOG.fullmatch(name))]
        census, namespaces = self._session.census, self._session.namespaces
        if new and namespaces != {procfs.pid_namespace()}:
            census.take()
        for match, namespace in itertools.product(new, namespaces):
            self._seen.add(match[0])
            pid = census.get(Inner(namespace, int(match[1])))
            # The pid may since have gone to another process.
            if pid and (stat := procfs.read_stat(pid)) and procfs.has_open(pid, match[0]):
                table.add_driver(stat, self._session.id)

    def close(self) -> None:
        self._session.close()
