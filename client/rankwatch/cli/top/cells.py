"""Text measured in a terminal's cells, of which a character takes none, one or two."""

import unicodedata

from rankwatch_protos.wording.text import clean

CUT = "..."
# Joiners, variation selectors and skin tones: terminals disagree on the width of what they make.
UNSTEADY = (range(0xFE00, 0xFE10), range(0x1F3FB, 0x1F400))
# More than any screen shows of one value.
LONGEST = 2000


def one_line(text: str) -> str:
    text = " ".join(clean(text[:LONGEST]).split())
    return text if text.isascii() else "".join(map(_steady, unicodedata.normalize("NFC", text)))


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_width, text))


def pad(text: str, cells: int, *, right: bool = False) -> str:
    space = " " * (cells - width(text))
    return space + text if right else text + space


def crop(text: str, cells: int) -> str:
    taken = 0
    for place, character in enumerate(text):
        taken += _width(character)
        if taken > cells:
            return text[:place]
    return text


def cut(text: str, cells: int) -> str:
    return text if width(text) <= cells else crop(crop(text, cells - len(CUT)) + CUT, cells)


def cut_middle(text: str, cells: int) -> str:
    """Names of hosts and runs often differ only at their ends."""
    if width(text) <= cells:
        return text
    end = crop(text[::-1], (cells - len(CUT) + 1) // 2)[::-1]
    return cut(text, cells - width(end)) + end


def wrap(text: str, cells: int, most: int) -> list[str]:
    lines: list[str] = []
    while width(text) > cells and len(lines) < most - 1 and (line := crop(text, cells)):
        if text[len(line)] != " ":
            line = line.rpartition(" ")[0] or line
        lines.append(line)
        text = text[len(line) :].lstrip()
    return [*lines, cut(text, cells)]


def _steady(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf" or any(ord(character) in span for span in UNSTEADY):
        return ""
    return "?" if category.startswith("C") else character


def _width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
