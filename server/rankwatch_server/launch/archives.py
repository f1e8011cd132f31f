"""Checks that an uploaded archive is safe for Ray to unpack."""

import stat
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from rankwatch_protos.limits import UNPACKED_BYTES
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.errors import InvalidArgument, ResourceExhausted

MOST_MEMBERS = 200_000
STEP_BYTES = 1 << 20
ENCRYPTED = 0x1
# Python unpacks the other kinds with no bound on one step's output.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def check_archive(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) > MOST_MEMBERS:
                raise ResourceExhausted(f"the working folder has over {MOST_MEMBERS:,} files")
            if sum(member.file_size for member in members) > UNPACKED_BYTES:
                limit = format_bytes(UNPACKED_BYTES)
                raise ResourceExhausted(f"the working folder unpacks to over {limit}")
            # Members that share their bytes would each be read at full length.
            if sum(member.compress_size for member in members) > path.stat().st_size:
                raise zipfile.BadZipFile("its files overlap")
            for member in members:
                _check_member(member)
                _check_size(archive, member)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        OverflowError,
        NotImplementedError,
    ) as error:
        raise InvalidArgument(f"the upload is not a zip archive: {error}") from error


def _check_member(member: zipfile.ZipInfo) -> None:
    name = PureWindowsPath(member.filename)  # It takes both kinds of slash.
    if member.filename.startswith(("/", "\\")) or ".." in name.parts:
        problem = "would land outside its folder"
    elif stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        problem = "is a link or a device; put the file itself there"
    elif member.compress_type not in METHODS or member.flag_bits & ENCRYPTED:
        problem = "must be stored or deflated, with no password"
    elif member.header_offset < 0:
        problem = "begins before the archive does"
    else:
        return
    raise InvalidArgument(f"the archive's {member.filename!r} {problem}")


def _check_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Python stops at the size that is stated, so it is told of one byte more."""
    stated, size = member.file_size, 0
    member.file_size += 1
    with archive.open(member) as file:
        while size <= stated and (data := file.read(STEP_BYTES)):
            size += len(data)
    if size != stated:
        raise zipfile.BadZipFile(f"{member.filename!r} is not of the size that it states")
