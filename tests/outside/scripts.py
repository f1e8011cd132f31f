"""Starts train.py on a test's Ray as its user would, with no word to rankwatch."""

import contextlib
import subprocess
import sys
from pathlib import Path

from rankwatch import NotFound, WorkerState
from tests.support.waiting import wait_for

SCRIPT = Path(__file__).with_name("jobs") / "train.py"
HOOK = {"RAY_TRAIN_CALLBACKS": "rankwatch_hook.Callback"}
SECONDS = 240


class Script:
    def __init__(self, client, folder, command, variables, retries=0):
        self.client, self.folder, self.name = client, folder, folder.name
        folder.mkdir()
        with (folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                [*command, sys.executable, SCRIPT, folder, str(retries)],
                env=variables,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def tell(self, order):
        (self.folder / order).touch()

    def until(self, condition, what):
        def check():
            with contextlib.suppress(NotFound):
                return condition()

        return wait_for(check, SECONDS, f"{what}; see {self.folder / 'output'}")

    def training(self, attempt=1):
        def workers():
            found = self.client.list_workers(self.name)
            ready = [w for w in found if w.state is WorkerState.RUNNING and w.usage and w.logs]
            is_whole = len(ready) == 2 and ready[0].attempt == attempt
            return is_whole and all("trains" in self.log(rank=rank) for rank in (0, 1)) and found

        return self.until(workers, f"attempt {attempt} trains")

    def finding(self, kind):
        def found():
            findings = self.client.get_diagnosis(self.name).findings
            return next((finding for finding in findings if finding.kind is kind), None)

        return self.until(found, kind.name)

    def settled(self):
        self.until(lambda: self.client.get_run(self.name).settled, "the run settles")
        return self.client.get_diagnosis(self.name)

    def log(self, **which):
        return "".join(chunk.text for chunk in self.client.logs(self.name, **which))
