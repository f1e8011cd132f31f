"""Finds what another process calls a path, even if it runs in another container."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Literal

from rankwatch_agent import procfs

MOST_LINKS = 40


def path_seen_by(pid: int, path: str) -> str:
    """Raises OSError if we may not look there."""
    root = _root(pid, path)
    return "/".join([root, *_resolve(root, path)]) or "/"


@contextlib.contextmanager
def folder_seen_by(pid: int, path: str) -> Iterator[str]:
    """The same for a folder, held so that no link put in the way meanwhile can lead outside."""
    root = _root(pid, path)
    with contextlib.ExitStack() as opened:
        fd = os.open(f"{root}/", os.O_PATH | os.O_DIRECTORY)
        opened.callback(os.close, fd)
        for name in _resolve(root, path):
            fd = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            opened.callback(os.close, fd)
        yield f"/proc/self/fd/{fd}"


def _root(pid: int, path: str) -> str:
    root = f"/proc/{pid}/root"
    try:
        os.stat(root)
    except PermissionError:
        # Our own path of that name will do only if the same thing is mounted there.
        if (theirs := _source(pid, path)) is None or theirs != _source("self", path):
            raise
        return ""
    return root


def _source(pid: int | Literal["self"], path: str) -> tuple[str, PurePosixPath] | None:
    """The device, and the place on it."""
    wanted = PurePosixPath(path)
    above = [mount for mount in procfs.read_mounts(pid) if wanted.is_relative_to(mount.point)]
    if not above:
        return None
    mount = max(reversed(above), key=lambda mount: len(mount.point))
    return mount.device, mount.root / wanted.relative_to(mount.point)


def _resolve(root: str, path: str) -> list[str]:
    """The kernel would follow an absolute link from our root, and not from this one."""
    done: list[str] = []
    left, links = path.split("/"), 0
    while left:
        name = left.pop(0)
        if name == "..":
            del done[-1:]
        elif name not in ("", "."):
            try:
                target = os.readlink("/".join([root, *done, name]))
            except OSError:
                done.append(name)
                continue
            if (links := links + 1) > MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            done, left = [] if target.startswith("/") else done, [*target.split("/"), *left]
    return done
