"""Whose word counts. The agent may be root, and must do for a user only what that user could."""

import contextlib
import errno
import os
import re
import stat
from pathlib import PurePosixPath

from rankwatch_agent import procfs
from rankwatch_agent.namespaces import Inner, locate
from rankwatch_agent.raylets import Raylet
from rankwatch_agent.roots import folder_seen_by
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1.journal_pb2 import JournalHeader

SESSION_NAME = re.compile(r"session_[\w.:+-]+")


class Forged(Exception):
    """A journal names a live process that its writer has no say over."""


def open_session(path: str, raylet: Raylet | None = None) -> SessionFolder:
    """Any process can take a raylet's name and arguments, so the folder must be its user's own.
    With no raylet, it is one that had passed that test before. Raises OSError."""
    above, name = os.path.split(path)
    if not (path.startswith("/") and SESSION_NAME.fullmatch(name)):
        raise PermissionError(errno.EACCES, "it is no session folder of Ray's")
    if raylet is None:
        return SessionFolder(path, path)
    if (inner := locate(raylet.pid)) is None:
        raise ProcessLookupError(errno.ESRCH, "its raylet has gone")
    if not inner.namespace:
        raise PermissionError(errno.EACCES, "its raylet's pid namespace is closed to the agent")
    with folder_seen_by(raylet.pid, above) as folder:
        session = SessionFolder(path, f"{folder}/{name}")
    if _user_of(raylet.pid) not in (0, session.owner):
        session.close()
        raise PermissionError(errno.EACCES, "it does not belong to its raylet's user")
    session.namespaces, session.ray_node_ids = {inner.namespace}, {raylet.node_id}
    return session


def find_writer(
    session: SessionFolder, journal: PurePosixPath, header: JournalHeader, file_owner: int
) -> int | None:
    """Our pid for the process that a journal names, or None if none such runs. Raises Forged."""
    inner = Inner(header.pid_namespace, header.subject.pid)
    pid = session.census.find(inner, header.start_ticks)
    if pid is None:
        return None
    if not may_signal(file_owner, pid):
        objection = "it names another user's process"
    elif not (session.is_only_for(inner.namespace) or _writes(pid, session, journal)):
        objection = "it names a process outside its container"
    else:
        return pid
    if procfs.is_running(pid, header.start_ticks):
        raise Forged(objection)
    return None


def may_signal(user: int, pid: int) -> bool:
    return user == 0 or user in procfs.read_users(pid)


def _writes(pid: int, session: SessionFolder, journal: PurePosixPath) -> bool:
    """The hook keeps the latest file of its journal open."""
    stem = journal.name.partition(".")[0]
    for name, link in procfs.open_files(pid):
        if name.startswith(f"{stem}."):
            with contextlib.suppress(OSError), session.open_file(journal.with_name(name)) as fd:
                return os.path.samestat(os.fstat(fd), os.stat(link))
    return False


def _user_of(pid: int) -> int | None:
    """None for a set-user-ID program, which anyone can start with any name and arguments."""
    with contextlib.suppress(OSError):
        if os.stat(f"/proc/{pid}/exe").st_mode & stat.S_ISUID:
            return None
    users = set(procfs.read_users(pid))
    return users.pop() if len(users) == 1 else None
