"""Runs a command in a network namespace that has only loopback, and accounts for what it left.

Nothing can leave the namespace, and the kernel counts each attempt as a packet with no route.
"""

import contextlib
import os
import subprocess
from pathlib import Path

import psutil

from tests.support.waiting import program, unavailable, wait_for


class Isolated:
    def __init__(self, folder):
        self.folder = folder
        self.temp = folder / "t"
        self.temp.mkdir()
        self.log = folder / "output"
        self.process = None
        self._holder = None

    def __enter__(self):
        script = f"{program('ip')} link set lo up && echo ready && exec sleep 900"
        self._holder = subprocess.Popen(
            [program("unshare"), "--net", "sh", "-c", script],
            stdout=subprocess.PIPE,
            start_new_session=True,  # The clean-up after a Ctrl-C needs it.
        )
        if not self._holder.stdout.readline():
            unavailable("making a network namespace needs root")
        return self

    def __exit__(self, *exception):
        for process in self.left_behind():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._holder.kill()
        self._holder.communicate()

    def inside(self, *command):
        return [program("nsenter"), f"--net=/proc/{self._holder.pid}/ns/net", *map(str, command)]

    def variables(self, **extra):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("RANKWATCH_", "RAY_"))}
        return {**kept, "HOME": str(self.folder), "TMPDIR": str(self.temp), **extra}

    def start(self, *command, **variables):
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(
                self.inside(*command),
                env=self.variables(**variables),
                cwd=self.folder,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def output(self):
        return self.log.read_text()

    def wait_for_text(self, text, count=1):
        def found():
            running = self.process.poll() is None
            assert running or self.output().count(text) >= count, self.output()
            return self.output().count(text) >= count

        wait_for(found, 180, repr(text))

    def left_behind(self):
        """Whatever still runs in the namespace."""
        ours = os.readlink(f"/proc/{self._holder.pid}/ns/net")
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") == ours:
                    found.append(process)
        return [process for process in found if process.pid != self._holder.pid]

    def listens_beyond_loopback(self):
        """Asked from inside, since psutil and ss read the sockets of their own namespace."""
        listing = subprocess.check_output(self.inside(program("ss"), "-Hltn"), text=True)
        hosts = {line.split()[3].rpartition(":")[0] for line in listing.splitlines()}
        assert hosts, "nothing listens"
        return hosts - {"127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"}

    def attempts_to_call_out(self):
        net = Path(f"/proc/{self._holder.pid}/net")
        names, values = (line.split() for line in (net / "snmp").read_text().splitlines()[:2])
        six = (net / "snmp6").read_text().split() if (net / "snmp6").exists() else []
        counts = {
            **dict(zip(names, values, strict=True)),
            **dict(zip(six[::2], six[1::2], strict=True)),
        }
        return int(counts["OutNoRoutes"]) + int(counts.get("Ip6OutNoRoutes", 0))
