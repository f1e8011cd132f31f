import json
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import wait_for

pytestmark = pytest.mark.ray

RANKWATCH = (sys.executable, "-m", "rankwatch")
WAITS = "import os, time\nprint('home is', os.environ['HOME'], flush=True)\ntime.sleep(600)\n"


def test_up_serves_restarts_its_daemons_and_stops_its_jobs(isolated):
    def run(*arguments):
        command = isolated.inside(*RANKWATCH, *arguments)
        return subprocess.run(
            command, env=isolated.variables(), capture_output=True, text=True, timeout=60
        )

    def daemons():
        children = psutil.Process(isolated.process.pid).children()
        return {p.cmdline()[3]: p for p in children if p.cmdline()[2:3] == ["rankwatch"]}

    # `up` leaves the system's resolver on, since jobs need it. Any other call is still counted.
    isolated.start(*RANKWATCH, "up", "--cpus", 1, RES_OPTIONS="attempts:0")
    isolated.wait_for_text("rankwatch is ready")
    assert "127.0.0.1:7465" in isolated.output()
    assert "its token is in" in isolated.output()
    assert re.search(r"http://127\.0\.0\.1:7466/sign-in#code=\S{32}\n", isolated.output())
    second = run("up")
    assert (second.returncode, "another server" in second.stderr) == (2, True)

    for daemon in daemons().values():
        daemon.kill()
    isolated.wait_for_text("starting it again", 2)
    wait_for(lambda: "NODE_STATE_ONLINE" in run("nodes", "--json").stdout)
    assert sorted(daemons()) == ["agent", "server"]

    (isolated.folder / "job").mkdir()
    (isolated.folder / "job/waits.py").write_text(WAITS)
    job_id = json.loads(run("submit", isolated.folder / "job/waits.py", "--json").stdout)["id"]
    wait_for(lambda: f"home is {isolated.folder}\n" in run("logs", job_id).stdout, 90)
    assert isolated.listens_beyond_loopback() == set()

    isolated.process.send_signal(signal.SIGINT)
    assert isolated.process.wait(60) == 0
    assert isolated.left_behind() == []
    assert isolated.attempts_to_call_out() == 0

    isolated.start(*RANKWATCH, "server")
    isolated.wait_for_text("listening on")
    (job,) = json.loads(run("jobs", "--json").stdout)["jobs"]
    assert (job["id"], job["state"]) == (job_id, "JOB_STATE_STOPPED")
