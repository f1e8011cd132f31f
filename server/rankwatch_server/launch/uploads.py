"""Archives of working folders, kept by their hash. The server never unpacks one."""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import AsyncIterator, Collection
from pathlib import Path, PurePosixPath

from rankwatch_protos.limits import UPLOAD_BYTES
from rankwatch_protos.v1.job_pb2 import UploadWorkingDirResponse
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.errors import InvalidArgument, ResourceExhausted
from rankwatch_server.launch.archives import check_archive

KEPT_SECONDS = 24 * 3600


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)
        for scratch in filter(Path.is_dir, folder.iterdir()):  # Left by a crash.
            shutil.rmtree(scratch, ignore_errors=True)

    async def receive(self, chunks: AsyncIterator[bytes]) -> UploadWorkingDirResponse:
        digest, size = hashlib.sha256(), 0
        try:
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                draft = Path(scratch, "draft")
                with draft.open("wb") as file:
                    async for chunk in chunks:
                        size += len(chunk)
                        if size > UPLOAD_BYTES:
                            limit = format_bytes(UPLOAD_BYTES)
                            raise ResourceExhausted(f"the working folder's archive is over {limit}")
                        digest.update(chunk)
                        await asyncio.to_thread(file.write, chunk)
                    file.flush()
                    await asyncio.to_thread(os.fsync, file.fileno())
                await asyncio.to_thread(check_archive, draft)
                draft.replace(self._path(digest.hexdigest()))
        except OSError as error:
            raise ResourceExhausted(
                f"the server can't store the upload: {error.strerror}"
            ) from error
        return UploadWorkingDirResponse(upload_id=digest.hexdigest(), size_bytes=size)

    def require_member(self, upload_id: str, path: str) -> None:
        if not re.fullmatch("[0-9a-f]{64}", upload_id) or not self._path(upload_id).exists():
            raise InvalidArgument(
                f"upload_id: the server has no {upload_id!r}; upload the folder again"
            )
        with zipfile.ZipFile(self._path(upload_id)) as archive:
            if str(PurePosixPath(path)) not in archive.namelist():
                raise InvalidArgument(f"path: the uploaded folder has no file {path!r}")
        with contextlib.suppress(OSError):
            os.utime(self._path(upload_id))  # So that it outlasts the launch that is under way.

    def read(self, upload_id: str) -> bytes:
        return self._path(upload_id).read_bytes()

    def prune(self, in_use: Collection[str]) -> None:
        for path in self._folder.glob("*.zip"):
            if path.stem not in in_use and time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink(missing_ok=True)

    def _path(self, upload_id: str) -> Path:
        return self._folder / f"{upload_id}.zip"
