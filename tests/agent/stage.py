"""Real processes that pose as Ray's. None is a child of the test, as none is of the agent."""

import json
import os
import select
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.waiting import wait_for


class Puppet:
    def __init__(self, stage, launch):
        self._stage = stage
        pipes = stage.folder / str(len(stage.puppets))
        for end in ("in", "out"):
            os.mkfifo(f"{pipes}.{end}")
        self._requests = os.open(f"{pipes}.in", os.O_RDWR)
        self._replies = os.open(f"{pipes}.out", os.O_RDWR)
        stage.puppets.append(self)
        launch(str(pipes))
        self.pid, self.own_pid = self.ask("outer_pid(), os.getpid()")
        self.process = psutil.Process(self.pid)

    def tell(self, expression):
        os.write(self._requests, json.dumps(expression).encode() + b"\n")

    def ask(self, expression):
        self.tell(expression)
        assert select.select([self._replies], [], [], 30)[0], f"no answer to {expression}"
        return json.loads(os.read(self._replies, 1 << 16))

    def run(self, statements):
        self.ask(f"exec({statements!r})")

    def pose(self, *arguments):
        self.ask(f"pose(*{arguments!r})")
        return self

    def fork(self, *arguments):
        child = Puppet(self._stage, lambda pipes: self.ask(f"fork({pipes!r})"))
        return child.pose(*arguments) if arguments else child

    def keep_zombies(self):
        self.run("signal.signal(signal.SIGCHLD, signal.SIG_DFL)")
        return self

    def open_journal(self, session_dir, **subject):
        self.run("from rankwatch_hook.journal import Journal")
        self.run(f"journal = Journal({str(session_dir)!r}, {subject!r})")
        return self

    def write(self, kind, body):
        self.run(f"journal.write({kind!r}, {body!r})")

    @property
    def running(self):
        try:
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def kill(self):
        self.process.kill()
        wait_for(lambda: not self.running)

    def close(self):
        os.close(self._requests)
        os.close(self._replies)


class Stage:
    def __init__(self, folder):
        self.folder = folder
        self.puppets = []
        self.root = Puppet(self, self._launch)

    def _launch(self, pipes):
        room_for_titles = "x" * 2000
        script = Path(__file__).with_name("puppet.py")
        self._process = subprocess.Popen([sys.executable, script, pipes, room_for_titles])

    def raylet(self, session_dir, *flags, parent=None):
        return (parent or self.root).fork(*raylet_arguments(session_dir, *flags))

    def close(self):
        for puppet in self.puppets:
            puppet.close()
        self._process.wait(30)


def raylet_arguments(session_dir, *flags):
    return "/opt/ray/raylet", f"--session_dir={session_dir}", "--node_id=ab12", *flags
