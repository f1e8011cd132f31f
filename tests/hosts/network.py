"""Hosts made of namespaces, on a bridge that lives in one more. Nothing has a route out."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.waiting import program, unavailable, wait_for

# A range that is set aside for documentation, and so is nobody's.
ADDRESSES = {"watch": "192.0.2.1", "head": "192.0.2.11", "bee": "192.0.2.12", "cat": "192.0.2.13"}
ROOT = Path(__file__).parents[2]
# It reaps orphans, and takes its host down with it when the test's end of the pipe closes.
INIT = """import signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(flush=True)
sys.stdin.read()"""


class Host:
    """Has its own network, pids, mounts and name. Its own disk is mounted at `local`."""

    def __init__(self, folder, name):
        self.name, self.ip = name, ADDRESSES[name]
        self.disk, self.local = folder / name, folder / "local"
        self.disk.mkdir()
        self._started = []
        script = f"""set -e
            mount --bind {self.disk} {self.local}
            mount --bind {folder}/hosts /etc/hosts
            mount --bind {folder}/resolv.conf /etc/resolv.conf
            mount -t tmpfs -o size=1g tmpfs /dev/shm
            hostname {name}
            {program("ip")} link set lo up
            exec {shlex.quote(sys.executable)} -c {shlex.quote(INIT)}"""
        flags = "--net", "--pid", "--mount-proc", "--uts", "--fork", "--kill-child"
        self._holder = subprocess.Popen(
            [program("unshare"), *flags, "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        if not self._holder.stdout.readline():
            self._holder.communicate()
            unavailable("making namespaces needs root")
        self.init_pid = psutil.Process(self._holder.pid).children()[0].pid

    def inside(self, *command, cwd=ROOT):
        flags = f"--target={self.init_pid}", "--net", "--pid", "--mount", "--uts"
        return [program("nsenter"), *flags, "env", f"--chdir={cwd}", *map(str, command)]

    def run(self, *command, env=None, cwd=ROOT):
        done = subprocess.run(
            self.inside(*command, cwd=cwd), env=env, capture_output=True, text=True, timeout=180
        )
        assert done.returncode == 0, f"{command} on {self.name}: {done.stdout}{done.stderr}"
        return done.stdout

    def ip_command(self, words):
        self.run(program("ip"), *words.split())

    def start(self, log, *command, env=None, cwd=ROOT, **options):
        """Its output goes to LOG.log on this host's disk."""
        with (self.disk / f"{log}.log").open("ab") as output:
            process = subprocess.Popen(
                self.inside(*command, cwd=cwd),
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                **options,
            )
        self._started.append(process)
        return process

    def output(self, log):
        return (self.disk / f"{log}.log").read_text(errors="replace")

    def processes(self, *words):
        """Those of this host, but its init, that have all these words in their command."""
        ours, found = os.readlink(f"/proc/{self.init_pid}/ns/pid"), []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == ours:
                    command = " ".join(process.cmdline())
                    if process.pid != self.init_pid and all(word in command for word in words):
                        found.append(process)
        return found

    def kill(self, processes):
        """All stand still first, so that none can report another's end."""
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    act(process)
        for process in self._started:
            process.send_signal(signal.SIGCONT)  # nsenter stops when its child does.
        pids = {process.pid for process in processes}
        wait_for(lambda: not pids & {process.pid for process in self.processes()})

    def close(self):
        self._holder.stdin.close()
        for process in self._started:
            process.kill()
            process.wait()
        self._holder.wait()
        self._holder.stdout.close()


class Network:
    """`watch` holds the bridge, and is no Ray node."""

    def __init__(self, folder, stack):
        (folder / "local").mkdir()
        lines = ["127.0.0.1 localhost", *(f"{ip} {name}" for name, ip in ADDRESSES.items())]
        (folder / "hosts").write_text("\n".join(lines) + "\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions attempts:0\n")
        self.watch, *self.hosts = (
            stack.enter_context(contextlib.closing(Host(folder, name))) for name in ADDRESSES
        )
        # A bridge would otherwise take a port's address, and change it when that port leaves.
        self.watch.ip_command("link add lan address 02:00:00:00:00:01 type bridge")
        self.watch.ip_command(f"address add {self.watch.ip}/24 dev lan")
        self.watch.ip_command("link set lan up")
        for host in self.hosts:
            self._wire(host)

    def cut_off(self, host):
        """Its packets vanish, and nobody is told."""
        self.watch.ip_command(f"link set {host.name} nomaster")

    def reconnect(self, host):
        self.watch.ip_command(f"link set {host.name} master lan")

    def hide(self, host):
        """Parts it from `watch` alone."""
        self.watch.ip_command(f"route add blackhole {host.ip}")
        host.ip_command(f"route add blackhole {self.watch.ip}")

    def reveal(self, host):
        self.watch.ip_command(f"route delete blackhole {host.ip}")
        host.ip_command(f"route delete blackhole {self.watch.ip}")

    def _wire(self, host):
        # Only in the test's own pid namespace do the hosts' pids mean anything.
        enter = program("nsenter"), f"--target={self.watch.init_pid}", "--net", program("ip")
        words = f"link add {host.name} type veth peer name eth0 netns {host.init_pid}"
        subprocess.run([*enter, *words.split()], check=True)
        self.watch.ip_command(f"link set {host.name} master lan up")
        host.ip_command(f"address add {host.ip}/24 dev eth0")
        host.ip_command("link set eth0 up")
