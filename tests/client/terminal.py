"""A program on a real pseudo-terminal, and as much of a screen as `top` draws on."""

import codecs
import contextlib
import os
import re
import select
import subprocess
import sys
import termios
import unicodedata
from fcntl import ioctl
from struct import pack

from tests.support.waiting import wait_for

# Opening the terminal in a new session makes it the controlling one, so Ctrl-C and Ctrl-Z work.
ON_ITS_TERMINAL = (
    "import os, signal, sys; os.close(os.open(os.ttyname(0), os.O_RDWR));"
    "signal.signal(signal.SIGINT, signal.SIG_DFL); os.execvp(sys.argv[1], sys.argv[1:])"
)
TOKEN = re.compile(r"\x1b\[([0-?]*)([@-~])|([^\x1b])")
OTHER_SCREEN, BACK = "\x1b[?1049h", "\x1b[?1049l"
# What fish asks a terminal at its start, and waits to have answered.
ATTRIBUTES = re.compile(r"\x1b\[0?c")


def cells(text):
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


class Terminal:
    def __init__(self, command, env, cwd=None, columns=80, height=24):
        self._outside, self._inside = os.openpty()
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._output = ""
        self.resize(columns, height)
        self.first_modes = self.modes
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", ON_ITS_TERMINAL, *map(str, command)],
            env={**env, "TERM": env.get("TERM", "xterm"), "LC_ALL": "C.UTF-8"},
            cwd=cwd,
            start_new_session=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self._inside),
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.hang_up()
        self.process.kill()
        self.process.wait()
        os.close(self._inside)

    def hang_up(self):
        outside, self._outside = self._outside, None
        if outside is not None:
            os.close(outside)

    @property
    def modes(self):
        return termios.tcgetattr(self._inside)

    @property
    def output(self):
        with contextlib.suppress(OSError):
            while self._outside is not None and select.select([self._outside], [], [], 0)[0]:
                text = self._decode(os.read(self._outside, 1 << 16))
                self._output += text
                if ATTRIBUTES.search(text):
                    self.type("\x1b[?62c")
        return self._output

    @property
    def is_taken(self):
        output = self.output
        return output.rfind(OTHER_SCREEN) > output.rfind(BACK)

    def type(self, keys):
        os.write(self._outside, keys.encode())

    def resize(self, columns, height):
        self.columns, self.height = columns, height
        ioctl(self._outside, termios.TIOCSWINSZ, pack("4H", height, columns, 0, 0))

    def screen(self):
        """The other screen's lines, not cut at the edge, so that a test sees a long one."""
        rows, row, column = {}, 1, 0
        for number, command, character in TOKEN.findall(self.output.rpartition(OTHER_SCREEN)[2]):
            if command == "H":
                row, column = int(number), 0
            elif command == "K":
                del rows.setdefault(row, [])[column:]
            elif character:
                taken = [character, ""][: cells(character)]
                rows.setdefault(row, [])[column : column + len(taken)] = taken
                column += len(taken)
                if column == self.columns:
                    del rows[row][column:]
        return ["".join(rows.get(row, [])).rstrip() for row in range(1, self.height + 1)]

    def shows(self, pattern):
        """Waits for it, and returns the screen."""

        def found():
            return re.search(pattern, "\n".join(lines := self.screen()), re.M) and lines

        try:
            return wait_for(found, what=pattern)
        except AssertionError as error:
            raise AssertionError("\n".join([str(error), *self.screen()])) from None

    def exit_code(self):
        wait_for(lambda: self.output is None or self.process.poll() is not None)
        return self.process.returncode
