"""Starts a one-node Ray that listens on loopback and calls no outside service."""

import contextlib
import hashlib
import json
import os
import secrets
import socket
import stat
import sys
import tempfile
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from rankwatch.errors import FailedPrecondition
from rankwatch.local.children import Child

START_SECONDS = 120.0
# Ray's sockets lie 64 characters below its temp folder, and a socket's path holds 107.
LONGEST_TEMP_DIR = 40
# What pip and Python look for in a home, when Ray installs a job's packages.
BORROWED = (".cache", ".config", ".local", ".netrc", ".pip")
PROXY_EXCEPTIONS = ("no_proxy", "NO_PROXY")


def temp_dir_for(home: Path) -> Path:
    """Ray's folder, with its logs. It is the same for a home each time, and is no other Ray's."""
    name = f"rankwatch-{hashlib.sha256(b'%d%s' % (os.getuid(), bytes(home))).hexdigest()[:8]}"
    path = Path(tempfile.gettempdir(), name)
    return path if len(bytes(path)) <= LONGEST_TEMP_DIR else Path("/tmp", name)


class RayHead:
    def __init__(
        self, home: Path, variables: Mapping[str, str], cpus: int | None, port: int = 0
    ) -> None:
        """`port` is the dashboard's; 0 takes a free one."""
        self.temp_dir = _private_folder(temp_dir_for(home))
        self.token_path = _ensure_token(home / "ray" / "auth_token")
        free, client_port, *metrics_ports = _free_ports(4)
        self.address = f"http://127.0.0.1:{port or free}"
        arguments = [
            *("ray.scripts.scripts", "start", "--head", "--block", "--disable-usage-stats"),
            *("--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1"),
            # Every port is a free one, so that this Ray can run beside others.
            *("--port=0", "--min-worker-port=0", "--max-worker-port=0"),
            *("--dashboard-agent-listen-port=0", f"--ray-client-server-port={client_port}"),
            *(f"--dashboard-port={port or free}", f"--temp-dir={self.temp_dir}"),
            *([f"--num-cpus={cpus}"] if cpus else []),
        ]
        ours = {
            "HOME": str(_daemons_home(home / "ray" / "home")),
            # A job's driver is started as `python`.
            "PATH": os.pathsep.join(
                [os.path.dirname(sys.executable), variables.get("PATH", os.defpath)]
            ),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.token_path),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Otherwise Ray swaps 127.0.0.1 for the address that has a route to a public DNS server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Otherwise it takes 30 s to answer SIGTERM.
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "AUTOSCALER_METRIC_PORT": str(metrics_ports[0]),
            "DASHBOARD_METRIC_PORT": str(metrics_ports[1]),
            **{
                name: f"127.0.0.1,localhost,{variables.get(name, '')}".strip(",")
                for name in PROXY_EXCEPTIONS
            },
        }
        theirs = {k: v for k, v in variables.items() if k not in ("RAY_ADDRESS", "RAY_AUTH_TOKEN")}
        environment = {"GLOO_SOCKET_IFNAME": "lo", **theirs, **ours}
        self.child = Child("Ray", arguments, environment, home / "logs" / "ray.log")

    def wait_until_ready(self) -> None:
        token = self.token_path.read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        self.child.wait_until(lambda: self._lists_a_node(headers), START_SECONDS)

    def is_open_to_all(self) -> bool:
        """A Ray before 2.52 has no tokens, and ignores the request for them."""
        return self._lists_a_node({})

    def _lists_a_node(self, headers: dict[str, str]) -> bool:
        request = urllib.request.Request(f"{self.address}/api/v0/nodes", headers=headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=5) as response:
                return bool(json.load(response)["data"]["result"]["result"])
        except (OSError, ValueError, KeyError, TypeError):
            return False


def _daemons_home(folder: Path) -> Path:
    """Ray's dashboard asks cloud metadata addresses where it runs, even with usage stats off,
    unless ~/ray_bootstrap_config.yaml exists. Jobs still get the user's own HOME."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in BORROWED:
        if os.path.exists(Path.home() / name) and not os.path.lexists(folder / name):
            (folder / name).symlink_to(Path.home() / name)
    return folder


def _ensure_token(path: Path) -> Path:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists() or not path.read_text().strip():
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path


def _private_folder(path: Path) -> Path:
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode=0o700)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise FailedPrecondition(f"{path} is not a folder of yours. Remove it, or set TMPDIR.")
    return path


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]
