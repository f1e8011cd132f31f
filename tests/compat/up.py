"""An installed `rankwatch up` in a namespace with no route out, and the commands that ask it."""

import contextlib
import json
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.local.isolated import Isolated
from tests.support.cluster import JOB_SECONDS, JOBS, Stage
from tests.support.waiting import wait_for

CPUS = 4


class Up:
    def __init__(self, isolated, environment):
        self.isolated = isolated
        self._environment = environment
        self.jobs = isolated.folder / "jobs"
        for folder in (JOBS, Path(__file__).with_name("jobs")):
            shutil.copytree(folder, self.jobs, dirs_exist_ok=True)

    def run(self, *arguments):
        return subprocess.run(
            self.isolated.inside(self._environment.rankwatch, *arguments),
            env=self.isolated.variables(),
            cwd=self.jobs,
            capture_output=True,
            text=True,
            timeout=JOB_SECONDS,
        )

    def json(self, command, *arguments):
        result = self.run(command, "--json", *arguments)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def submit(self, *arguments):
        """Returns the job's id and its stage."""
        stage = Stage(Path(tempfile.mkdtemp(dir=self.isolated.folder)))
        return self.json("submit", "--env", f"STAGE={stage.folder}", *arguments)["id"], stage

    def notes(self, job_id, stage, name, count):
        try:
            return wait_for(lambda: stage.notes(name, count), JOB_SECONDS / 2, name)
        except AssertionError as error:
            raise AssertionError(self.run("logs", job_id).stdout) from error


@contextlib.contextmanager
def running(environment):
    # Short, so that Ray's sockets fit under it.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, Isolated(Path(folder)) as isolated:
        quiet = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        command = environment.rankwatch, "up", "--cpus", CPUS
        # torch looks its peers up in DNS, even on loopback. Any other call is still counted.
        isolated.start(*command, RES_OPTIONS="attempts:0", **quiet)
        isolated.wait_for_text("rankwatch is ready")
        yield Up(isolated, environment)
        isolated.process.send_signal(signal.SIGINT)
        assert isolated.process.wait(60) == 0, isolated.output()
        assert isolated.left_behind() == []
        assert isolated.attempts_to_call_out() == 0
