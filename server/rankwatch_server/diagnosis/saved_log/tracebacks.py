"""Rebuilds the exceptions that one process printed, line by line."""

import builtins
import re
from collections import deque
from dataclasses import dataclass, field

from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_server.diagnosis.exceptions import own_code
from rankwatch_server.diagnosis.saved_log import tone
from rankwatch_server.diagnosis.saved_log.lines import Line, Process

START = "Traceback (most recent call last)"
FRAME = re.compile(r'File "[^"]{1,500}", line \d')
HEADER = re.compile(
    r"(?P<type>(?:[A-Za-z_][\w<>]{0,60}\.){0,10}_?[A-Za-z]\w{0,80})"
    r"(?:\((?P<inner>[\w.]{1,80})\))?(?::(?: |$)|$)"
)
USUAL_NAME = re.compile(r"[A-Za-z]Error$|Exception$|Error_\w+$|^SystemExit$|^KeyboardInterrupt$")
CLASS_NAME = re.compile(r"(?:^|\.)_?[A-Z][a-z]\w*[A-Z]\w*$|\.\w+$")
INNER_HEADER = re.compile(r"(?<![\w.])(?:[a-z_]\w{0,60}\.){0,10}[A-Z]\w{0,60}(?:Error|Exception): ")
# The statuses of Ray's C++ code have names like exceptions.
NATIVE_STATUS = re.compile(r"\.(?:cc|h):\d{1,6}: .{0,300}?\b(?:IO|Rpc|Unknown)Error: ")
DASHBOARD = re.compile(r'ray[/\\]dashboard[/\\](?:dashboard|head)\.py"')
NUMBER = re.compile(r"(?:tensor\()?[-+]?(?:\d*\.\d+|\d+$|nan\b)")
DIRECT_CAUSE = "The above exception was the direct cause"
WHILE_HANDLING = "During handling of the above exception"
FILENAME = re.compile(r"\[Errno \d+\] [^:]{1,80}: '([^']{1,500})'")
LINE_CHARACTERS = 2000
KEPT_LINES = 100
MESSAGE_LINES = 6
MOST_CAUSES = 4
# Lines of other output that may fall into a traceback before it counts as cut off.
MOST_STRAYS = 20


@dataclass
class Raised:
    line: Line
    processes: list[Process]
    error: ExceptionInfo
    # Ray's RayTaskError(ValueError) names the type that it carries.
    inner_type: str = ""
    mid_line: bool = False
    handled: bool = False
    # A warning announced it, so it was handled if the process goes on.
    after_warning: bool = False
    more: list[str] = field(default_factory=list)
    lines_since: int = 0


class Tracebacks:
    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)
        self._margin = 0
        self._indent = 0
        self._strays = 0
        self._lead = ""
        self._link = ""
        self._start: Line | None = None
        self._latest: Raised | None = None
        self._finished: list[Raised] = []

    def feed(self, line: Line, processes: list[Process], previous: str) -> bool:
        """Whether the line is part of a traceback, and so says nothing by itself."""
        text = line.text[:LINE_CHARACTERS]
        if DIRECT_CAUSE in text or WHILE_HANDLING in text:
            self._link = DIRECT_CAUSE if DIRECT_CAUSE in text else WHILE_HANDLING
            return True
        if (start := text.find(START)) >= 0:
            self._begin(f"{previous}\n{line.prefix}{text[:start]}")
            self._lines.append(f"{START}:")
            self._start = line
            return not text[:start].strip()
        if frame := FRAME.search(text):
            if not self._lines:
                self._begin(previous)
            # Whatever stands before the frames stands before the exception too.
            self._margin = max(0, frame.start() - 2) if text[: frame.start()].strip() else 0
            self._indent = frame.start() - self._margin
            self._lines.append(f"  {text[frame.start() :]}")
            return True
        if self._lines:
            text = text[self._margin :] if text[self._margin - 1 :][:1] in " :]|" else text
            indent = len(text) - len(text.lstrip())
            # Either a line of source, or a frame that was cut off.
            if indent > self._indent or text.startswith('File "', indent):
                self._lines.append(f"  {text[self._indent :]}")
                return True
        if raised := self._header(line, processes, text):
            self._raise(raised)
            return not raised.mid_line
        self._follow(line, text)
        return False

    def quotes_user(self, line: Line, position: int) -> bool:
        """Whether this place is in the message of an exception, which is judged as one."""
        latest = self._latest
        return bool(
            latest and latest.line is line and 0 <= line.text.find(latest.error.type) < position
        )

    def unfinished(self) -> Line | None:
        """The start of a traceback whose frames are the last thing that was printed."""
        is_open = len(self._lines) > 1 and not self._strays
        return self._start if is_open and not tone.is_harmless(self._lead) else None

    def take(self, *, everything: bool = False) -> list[Raised]:
        """The exceptions that no later line can change."""
        if everything:
            self._finish()
        finished, self._finished = self._finished, []
        return finished

    def _begin(self, lead: str) -> None:
        if not self._link:
            self._finish()
        self._lines.clear()
        self._margin = self._strays = 0
        self._indent = 2
        self._lead, self._start = lead, None

    def _header(self, line: Line, processes: list[Process], text: str) -> Raised | None:
        text = text.lstrip()
        match = HEADER.match(text)
        if match and (USUAL_NAME.search(match["type"]) or self._ends_frames(match["type"])):
            start = 0
        elif "Error: " in text or "Exception: " in text:
            if NATIVE_STATUS.search(text) or not (inner := INNER_HEADER.search(text)):
                return None
            start = inner.start()
            match = HEADER.match(text, start)
        else:
            return None
        # NCCL's names for its results look like exceptions.
        if match is None or match["type"].startswith("nccl"):
            return None
        name, message = match["type"], text[match.end() :]
        if not self._lines:
            is_metric = NUMBER.match(message) and not hasattr(builtins, name)
            is_word = not message and "." not in name and not hasattr(builtins, name)
            if is_metric or is_word or tone.only_mentions(text[:start]):
                return None
        error = ExceptionInfo(type=name, message=message, base_types=_bases(name))
        if filename := FILENAME.match(message):
            error.filename = filename[1]
        raised = Raised(line, processes, error, match["inner"] or "", mid_line=start > 0)
        if self._lines:
            error.traceback = "\n".join([*self._lines, text[start:]])
            raised.handled = tone.is_harmless(self._lead) or bool(DASHBOARD.search(error.traceback))
            raised.after_warning = any(map(tone.warns_of_error, self._lead.split("\n")))
        else:
            is_mild = tone.is_mild(line.prefix + text[:start])
            raised.handled = is_mild or tone.recovers(text) or tone.is_harmless(text)
        return raised

    def _ends_frames(self, name: str) -> bool:
        return len(self._lines) > 1 and not self._strays and bool(CLASS_NAME.search(name))

    def _raise(self, raised: Raised) -> None:
        # Ray Train's error only passes on a worker's, which is judged by itself.
        if self._link and (earlier := self._latest) and not _passes_on(raised.error):
            self._latest = None
            raised.handled |= earlier.handled
            # What was being handled is no cause of an error in the job's own handler.
            if self._link == DIRECT_CAUSE or not _is_plain_mistake(raised.error):
                cause = earlier.error
                raised.error.causes.add(
                    type=cause.type,
                    base_types=cause.base_types,
                    message=cause.message,
                    filename=cause.filename,
                )
                raised.error.causes.extend(cause.causes[: MOST_CAUSES - 1])
        self._finish()
        self._latest = raised
        self._lines.clear()

    def _follow(self, line: Line, text: str) -> None:
        if self._lines:
            self._strays += bool(text)
            if self._strays > MOST_STRAYS:
                self._lines.clear()
        elif (latest := self._latest) and text and not self._link:
            if latest.lines_since < 2:
                goes_on = latest.after_warning and tone.PROGRESS.search(text)
                latest.handled |= bool(goes_on) or tone.recovers(text[: tone.NEARBY])
            latest.lines_since += 1
            if not tone.is_mild(line.prefix + text) and not tone.PROGRESS.search(text):
                latest.more.append(text)
            if latest.lines_since >= MESSAGE_LINES:
                self._finish()

    def _finish(self) -> None:
        if self._latest:
            self._finished.append(self._latest)
        self._latest, self._link = None, ""


def _bases(name: str) -> list[str]:
    """A log names only the class. The bases of one that is built in are known."""
    known = getattr(builtins, name, None)
    if isinstance(known, type) and issubclass(known, BaseException):
        return [base.__name__ for base in known.__mro__[1:-1]]
    return ["Exception"]


def _passes_on(error: ExceptionInfo) -> bool:
    return error.type.endswith(".TrainingFailedError")


def _is_plain_mistake(error: ExceptionInfo) -> bool:
    is_plain = hasattr(builtins, error.type) and error.type not in ("RuntimeError", "OSError")
    return is_plain and (not error.traceback or bool(own_code(error)))
