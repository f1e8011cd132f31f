"""Staged Rays, each with pid and mount namespaces, a session folder and a /dev/shm of its own."""

import os
from pathlib import Path

from tests.agent.stage import raylet_arguments
from tests.support.waiting import unavailable, wait_for

CLONE_NEWNS, CLONE_NEWPID = 0x20000, 0x20000000
MS_REC_PRIVATE, MS_BIND = 0x44000, 0x1000
TRAIN = """
import threading, time
from rankwatch_hook.beats import start_beating
from rankwatch_hook.meter import Reports
def {name}():
    while True:
        time.sleep(0.05)
thread = threading.Thread(target={name}, name="TrainingThread", daemon=True)
thread.start()
start_beating({session!r}, thread, Reports(None))
"""


class Container:
    """Those given one `session_dir` are like the nodes of one cluster, and number pids alike."""

    def __init__(self, stage, session_dir, name, *, shm_mib=8, own_pids=True, own_folder=True):
        self.name, self.session_dir = name, Path(session_dir)
        self._runtime = stage.root.fork().keep_zombies()
        flags = CLONE_NEWNS | CLONE_NEWPID * own_pids
        if self._runtime.ask(f"ctypes.CDLL(None).unshare({flags})"):
            unavailable("it takes root to make namespaces")
        self.init = self._runtime.fork().keep_zombies()
        self.mount("", "/", "", MS_REC_PRIVATE)
        self.mount("proc", "/proc", "proc")
        self.mount("shm", "/dev/shm", "tmpfs", options=f"size={shm_mib}m")
        if own_folder:
            self.mount("ray", self.session_dir.parent, "tmpfs", options="size=4m")
        self.init.run(f"os.makedirs({str(self.session_dir / 'logs/events')!r}, exist_ok=True)")
        title = raylet_arguments(session_dir, f"--node_id={name}")
        self.raylet = self.init.fork(*title).keep_zombies()

    def mount(self, source, point, kind, flags=0, options=""):
        arguments = *map(os.fsencode, (source, point, kind)), flags, options.encode()
        assert self.init.ask(f"ctypes.CDLL(None).mount(*{arguments!r})") == 0

    def path(self, name=""):
        """Where the test finds a file of its session."""
        return Path(f"/proc/{self.init.pid}/root{self.session_dir}", name)

    def worker(self, rank=0, job_id="job", run_id="run"):
        worker = self.raylet.fork("ray::RayTrainWorker").keep_zombies()
        worker.log = f"logs/worker-{self.name}-01000000-{worker.own_pid}.err"
        self.path(worker.log).write_text(f"last words in {self.name}\n")
        subject = {"job_id": job_id, "run_id": run_id, "attempt": 1, "world_rank": rank}
        worker.open_journal(self.session_dir, role="PROCESS_ROLE_WORKER", **subject)
        path = str(self.session_dir / worker.log)
        logs = {"stdout_path": path, "stderr_path": path}
        worker.write("worker_started", {"ray_node_id": self.name, "logs": logs})
        return worker

    def train(self, worker):
        """With the hook's side thread, in a function named after the container."""
        worker.run(TRAIN.format(name=f"train_in_{self.name}", session=str(self.session_dir)))

    def kill(self):
        """All of it at once, with its mounts."""
        self.init.kill()
        self._runtime.run("os.wait()")
        self._runtime.kill()
        wait_for(lambda: not self.raylet.running)
