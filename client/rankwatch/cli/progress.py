"""Tells what a job is doing while a command waits for it."""

import sys
import threading
import time
from collections import deque

import click

from rankwatch import models
from rankwatch_protos.wording.text import clean, duration, metrics_line, plural

REDRAW_SECONDS = 0.5
HEARTBEAT_SECONDS = 10.0
LONGEST_HEARTBEAT_SECONDS = 600.0
LINES_REMEMBERED = 4
ERASE_LINE = "\r\x1b[K"


class Progress:
    """Lines on standard error, each with the time since the start.

    Between them a terminal gets a running clock, and a file a line ever more rarely.
    """

    def __init__(self) -> None:
        self._began = self._last_line = time.monotonic()
        self._heartbeat = HEARTBEAT_SECONDS
        self._said: deque[str] = deque(maxlen=LINES_REMEMBERED)
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> "Progress":
        self._ticker.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._ticker.join()
        self._write("")

    def say(self, text: str) -> None:
        """A verdict is sent again each time it is refined, so a recent line is not repeated."""
        if text and text not in self._said:
            self._said.append(text)
            self._heartbeat = HEARTBEAT_SECONDS
            self._line(text)

    def show(self, block: str) -> None:
        """Prints on standard output, without running into the clock."""
        with self._lock:
            sys.stderr.write(ERASE_LINE * sys.stderr.isatty())
            sys.stderr.flush()
            click.echo(block)

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._write(f"{self._clock()}  {clean(text)}\n")

    def _clock(self) -> str:
        return duration(time.monotonic() - self._began).rjust(6)

    def _write(self, text: str) -> None:
        with self._lock:
            sys.stderr.write(ERASE_LINE * sys.stderr.isatty() + text)
            sys.stderr.flush()

    def _tick(self) -> None:
        while not self._done.wait(REDRAW_SECONDS):
            if sys.stderr.isatty():
                self._write(f"{self._clock()}  ...")
            elif time.monotonic() - self._last_line > self._heartbeat:
                self._heartbeat = min(2 * self._heartbeat, LONGEST_HEARTBEAT_SECONDS)
                self._line("...")


def describe(event: models.Event) -> str:
    """A line for a change that is worth one, or else nothing."""
    if job := event.job:
        if job.state is models.JobState.RUNNING:
            return "" if job.run_ids else job.state_details or "the driver has started"
        return (
            job.state_details
            if job.state in (models.JobState.PENDING, models.JobState.STOPPING)
            else ""
        )
    if (run := event.run) and run.state is models.RunState.PENDING and not run.attempt_count:
        return run.state_details
    if attempt := event.attempt:
        if attempt.state is models.AttemptState.RUNNING and not attempt.state_details:
            return f"attempt {attempt.number}: training on {plural(attempt.world_size, 'worker')}"
        return f"attempt {attempt.number}: {attempt.state_details or attempt.state.name.lower()}"
    if finding := event.finding:
        return f"note: {finding.summary}"
    if event.closed_finding and event.closed_finding.kind is models.FindingKind.STALLED:
        return "the stall is over"  # Also when its attempt was ended.
    if report := event.report:
        saved = " (checkpoint saved)" * bool(report.checkpoint_path)
        return f"report {report.number}: {metrics_line(report.metrics)}{saved}"
    return ""
