"""Packs a working folder into a zip archive. The same files always give the same bytes."""

import io
import shutil
import zipfile
from collections import Counter
from pathlib import Path

from rankwatch.errors import InvalidInput, LimitExceeded
from rankwatch.folder import list_files, unreadable
from rankwatch_protos.limits import UNPACKED_BYTES, UPLOAD_BYTES
from rankwatch_protos.wording.units import format_bytes


def pack(folder: Path, entry_path: str) -> bytes:
    """The entrypoint's file is packed even if it is ignored."""
    sizes = {folder / entry_path: _size(folder / entry_path)}
    total = 0
    for path in list_files(folder):
        sizes[path] = _size(path)
        total += sizes[path]
        if total > UNPACKED_BYTES:
            raise _too_large(folder, sizes)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sizes:
            _add(archive, path, path.relative_to(folder).as_posix())
            if buffer.tell() > UPLOAD_BYTES:
                raise _too_large(folder, sizes)
    return buffer.getvalue()


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        raise unreadable(path, error) from None


def _add(archive: zipfile.ZipFile, path: Path, name: str) -> None:
    member = zipfile.ZipInfo(name)
    member.compress_type = zipfile.ZIP_DEFLATED
    member.create_system = 3  # Unix, so that the mode below counts.
    try:
        name.encode()
        member.external_attr = (0o100755 if path.stat().st_mode & 0o100 else 0o100644) << 16
        with path.open("rb") as source, archive.open(member, "w") as target:
            shutil.copyfileobj(source, target)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeEncodeError:
        raise InvalidInput(
            f"the name {name!r} is not UTF-8. Rename it, or list it in .gitignore."
        ) from None


def _too_large(folder: Path, sizes: dict[Path, int]) -> LimitExceeded:
    tops: Counter[str] = Counter()
    for path, size in sizes.items():
        tops[path.relative_to(folder).parts[0]] += size
    largest = ", ".join(f"{name} ({format_bytes(size)})" for name, size in tops.most_common(3))
    return LimitExceeded(
        f"the working folder {folder} is over the limit of {format_bytes(UPLOAD_BYTES)} packed or "
        f"{format_bytes(UNPACKED_BYTES)} unpacked. Largest: {largest}. List what the job does not "
        "need in .gitignore, or choose a smaller folder with --working-dir."
    )
