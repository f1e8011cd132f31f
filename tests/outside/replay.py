"""Writes recorded lines of Ray Train into a session folder, as its processes did."""

import contextlib
import json
import time
import uuid
from pathlib import Path

from rankwatch_agent.cgroups import Cgroups
from rankwatch_agent.drivers import DriverFinder
from rankwatch_agent.owners import open_session
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.recorder import Recorder
from rankwatch_agent.spool import Spool

RECORDINGS = Path(__file__).with_name("recordings")


def recording(name):
    """The lines of a run's controller and workers in order, with a name and an id of their own."""
    lines = [json.loads(line) for line in (RECORDINGS / f"{name}.jsonl").read_text().splitlines()]
    run_id = uuid.uuid4().hex
    for line in lines:
        line["run_name"] = run_id[:12]
        if line["message"].startswith("PlacementGroupCleaner launched"):
            line["message"] = line["message"][:-32] + run_id
    return lines


def as_of_an_old_ray(lines):
    """Ray 2.51 logs nothing below INFO, and words its decisions otherwise."""
    lines = [line for line in lines if line["levelname"] != "DEBUG"]
    for line in lines:
        decision, found, error = line["message"].partition("\n  Source:")
        if found:
            line["message"] = (
                f"[FailurePolicy] Decision: FailureDecision.{decision.split()[-1]}, Error source: "
                f"worker group, Error count / maximum errors allowed: 1/0, Error: "
                + error.partition("\nError: ")[2]
            )
    return lines


def place_of(lines, words):
    return next(i for i, line in enumerate(lines) if words in line["message"])


class Session:
    """One node's session folder, and the part of an agent that makes events of it."""

    def __init__(self, folder, session_id):
        self.path = folder / session_id
        for name in ("train", "events"):
            (self.path / "logs" / name).mkdir(parents=True)
        (self.path / "logs" / "events" / "event_RAYLET.log").touch()
        self._spool_path = folder / "spool.db"
        with contextlib.closing(Spool(self._spool_path)) as spool:
            spool.remember_session(str(self.path))

    def log_of(self, line, kind="sys"):
        name = f"ray-train-{kind}-{line['component']}-{line['worker_id']}.log"
        return self.path / "logs" / "train" / name

    def add_output(self, line):
        stem = f"worker-{line['worker_id']}-{line['job_id']}-{line['process']}"
        for suffix in ("out", "err"):
            (self.path / "logs" / f"{stem}.{suffix}").touch()

    def write(self, lines):
        for line in lines:
            self.add_output(line)
            with self.log_of(line).open("a") as log:
                log.write(json.dumps(line) + "\n")

    def name_as_failed(self, pid):
        """Adds the raylet's recorded notice of a killed worker."""
        event = json.loads((RECORDINGS / "raylet_events.jsonl").read_text().splitlines()[0])
        event["message"] = event["message"].replace("PID: 1677", f"PID: {pid}")
        event["timestamp"], event["custom_fields"] = time.time(), {}
        with (self.path / "logs" / "events" / "event_RAYLET.log").open("a") as log:
            log.write(json.dumps(event) + "\n")

    @contextlib.contextmanager
    def watched(self):
        """Gives a function that takes one look, and returns the events since the last."""
        table = ProcessTable()
        with (
            contextlib.closing(Spool(self._spool_path)) as spool,
            contextlib.closing(Recorder(spool, table, Cgroups(), lambda: None)) as recorder,
            contextlib.closing(DriverFinder(open_session(str(self.path)))) as drivers,
        ):

            def look():
                table.scan()
                drivers.find(table)
                recorder.after_scan()
                recorder.poll()
                events = []
                while batch := spool.after(0):
                    events += batch
                    spool.acknowledge(batch[-1].sequence)
                return [event for event in events if event.session_id == self.path.name]

            yield look
