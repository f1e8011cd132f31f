"""Rebuilds an exception from the traceback that Ray Train logged for it."""

import builtins
import errno
import re

from rankwatch_protos.v1.process_pb2 import ExceptionInfo

MESSAGE_CHARACTERS = 4_000
TRACEBACK_CHARACTERS = 16_000
READ_CHARACTERS = 1 << 20
CAUSE_COUNT = 4
START = "Traceback (most recent call last):"
LINK = re.compile(
    r"\n\n(?:(The above exception was the direct cause of the following exception)"
    r"|During handling of the above exception, another exception occurred):\n\n"
)
HEADER = re.compile(r"^([A-Za-z_][\w.<>]{0,200})(?:\([\w.]{1,80}\))?(?:: |:?$)", re.MULTILINE)
FRAME = re.compile(r'^  File "', re.MULTILINE)
OS_ERROR = re.compile(r"\[Errno (\d{1,4})\] [^:\n]{1,80}(?:: (?:'[^'\n]+' -> )?'([^'\n]+)')?")


def has_frames(text: str) -> bool:
    return FRAME.search(text) is not None


def parse_traceback(text: str) -> ExceptionInfo:
    parts = LINK.split(text[-READ_CHARACTERS:])
    error = _one(parts.pop())
    error.traceback = cut(text, TRACEBACK_CHARACTERS)
    while parts and parts.pop() and len(error.causes) < CAUSE_COUNT:
        error.causes.append(_one(parts.pop()))
    return error


def cut(text: str, limit: int = MESSAGE_CHARACTERS) -> str:
    """Cuts fall between words, since the server would not know half of a secret."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2].rpartition(" ")[0], text[-limit // 2 :].partition(" ")[2]
    return f"{head}\n[{len(text) - len(head) - len(tail)} characters cut]\n{tail}"


def _one(text: str) -> ExceptionInfo:
    """Frames are indented, so the first line after them that is not names the exception."""
    frame = FRAME.search(text)
    header = HEADER.search(text, frame.start() if frame else 0)
    if header is None:
        return ExceptionInfo(type="Exception", message=cut(text.strip()))
    error = ExceptionInfo(type=header[1], message=cut(text[header.end() :].strip()))
    known = getattr(builtins, error.type, None)
    if isinstance(known, type) and issubclass(known, BaseException):
        error.base_types.extend(base.__name__ for base in known.__mro__[1:-1])
    if number := OS_ERROR.match(error.message):
        error.errno_name = errno.errorcode.get(int(number[1]), "")
        error.filename = number[2] if number[2] and number[2].startswith("/") else ""
    return error
