"""`rankwatch up` with mutual TLS, in namespaces of its own, used as from another machine."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.access.certificates import Authority
from tests.support.waiting import program

RANKWATCH = (sys.executable, "-m", "rankwatch")
JOBS = Path(__file__).with_name("jobs")
ADDRESS = "127.0.0.1:7465"
HOOK_FOLDERS = ("rankwatch", "rankwatch-beats", "rankwatch-control", "rankwatch-answers")
DISK_BYTES = 1 << 20


class RealCluster:
    def __init__(self, isolated):
        self._isolated = isolated
        self.folder = folder = isolated.folder
        self.home = folder / "home"
        authority = Authority(folder, "site")
        cert, key = authority.issue("head", "127.0.0.1")
        isolated.start(
            *(program("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child"),
            *(*RANKWATCH, "up", "--cpus", 4, "--home", self.home, "--listen", ADDRESS),
            *("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", authority.cert),
            RES_OPTIONS="attempts:0",
        )
        isolated.wait_for_text("rankwatch is ready")
        self._settings = {"RANKWATCH_HOME": str(self.home)}
        token = self.run("token", "create", "alice", "--role", "submitter").stdout.strip()
        cert, key = authority.issue("alice")
        self._settings = {
            "RANKWATCH_HOME": str(folder / "alice"),
            "RANKWATCH_ADDRESS": ADDRESS,
            "RANKWATCH_TOKEN": token,
            "RANKWATCH_TLS_CA": str(authority.cert),
            "RANKWATCH_CLIENT_CERT": str(cert),
            "RANKWATCH_CLIENT_KEY": str(key),
        }

    def run(self, *arguments, code=0):
        result = subprocess.run(
            self._isolated.inside(*RANKWATCH, *arguments),
            env=self._isolated.variables(**self._settings),
            cwd=JOBS,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result

    def ask(self, command, *arguments, code=0):
        return json.loads(self.run(command, "--json", *arguments, code=code).stdout)

    def shrink_journal_disk(self):
        """Everything that the hook writes is then on one small tmpfs."""
        (session,) = self._isolated.temp.glob("rankwatch-*/session_2*")
        (disk := self.folder / "small").mkdir()
        self._mount("-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", disk)
        for name in HOOK_FOLDERS:
            (session / name).mkdir(exist_ok=True)
            (self._small_disk / name).mkdir()
            self._mount("--bind", disk / name, session / name)

    def fill_journal_disk(self):
        with pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}"):
            (self._small_disk / "filler").write_bytes(bytes(DISK_BYTES + 1))

    def free_journal_disk(self):
        (self._small_disk / "filler").unlink()

    def journal_sizes(self):
        return [path.stat().st_size for path in (self._small_disk / "rankwatch").iterdir()]

    def close(self):
        """Its pid namespace goes with it."""
        self._isolated.process.kill()
        self._isolated.process.wait()

    @property
    def _small_disk(self):
        return Path(f"/proc/{self._isolated.process.pid}/root{self.folder}/small")

    def _mount(self, *arguments):
        inside = f"--mount=/proc/{self._isolated.process.pid}/ns/mnt"
        subprocess.run([program("nsenter"), inside, "mount", "--no-mtab", *arguments], check=True)
