"""One DDP job on the rig, which outlives its faults by Ray's retries."""

import contextlib
import time

from rankwatch import RankwatchError, WorkerState
from tests.hosts import recordings
from tests.hosts.network import ROOT
from tests.support.waiting import wait_for

SECONDS = 240
# Enough for the hook to know the usual time of a step.
SETTLING_STEPS = 40


class Training:
    def __init__(self, rig, name, *, spare_the_head=False, **options):
        self.rig, self.client, self.gate = rig, rig.client, rig.shared / name
        jobs = ROOT / "tests" / "hosts" / "jobs"
        args = [str(self.gate), *["--spare-the-head"] * spare_the_head]
        self.id = self.client.submit("endless.py", working_dir=jobs, args=args, **options).id
        self.hosts = rig.hosts[1:] if spare_the_head else rig.hosts
        self.attempt, self.workers = 0, {}
        self._began = time.monotonic()

    def steps(self):
        with contextlib.suppress(FileNotFoundError):
            return self.gate.with_suffix(".steps").stat().st_size
        return 0

    def wait_for_steps(self, count=10):
        goal = self.steps() + count
        wait_for(lambda: self.steps() >= goal, SECONDS, "training goes on")

    def ready(self):
        """Mends the cluster, waits until a rank trains on each host, and starts the stopwatch."""
        self.rig.mend()
        self.wait_for_steps(1)
        workers = wait_for(self._running_workers, SECONDS, "all ranks run")
        if workers[0].attempt != self.attempt:
            self.wait_for_steps(SETTLING_STEPS)
        self.attempt, self.workers = workers[0].attempt, {w.hostname: w for w in workers}
        assert sorted(self.workers) == sorted(host.name for host in self.hosts)
        self.start_stopwatch()
        return self

    def rank_on(self, host):
        return self.workers[host.name].world_rank

    def start_stopwatch(self):
        self._began = time.monotonic()

    def timed(self, what, condition):
        """Waits, and prints how long after the fault it came true."""
        value = wait_for(condition, SECONDS, what)
        print(f"\n{time.monotonic() - self._began:5.1f} s  {what}")
        return value

    def verdict(self, *words):
        """That on the attempt which `ready` saw, if it has one with these words."""
        for failure in self.client.list_failures(self.id):
            text = "\n".join([failure.summary, *(each.text for each in failure.evidence)])
            if failure.attempt == self.attempt and all(word in text for word in words):
                return failure
        return None

    def is_retried(self):
        return self.client.get_run(self.id).attempt_count > self.attempt

    def causes_so_far(self):
        """Of every verdict that the server has had on that attempt, however briefly."""
        failures = (event.failure for event in self.history() if event.failure)
        return {failure.cause for failure in failures if failure.attempt == self.attempt}

    def history(self):
        events = []
        with contextlib.suppress(RankwatchError):  # The stream of an open job has no end.
            for event in self.client.watch(self.id, timeout=1.5):
                events.append(event)
        return events

    def show(self, name):
        recordings.keep(name, self)
        which = ["--attempt", self.attempt] if self.verdict() else []
        print(why := self.rig.cli("why", self.id, *which))
        return why

    def finish(self):
        self.gate.touch()
        return self.client.wait(self.id, timeout=SECONDS)

    def _running_workers(self):
        workers = ()
        with contextlib.suppress(RankwatchError):
            workers = self.client.list_workers(self.id)
        is_whole = [w.state for w in workers] == [WorkerState.RUNNING] * len(self.hosts)
        return is_whole and all(worker.usage for worker in workers) and workers
