import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from pathlib import Path

import pytest

from rankwatch_agent import procfs
from rankwatch_agent.inspection.inspector import Inspector
from rankwatch_agent.raylets import parse_raylet
from tests.support.waiting import program, unavailable

NOBODY = 65534
SOUND_TORCH = {
    "__init__.py": "from . import version\n__version__ = version.__version__",
    "version.py": "__version__ = '2.4.0+cu121'\ncuda: str = '12.1'",
    "distributed/__init__.py": "is_available = is_gloo_available = lambda: True\n"
    "is_nccl_available = lambda: False",
    "distributed/rendezvous.py": "_rendezvous_handlers = {'env': 1}",
}


def need_root():
    if os.geteuid() != 0 or subprocess.run([program("unshare"), "--mount", "true"]).returncode:
        unavailable("this needs root, for namespaces and another user")


class Site:
    """A folder that every user can read, with a home, packages, and shells that pose as raylets."""

    def __init__(self, folder):
        self.folder = folder
        self.home, self.packages = folder / "home", folder / "packages"
        self.session_id = f"session_{uuid.uuid4().hex[:12]}"
        for path in (self.home, self.packages, folder / self.session_id / "logs"):
            path.mkdir(parents=True)
        folder.chmod(0o755)
        (folder / "raylet").symlink_to(shutil.which("sh"))
        self.processes = []

    def install_torch(self, **files):
        for name, text in (SOUND_TORCH | files).items():
            path = self.packages / "torch" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def raylet(self, *flags, env=(), python=sys.executable, within=(), setup="", user=None):
        """`within` is a command that runs it, and `setup` shell code that comes before it."""
        # Another user may be shut out of the folder that holds this environment.
        packages = self.packages if user else sysconfig.get_path("purelib")
        worker = f"{packages}/ray/_private/workers/setup_worker.py"
        becoming = [program("setpriv"), f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        process = subprocess.Popen(
            [
                *(*within, "sh", "-ec", f'{setup}\nexec "$@"', "sh", *becoming * bool(user)),
                *(self.folder / "raylet", "-c", "echo; read line", "raylet"),
                f"--session_dir={self.folder / self.session_id}",
                f"--node_id={uuid.uuid4().hex}",
                f'--python_worker_command="{python}" {worker} --redis-password=secret',
                "--plasma_directory=/dev/shm",
                *flags,
            ],
            env={"PATH": os.environ["PATH"], "HOME": str(self.home), "PYTHONPATH": self.packages}
            | dict(env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.processes.append(process)
        assert process.stdout.readline()
        return parse_raylet(process.pid, procfs.read_arguments(process.pid))

    def close(self):
        for process in self.processes:
            process.communicate()


@pytest.fixture
def site():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Site(Path(folder))) as site:
        yield site


@pytest.fixture
def inspector():
    with contextlib.closing(Inspector()) as inspector:
        yield inspector
