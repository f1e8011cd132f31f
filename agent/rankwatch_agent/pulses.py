"""Adds each worker's pulse to the sample: its hook's latest Beat, and how it looks from outside."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from rankwatch_agent import procfs
from rankwatch_agent.namespaces import find_thread
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_agent.pulses_beats import Torn, read_beat, sweep
from rankwatch_agent.pulses_work import Key, Work
from rankwatch_agent.sessions import SessionFolder
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_WORKER
from rankwatch_protos.v1.pulse_pb2 import Beat, Pulse

SWEEP_SECONDS = 60.0
# A write takes microseconds. A file that stays torn is broken, as by a full disk.
MOST_TORN_READS = 3
MOST_PROBLEMS = 3


class Pulses:
    def __init__(self, table: ProcessTable, clock: Callable[[], float] = time.monotonic) -> None:
        self._table = table
        self._clock = clock
        self._workers: dict[Key, _Worker] = {}
        self._next_sweep = clock()

    def fill(self, sample: Node, sessions: Sequence[SessionFolder]) -> None:
        now = self._clock()
        descendants: dict[Key, list[Key]] = defaultdict(list)
        for process in self._table:
            if process.owner is not None:
                descendants[process.owner.key].append(process.key)
        before, self._workers, problems = self._workers, {}, []
        for process in self._table:
            if process.role == PROCESS_ROLE_WORKER:
                key = process.key
                worker = self._workers[key] = before.get(key) or _Worker(process)
                try:
                    worker.listen(process.home(sessions), now)
                except ValueError as error:
                    problems.append(f"can't read the progress of pid {process.own_pid}: {error}")
                sample.pulses.append(worker.pulse(process.stat, descendants[key], now))
        sample.blind_spots.extend(problems[:MOST_PROBLEMS])
        if before.keys() - self._workers.keys() or now >= self._next_sweep:
            self._next_sweep = now + SWEEP_SECONDS
            for session in sessions:
                sweep(session)


class _Worker:
    def __init__(self, process: RayProcess) -> None:
        self._process = process
        self._work = Work(process.key)
        self._thread: tuple[int, int | None] = 0, None
        """The training thread's own id, and ours for it."""
        self._beat: Beat | None = None
        self._heard_at = 0.0
        self._torn_reads = 0

    def listen(self, folder: SessionFolder | None, now: float) -> None:
        """A Beat that can't be read is unknown, which is not the same as silent."""
        last, self._beat = self._beat, None
        try:
            if folder is not None:
                self._beat = read_beat(folder, self._process.inner, self._process.stat.start_ticks)
            self._torn_reads = 0
        except Torn:
            self._torn_reads += 1
            if self._torn_reads >= MOST_TORN_READS:
                raise ValueError("its file is damaged") from None
            self._beat = last
        if self._beat is not None and (last is None or last.sequence != self._beat.sequence):
            self._heard_at = now

    def pulse(self, stat: procfs.Stat, descendants: list[Key], now: float) -> Pulse:
        cpu_seconds, io_bytes = self._work.read(descendants)
        pulse = Pulse(
            pid=stat.pid,
            beat=self._beat,
            stopped=stat.state in ("T", "t"),
            cpu_seconds=cpu_seconds,
            io_bytes=io_bytes,
        )
        if self._beat is not None:
            pulse.silent_seconds = now - self._heard_at
            thread_id = self._our_id(self._beat.thread_id)
            thread = procfs.read_stat(stat.pid, thread_id)
            pulse.uninterruptible = thread is not None and thread.state == "D"
            if scheduling := procfs.read_scheduling(stat.pid, thread_id):
                pulse.run_delay_seconds, pulse.wake_count = scheduling
        return pulse

    def _our_id(self, thread_id: int) -> int:
        """0, which no thread has, if it has ended."""
        if self._process.host_pid is None:
            return thread_id
        if self._thread[0] != thread_id:
            self._thread = thread_id, find_thread(self._process.host_pid, thread_id)
        return self._thread[1] or 0
