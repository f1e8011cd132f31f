"""Reads the boxes of a flame graph, so that a page can draw them itself.

The SVG comes from a node and may hold script, so only names and numbers are taken from it.
"""

import html
import itertools
import re
import zlib
from dataclasses import dataclass, replace

from rankwatch_server.errors import NotFound

MOST_READ = 50_000
MOST_DRAWN = 4000
NARROWEST = 0.0005
HUES = 5
# As py-spy and the agent write them.
BOX = re.compile(
    rb'<title>([^<]{1,4000})</title>\s*<rect x="(\d{1,9}(?:\.\d+)?)%?" y="(\d{1,9})[.\d]*" '
    rb'width="(\d{1,9}(?:\.\d+)?)%?"'
)
SAMPLES = re.compile(r" \([\d,]+ samples, [\d.]+%\)$")


@dataclass(frozen=True)
class Box:
    number: int
    title: str
    depth: int
    left: float
    width: float
    """Both as shares of what is shown."""

    @property
    def name(self) -> str:
        return SAMPLES.sub("", self.title)

    @property
    def hue(self) -> int:
        return zlib.crc32(self.name.encode()) % HUES


def flame_boxes(svg: bytes, zoom: int | None) -> list[Box]:
    """Outermost first. With `zoom`, that box fills the width. Empty if there are none to read."""
    boxes = _read(svg)
    if not boxes:
        return []
    focus = boxes[0] if zoom is None else next((b for b in boxes if b.number == zoom), None)
    if focus is None:
        raise NotFound(f"zoom: this flame graph has no box {zoom}")
    shown = []
    for box in boxes:
        left, width = (box.left - focus.left) / focus.width, box.width / focus.width
        if box.depth <= focus.depth:
            if left <= 0.5 < left + width:
                shown.append(replace(box, left=0, width=1))
        elif width >= NARROWEST and 0 <= left + width / 2 <= 1:
            shown.append(replace(box, left=left, width=width))
    widest = sorted(shown, key=lambda box: -box.width)[:MOST_DRAWN]
    return sorted(widest, key=lambda box: (box.depth, box.left))


def _read(svg: bytes) -> list[Box]:
    found = [m for m in itertools.islice(BOX.finditer(svg), MOST_READ) if float(m[4])]
    depths = {y: depth for depth, y in enumerate(sorted({int(match[3]) for match in found}))}
    boxes = [
        Box(
            n,
            html.unescape(m[1].decode(errors="replace")),
            depths[int(m[3])],
            float(m[2]),
            float(m[4]),
        )
        for n, m in enumerate(found)
    ]
    return sorted(boxes, key=lambda box: box.depth)
