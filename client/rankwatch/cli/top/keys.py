"""Names the keys in what a terminal sends."""

import re

SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)|.", re.DOTALL)
UNFINISHED = re.compile(rb"\x1b(\[[0-?]*|O)?\Z")
NAMES = {
    "\t": "tab",
    "\x1b": "escape",
    "\x0c": "redraw",
    "\x1b[A": "up",
    "\x1b[B": "down",
    "\x1b[C": "right",
    "\x1b[D": "left",
    "\x1b[Z": "backtab",
    "\x1b[5~": "pageup",
    "\x1b[6~": "pagedown",
    **dict.fromkeys(["\x1b[H", "\x1b[1~", "\x1b[7~"], "home"),
    **dict.fromkeys(["\x1b[F", "\x1b[4~", "\x1b[8~"], "end"),
}


def name_keys(data: bytes) -> list[str]:
    keys = (key.replace("\x1bO", "\x1b[") for key in SEQUENCE.findall(data.decode("latin-1")))
    return [NAMES.get(key, key) for key in keys]
