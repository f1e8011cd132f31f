"""Times a page in Chromium, by the browser's own clock."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

import psutil

from tests.support.waiting import wait_for

IDLE_SECONDS = 0.5

# The second frame begins once the first has been drawn.
NOTE_PAINT = """
const afterPaint = () => new Promise((done) =>
  requestAnimationFrame(() => requestAnimationFrame(() => done(performance.now()))));
window.painted = new Promise((done) => addEventListener("load", () => done(afterPaint())));
window.refreshed = new Promise((done) =>
  document.addEventListener("live:updated", () => done(afterPaint())));
"""
LOAD = """async () => {
  const painted = await window.painted;
  const [page] = performance.getEntriesByType("navigation");
  return [painted, page.responseEnd - page.requestStart, page.encodedBodySize];
}"""
REFRESH = """async () => {
  const painted = await window.refreshed;
  const again = performance.getEntriesByName(location.href).at(-1);
  return [again.responseEnd - again.requestStart, painted - again.responseEnd];
}"""


@dataclass(frozen=True)
class Load:
    """Times are in milliseconds."""

    painted: float
    """From the start of the navigation until the loaded page has been drawn."""
    server: float
    """From the request to the last byte of the answer."""
    sent_bytes: int


@dataclass(frozen=True)
class Refresh:
    server: float
    browser: float
    """From the last byte until the changed page has been drawn."""


def _await_idle_browser() -> None:
    """With each new window Chromium loads its own interface, for longer than a page takes."""
    browser = [p for p in psutil.Process().children(recursive=True) if "chrom" in p.name()]

    def used() -> float:
        total = 0.0
        for process in browser:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:2])
        return total

    def is_idle() -> bool:
        before = used()
        time.sleep(IDLE_SECONDS)
        return used() - before < IDLE_SECONDS / 10

    wait_for(is_idle, 60, "Chromium to be idle")


def time_load(page: Any, path: str, ranks: int) -> Load:
    page.add_init_script(NOTE_PAINT)
    _await_idle_browser()
    response = page.goto(path, timeout=120_000)
    load = Load(*page.evaluate(LOAD))
    cells = page.locator("#rank-grid .cell").count()
    if not response.ok or cells != ranks:
        raise RuntimeError(f"{path} came with status {response.status} and {cells} ranks")
    return load


def time_refresh(page: Any) -> Refresh:
    """The first after `time_load`."""
    return Refresh(*page.evaluate(REFRESH))
