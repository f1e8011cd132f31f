"""How a traceback is shortened, in the terminal and on pages alike."""

import re

from rankwatch_protos.wording.text import clean

TRACEBACK_LINES = 14
# Where Ray unpacks a working folder or a package: long, and no help to the reader.
UNPACKED_FOLDER = re.compile(r'(?<=File ")[^"]*/(working_dir_files/[^/"]+|site-packages)/')


def last_lines(traceback: str, most: int = TRACEBACK_LINES) -> tuple[int, list[str]]:
    """How many lines are left out, and the rest."""
    lines = UNPACKED_FOLDER.sub("", clean(traceback)).splitlines()
    lines = [line for line in lines if line.strip(" ^~")]
    return (len(lines) - most, lines[-most:]) if len(lines) > most + 1 else (0, lines)
