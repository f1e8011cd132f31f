"""Ray's session folders, which are the only files that the agent reads on request."""

import contextlib
import itertools
import json
import os
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from rankwatch_agent import procfs
from rankwatch_agent.namespaces import Census

# A folder's modification time can stand still across two changes that are close together.
RECENT_NANOSECONDS = 2_000_000_000
CONTROL_FOLDER = "rankwatch-control"
MOST_LISTED = 200_000


class SessionFolder:
    """Held open, so that it stays readable after its raylet has gone from /proc.

    Users write in it while the agent may be root, so no link below it is followed.
    """

    def __init__(self, path: str, open_at: str) -> None:
        self.path = path
        self.id = os.path.basename(path)
        self._fd = os.open(open_at, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        found = os.fstat(self._fd)
        self.owner, self.inode = found.st_uid, (found.st_dev, found.st_ino)
        self._listed: dict[str, int] = {}
        self.namespaces = {procfs.pid_namespace()}
        """The pid namespaces of the raylets that have used it."""
        self.ray_node_ids: set[str] = set()
        self.has_raylet = True
        self.census = Census()

    def is_only_for(self, namespace: int) -> bool:
        """A namespace's number goes to another once its last process has ended."""
        is_current = self.has_raylet or namespace == procfs.pid_namespace()
        return is_current and self.namespaces == {namespace}

    def is_in_our_mounts(self) -> bool:
        try:
            found = os.stat(self.path)
        except OSError:
            return False
        return (found.st_dev, found.st_ino) == self.inode

    def close(self) -> None:
        # A request that is still under way must fail, and not use the number's next owner.
        fd, self._fd = self._fd, -1
        os.close(fd)

    def list_folder(self, folder: str) -> list[str]:
        with self._open(PurePosixPath(folder), os.O_DIRECTORY) as fd, os.scandir(fd) as entries:
            return [entry.name for entry in itertools.islice(entries, MOST_LISTED)]

    def list_if_changed(self, folder: str) -> list[str] | None:
        """The names in a subfolder, or None if it is missing or as it was at the last call."""
        try:
            changed = os.stat(folder, dir_fd=self._fd, follow_symlinks=False).st_mtime_ns
            if self._listed.get(folder) == changed:
                return None
            names = self.list_folder(folder)
        except OSError:
            return None
        if abs(time.time_ns() - changed) > RECENT_NANOSECONDS:
            self._listed[folder] = changed
        return names

    def size_of(self, *names: str) -> int | None:
        """Far quicker than opening the file. The names are the agent's own choice."""
        opened = [self._fd]
        try:
            for name in names[:-1]:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY
                opened.append(os.open(name, flags, dir_fd=opened[-1]))
            found = os.stat(names[-1], dir_fd=opened[-1], follow_symlinks=False)
        except OSError:
            return None
        finally:
            for fd in opened[1:]:
                os.close(fd)
        return found.st_size if stat.S_ISREG(found.st_mode) and found.st_nlink == 1 else None

    def write_control(self, name: str, content: Mapping[str, object]) -> None:
        """Leaves a file for hooks, whole or not at all. `name` is the agent's own choice."""
        with contextlib.suppress(FileExistsError):
            os.mkdir(CONTROL_FOLDER, dir_fd=self._fd)
        with self._open(PurePosixPath(CONTROL_FOLDER), os.O_DIRECTORY) as folder:
            with contextlib.suppress(PermissionError):
                os.fchmod(folder, 0o755)  # Whatever the agent's umask.
            draft = f".{os.urandom(8).hex()}"
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder)
            try:
                with open(fd, "w") as file:
                    os.fchmod(fd, 0o644)
                    json.dump(content, file)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise

    def remove_control(self, name: str) -> None:
        self.remove_file(PurePosixPath(CONTROL_FOLDER, name))

    def remove_file(self, relative: PurePosixPath) -> None:
        with (
            contextlib.suppress(FileNotFoundError),
            self._open(relative.parent, os.O_DIRECTORY) as folder,
        ):
            os.unlink(relative.name, dir_fd=folder)

    @contextlib.contextmanager
    def open_file(self, relative: PurePosixPath) -> Iterator[int]:
        with self._open(relative, os.O_NONBLOCK | os.O_NOCTTY) as fd:
            found = os.fstat(fd)
            if not stat.S_ISREG(found.st_mode):
                raise PermissionError(f"{relative} is not a regular file")
            if found.st_nlink > 1:
                raise PermissionError(f"{relative} is a hard link, so it may not be Ray's")
            # Someone may have moved it here without being able to read it.
            is_private = found.st_uid != self.owner and not found.st_mode & stat.S_IROTH
            if is_private and relative.parts[0] == "logs":
                raise PermissionError(f"{relative} is another user's, and not Ray's")
            yield fd

    @contextlib.contextmanager
    def _open(self, relative: PurePosixPath, flags: int) -> Iterator[int]:
        if relative.is_absolute() or ".." in relative.parts:
            raise PermissionError(f"{relative} is outside Ray's session folder")
        with contextlib.ExitStack() as opened:
            fd = self._fd
            for depth, name in enumerate(relative.parts, 1):
                kind = flags if depth == len(relative.parts) else os.O_DIRECTORY
                fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | kind, dir_fd=fd)
                opened.callback(os.close, fd)
            yield fd
