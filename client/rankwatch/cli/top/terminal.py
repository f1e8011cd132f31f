"""Takes the terminal, draws on it, and gives it back on every way out."""

import contextlib
import os
import select
import shutil
import signal
import sys
import termios
from collections.abc import Sequence
from typing import Any

from click import unstyle

from rankwatch.cli.top.cells import width
from rankwatch.cli.top.keys import UNFINISHED, name_keys

# The other screen, no cursor, and no wrapping: a line that is wider than we think is only cut.
TAKE = "\x1b[?1049h\x1b[?25l\x1b[?7l"
GIVE_BACK = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l"
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# How long the rest of a key's sequence may take over a slow link.
SEQUENCE_SECONDS = 0.1
LOCAL_MODES, CONTROL_CHARACTERS = 3, 6


class Terminal:
    """Handlers only note a signal, so none lands in the middle of a drawing."""

    def __init__(self) -> None:
        self.ended_by: int | None = None
        self._keyboard = sys.stdin.fileno()
        self._modes: list[Any] | None = None
        """As they were found, while the terminal is ours."""
        self._drawn: Sequence[str] = ()
        self._signals: set[int] = set()
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> "Terminal":
        self._bell, self._clapper = os.pipe()
        self._undo.callback(os.close, self._bell)
        self._undo.callback(os.close, self._clapper)
        os.set_blocking(self._clapper, False)
        # Any of gRPC's threads may get a signal, which would leave `wait` asleep.
        before = signal.set_wakeup_fd(self._clapper, warn_on_full_buffer=False)
        self._undo.callback(signal.set_wakeup_fd, before)
        for number in (*ENDINGS, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH):
            self._undo.callback(signal.signal, number, signal.signal(number, self._note))
        self._undo.callback(self._give_back)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    @property
    def size(self) -> os.terminal_size:
        """COLUMNS and LINES do not follow a resize, so they serve only where nothing else says."""
        with contextlib.suppress(OSError):
            if all(size := os.get_terminal_size()):
                return size
        return shutil.get_terminal_size()

    def wake(self) -> None:
        """Ends a `wait`, from any thread."""
        with contextlib.suppress(OSError):
            os.write(self._clapper, b"\0")

    def draw(self, lines: Sequence[str], columns: int) -> None:
        """Writes over the lines that have changed, and clears none. Not in the background."""
        try:
            if self._modes is None and not self._take():
                return
            old = self._drawn if len(self._drawn) == len(lines) else [None] * len(lines)
            changes = (
                f"\x1b[{row}H{line}" + "\x1b[K" * (width(unstyle(line)) < columns)
                for row, (line, before) in enumerate(zip(lines, old, strict=True), 1)
                if line != before
            )
            _write("".join(changes))
            self._drawn = lines
        except (OSError, termios.error):
            self.ended_by = signal.SIGHUP

    def wait(self, seconds: float) -> list[str]:
        """For keys, a signal or `wake`. Returns the keys."""
        sources = [self._bell, self._keyboard] if self._modes is not None else [self._bell]
        ready = select.select(sources, [], [], seconds)[0]
        if self._bell in ready:
            os.read(self._bell, 4096)
        keys = name_keys(self._read()) if self._keyboard in ready else []
        signals, self._signals = self._signals, set()
        if signals or "redraw" in keys:
            self._drawn = ()
        if signal.SIGTSTP in signals:
            self._suspend()
        elif signal.SIGCONT in signals and not self._is_as_we_left_it():
            self._give_back()  # After a SIGSTOP, which can't be caught. The next `draw` takes it.
        return keys

    def _note(self, number: int, frame: object) -> None:
        self._signals.add(number)
        if number in ENDINGS:
            self.ended_by = number

    def _read(self) -> bytes:
        try:
            data = os.read(self._keyboard, 4096)
            while UNFINISHED.search(data) and self._more_comes():
                data += os.read(self._keyboard, 4096) or b"\0"
        except OSError:
            data = b""
        if not data:
            self.ended_by = signal.SIGHUP
        return data

    def _more_comes(self) -> bool:
        return bool(select.select([self._keyboard], [], [], SEQUENCE_SECONDS)[0])

    def _is_ours(self) -> bool:
        try:
            return os.tcgetpgrp(self._keyboard) == os.getpgrp()
        except OSError:  # It is not the controlling terminal, and so has no background.
            return True

    def _is_as_we_left_it(self) -> bool:
        try:
            return not termios.tcgetattr(self._keyboard)[LOCAL_MODES] & termios.ICANON
        except termios.error:
            return False

    def _take(self) -> bool:
        if self._is_ours():
            self._modes = termios.tcgetattr(self._keyboard)
            self._set_up(self._modes)
        return self._modes is not None

    def _set_up(self, found: list[Any]) -> None:
        modes: list[Any] = [*found[:CONTROL_CHARACTERS], list(found[CONTROL_CHARACTERS])]
        modes[LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)
        # Ctrl-C would otherwise drop output that is under way, perhaps half an escape sequence.
        modes[LOCAL_MODES] |= termios.NOFLSH
        modes[CONTROL_CHARACTERS][termios.VMIN], modes[CONTROL_CHARACTERS][termios.VTIME] = 1, 0
        termios.tcsetattr(self._keyboard, termios.TCSANOW, modes)
        _write(TAKE)
        self._drawn = ()

    def _give_back(self) -> None:
        modes, self._modes = self._modes, None
        if modes is not None:
            with contextlib.suppress(OSError, termios.error):  # The terminal may be gone.
                if self._is_ours():
                    termios.tcsetattr(self._keyboard, termios.TCSANOW, modes)
                _write(GIVE_BACK)

    def _suspend(self) -> None:
        self._give_back()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._note)


def _write(text: str) -> None:
    """Past Python's buffer, which would send a large picture in pieces."""
    data = text.encode(sys.stdout.encoding, "replace")
    while data:
        data = data[os.write(sys.stdout.fileno(), data) :]
