"""Holds what is live, routes observations to it, and keeps it derived and saved."""

import asyncio
import copy
import logging
import time
from collections.abc import Iterable

from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.node_pb2 import Node, Session
from rankwatch_protos.v1.process_pb2 import (
    PROCESS_ROLE_CONTROLLER,
    PROCESS_ROLE_DRIVER,
    PROCESS_ROLE_WORKER,
)
from rankwatch_protos.v1.records_pb2 import JobRecord, NodeRecord
from rankwatch_server.diagnosis.pressure import is_pressed
from rankwatch_server.placement.cluster import Cluster
from rankwatch_server.store.database import Database
from rankwatch_server.store.rows import Statement, load
from rankwatch_server.tracking import findings, ingest, job_state
from rankwatch_server.tracking.changes import ChangeFinder
from rankwatch_server.tracking.derive import awaits_the_clock, derive
from rankwatch_server.tracking.family import Family, TrackedRun, load_job, load_lone_run
from rankwatch_server.tracking.gpus import GpuWatch
from rankwatch_server.tracking.looks import Looks
from rankwatch_server.tracking.nodes import Nodes
from rankwatch_server.tracking.pace import PaceWatch
from rankwatch_server.tracking.rosters import Rosters
from rankwatch_server.tracking.samples.recorder import Recorder
from rankwatch_server.tracking.saver import Saver
from rankwatch_server.tracking.sessions import Sessions
from rankwatch_server.tracking.usage import catch_up_usage
from rankwatch_server.tracking.watcher import Watcher

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
# Past these, a tick is twice as long.
MANY_NODES = 512
WATCH_SECONDS = 1.0
# How many samples are searched for sessions each second.
SESSION_NODES_A_SECOND = 1024
# A settled family stays in memory this long, for the exits that trail a job.
LINGER_SECONDS = 60.0


class Tracker:
    """All its changes happen on the event loop with no await between them, so it needs no lock."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.nodes = Nodes(load(db.direct, NodeRecord, "SELECT body FROM nodes"))
        self.sessions = Sessions(
            load(db.direct, Session, "SELECT body FROM sessions ORDER BY position")
        )
        self.saver = Saver(db, self._collect)
        self.samples = Recorder(db, self.nodes.by_id, lambda: bool(self.saver.problem))
        self.cluster: Cluster | None = None
        """The cluster that the server launches on, while its GCS answers."""
        self.avoided: frozenset[str] = frozenset()
        """The Ray nodes that are quarantined."""
        self.held_back: set[Family] = set()
        """The jobs that would settle, once it is decided whether to relaunch them."""
        self.removing: frozenset[str] = frozenset()
        """The jobs and runs whose last rows are being deleted. They count as gone."""
        self.gpus = GpuWatch(db.direct, self.unsettled_runs)
        self.pace = PaceWatch()
        self._watcher = Watcher(
            self.nodes.by_id,
            self.gpus,
            self.pace,
            self.samples,
            self._cluster_of,
            self.review,
            self._save,
            Looks(db.is_queried),
        )
        self._jobs: dict[str, Family] = {}
        self._lone_runs: dict[str, Family] = {}
        self._rosters = Rosters(
            db.direct, self.nodes, self._lone_runs, lambda run_id: self._family_of("", run_id)
        )
        self._finders: dict[Family, ChangeFinder] = {}
        self._touched: dict[Family, None] = {}
        self._unsaved: dict[Family, dict[str, TrackedRun]] = {}
        """The runs whose only news is reports or figures, which change no state."""
        self._pressed: set[Family] = set()
        """Those of them whose finding on memory is due."""
        self._statements: list[Statement] = []
        self._ray_view = ("", False)
        self._memory_moved = False
        for (job_id,) in db.direct.execute("SELECT id FROM jobs WHERE open").fetchall():
            self.job(job_id)
        for run_id, job_id in db.direct.execute(
            "SELECT id, job_id FROM runs WHERE open"
        ).fetchall():
            self._family_of(job_id, run_id)

    def open_jobs(self) -> list[Family]:
        return [family for family in self._jobs.values() if family.job_is_open]

    def families(self) -> list[Family]:
        """Those in memory: all that are open, and some that have lately ended."""
        return list(self._finders)

    def unsettled_runs(self) -> list[TrackedRun]:
        runs = (tracked for family in self._finders for tracked in family.runs.values())
        return [tracked for tracked in runs if not tracked.record.run.settled]

    def job(self, job_id: str) -> Family | None:
        may_be_stored = job_id and job_id not in self._jobs and job_id not in self.removing
        if may_be_stored and (stored := load_job(self._db.direct, job_id)):
            self._jobs[job_id] = self._adopt(stored)
        return self._jobs.get(job_id)

    def holds(self, subject_id: str) -> bool:
        """Whether a job, or a run that has none, is in memory and so may still be written."""
        return subject_id in self._jobs or subject_id in self._lone_runs

    async def add_job(self, record: JobRecord) -> Family:
        """Stores a new job before anything can act on it."""
        family = Family(record)
        derive(family, self.nodes, self.sessions)
        finder = ChangeFinder(family)
        await self.saver.write_now(finder.take([]))
        self._jobs[record.job.id], self._finders[family] = family, finder
        return family

    def add_relaunch(self, record: JobRecord) -> Family:
        """It is stored with the next batch, and so together with the job that it repeats."""
        family = self._jobs[record.job.id] = Family(record)
        self._finders[family] = ChangeFinder(family)
        self.review([family])
        return family

    def let_settle(self, family: Family) -> None:
        assert family.job is not None
        family.job.recovery.concluded = family.job.job.settled = True
        self.held_back.discard(family)
        self.review([family])

    def store(self, statement: Statement) -> None:
        """Adds to the next batch."""
        self._statements.append(statement)
        self.saver.wake()

    def touch(self, family: Family) -> None:
        """Says that the family's observations have changed."""
        family.last_evidence = time.monotonic()
        self.review([family])

    def revise(self, tracked: TrackedRun) -> None:
        """Says that a run's records were changed by something that is no evidence."""
        tracked.has_news = True
        run_id = tracked.record.run.id
        self.review([family for family in self._finders if run_id in family.runs])

    def take_sample(self, node_id: str, sample: Node) -> None:
        for trends in (self.nodes.by_id[node_id].memory_trends, sample.memory_trends):
            if trends and any(map(is_pressed, trends)):
                self._memory_moved = True
        if self.nodes.take_sample(node_id, sample):
            self._review_open()
        if self.gpus.take_sample(sample, time.monotonic()):
            self.saver.wake()

    def take_event(self, node_id: str, event: AgentEvent) -> None:
        if not self.nodes.advance(node_id, event.sequence):
            return
        if event.session_id:
            self.sessions.seen_on(event.session_id, node_id)
        if event.HasField("gpu"):
            self.gpus.take_event(self.nodes.by_id[node_id], event.gpu, time.monotonic())
        for its_node, routed in self._rosters.route(node_id, event):
            self._apply(its_node, routed)

    def _apply(self, node_id: str, event: AgentEvent) -> None:
        families = self._families_for(event)
        ingest.hide_secrets(families, event)
        for family in families:
            is_plain = ingest.is_plain_report(family, event)
            if not ingest.apply_to_family(family, self.nodes.by_id[node_id], event):
                continue
            if is_plain:
                family.last_evidence = time.monotonic()
                self._save(family, family.runs[event.subject.run_id])
            else:
                self.touch(family)

    def _save(self, family: Family, tracked: TrackedRun) -> None:
        self._unsaved.setdefault(family, {})[tracked.record.run.id] = tracked
        self.saver.wake()

    async def run(self) -> None:
        works = self.saver.run(), self.samples.run(), self._keep_time(), self._watch_runs()
        await asyncio.gather(*works)

    async def _keep_time(self) -> None:
        sessions_due = 0.0
        while True:
            ray_view = self.sessions.answering, self.sessions.ray_is_long_silent
            has_moved = self.nodes.age() or ray_view != self._ray_view
            if has_moved or time.monotonic() >= sessions_due:
                has_moved |= self.sessions.age(self.nodes.by_id)
                sessions_due = time.monotonic() + len(self.nodes.by_id) / SESSION_NODES_A_SECOND
            if has_moved:
                self._review_open()
            unheld = [family for family in self._finders if family not in self.held_back]
            lapsing = (family for family in unheld if family.pressure.nodes)
            for family in self._finders if self._memory_moved else lapsing:
                if family.is_open:
                    self._review_pressure(family)
            self._ray_view, self._memory_moved = ray_view, False
            self.review(family for family in unheld if awaits_the_clock(family, self.sessions))
            self._evict()
            await asyncio.sleep(TICK_SECONDS * (1 + (len(self.nodes.by_id) > MANY_NODES)))

    async def _watch_runs(self) -> None:
        try:
            while True:
                await self.saver.writable()  # Without their events, the runs would be misjudged.
                await self._watcher.watch(self.families())
                await asyncio.sleep(WATCH_SECONDS)
        finally:
            self._watcher.looks.cancel()

    def _cluster_of(self, tracked: TrackedRun) -> Cluster | None:
        return self.cluster if tracked.record.run.session_id == self.sessions.answering else None

    def _review_open(self) -> None:
        self.review(family for family in self._finders if family.is_open)

    def _review_pressure(self, family: Family) -> None:
        """Memory can be tight for days, and changes nothing else in a run that is well."""
        going = [tracked for tracked in family.runs.values() if tracked.is_open]
        if going and all(tracked.is_well for tracked in going):
            self._pressed.add(family)
            self._save(family, next(reversed(family.runs.values())))
        else:
            self.review([family])

    def review(self, families: Iterable[Family]) -> None:
        self._touched.update(dict.fromkeys(families))
        self.saver.wake()

    def _await_evidence_anew(self) -> None:
        """The agents kept their events while the disk was full, so the quiet meant nothing."""
        for family in self._finders:
            family.last_evidence = time.monotonic()
            for tracked in family.runs.values():
                tracked.last_evidence = family.last_evidence

    def _collect(self) -> list[Statement]:
        if self.saver.problem:
            self._await_evidence_anew()
        statements = [*self.nodes.take_changes(), *self.sessions.take_changes()]
        statements += [*self.gpus.take_changes(), *self._statements]
        self._statements = []
        touched, self._touched = self._touched, {}
        unsaved, self._unsaved = self._unsaved, {}
        pressed, self._pressed = self._pressed, set()
        for family in touched | unsaved:
            runs = list(unsaved.get(family, {}).values())
            for tracked in family.runs.values() if family in touched else runs:
                if tracked.is_open:
                    tracked.record = copy.deepcopy(tracked.record)  # in_place.py says why.
            try:
                if family in touched:
                    runs = derive(family, self.nodes, self.sessions)
                    self._hold_back(family)
                elif family in pressed:
                    findings.derive_pressure(family, self.nodes.by_id)
                for tracked in runs:
                    cluster = self._cluster_of(tracked)
                    catch_up_usage(tracked, self.nodes.by_id, cluster, time.monotonic())
                    self.pace.catch_up(tracked, time.monotonic())
            except Exception:
                # The observations are still saved, and one odd job must not stop the others.
                log.exception("can't derive the state of %s", list(family.runs) or "a job")
                runs = list(family.runs.values())
            statements += self._finders[family].take(runs, workers=family in touched)
            for tracked in runs:
                if any(attempt.unsaved_ranks for attempt in tracked.attempts.values()):
                    self._save(family, tracked)
        return statements

    def _hold_back(self, family: Family) -> None:
        record = family.job
        if record is None or not job_state.asks_for_recovery(record):
            return
        if record.job.state not in job_state.ENDED and not record.job.relaunched_as:
            record.recovery.concluded = False  # It was lost, and has been found.
        if record.job.settled and not record.recovery.concluded:
            record.job.settled = False
            self.held_back.add(family)
        else:
            self.held_back.discard(family)

    def _evict(self) -> None:
        if not self.saver.idle:
            return
        oldest = time.monotonic() - LINGER_SECONDS
        for index in (self._jobs, self._lone_runs):
            for key, family in list(index.items()):
                if (
                    family.last_evidence < oldest
                    and not family.is_open
                    and family not in self._touched
                ):
                    del index[key], self._finders[family]

    def _adopt(self, family: Family) -> Family:
        finder = self._finders[family] = ChangeFinder(family)
        finder.take(family.runs.values())  # It is as on disk.
        return family

    def _family_of(self, job_id: str, run_id: str) -> Family:
        """A run whose job another server launched counts as having none."""
        if family := self.job(job_id):
            return family
        if run_id not in self._lone_runs:
            stored = None if run_id in self.removing else load_lone_run(self._db.direct, run_id)
            self._lone_runs[run_id] = self._adopt(stored or Family(None))
        return self._lone_runs[run_id]

    def _families_for(self, event: AgentEvent) -> list[Family]:
        subject = event.subject
        if not event.HasField("subject"):
            return list(self._finders)
        if subject.role == PROCESS_ROLE_DRIVER:
            return [family] if (family := self.job(subject.job_id)) else []
        is_worker = subject.role == PROCESS_ROLE_WORKER and subject.attempt > 0
        if subject.run_id and (is_worker or subject.role == PROCESS_ROLE_CONTROLLER):
            return [self._family_of(subject.job_id, subject.run_id)]
        return []
