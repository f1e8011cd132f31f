"""Says why the agent can't see Ray, since no raylet in /proc need not mean that none runs."""

import math
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from rankwatch_agent import procfs
from rankwatch_agent.nvml.machine import has_host_pids
from rankwatch_agent.raylets import Raylet

LOOK_SECONDS = 5.0
CAP_SYS_PTRACE = 19
# The flag is that of a socket that listens.
RAYLET_SOCKET = re.compile(r" 00010000 .* /\S*/(session_[\w.:+-]+)/sockets/raylet[.\d]*$", re.M)
SHARE_PIDS = (
    "run the agent in Ray's pid namespace or the host's (Kubernetes: shareProcessNamespace or "
    "hostPID; Docker: --pid=container:NAME or --pid=host)"
)
BE_RAYS_USER = (
    "run the agent as Ray's user and group, or as root with CAP_SYS_PTRACE and CAP_DAC_OVERRIDE"
)
WRONG_PROC = (
    "/proc is that of another pid namespace, so no process is watched; mount the agent's own "
    f"there, and {SHARE_PIDS}"
)
HIDDEN = (
    f"/proc is mounted with hidepid, so another user's Ray would not be seen; {BE_RAYS_USER} "
    "(systemd: leave out ProtectProc)"
)
ELSEWHERE = f"Ray runs here, but its processes are hidden from the agent; {SHARE_PIDS}"
ALONE = f"the agent is alone in its pid namespace, so it can't see any Ray; {SHARE_PIDS}"


class Sight:
    def __init__(self) -> None:
        self._sessions_seen: set[str] = set()
        self._looked_at = -math.inf
        self._lack = ""

    def lack(self, raylets: Sequence[Raylet]) -> str:
        """Empty if there is no reason to think that a Ray is missed."""
        if raylets:
            self._sessions_seen.update(raylet.session_id for raylet in raylets)
            self._lack = ""
        elif time.monotonic() - self._looked_at >= LOOK_SECONDS:
            self._looked_at, self._lack = time.monotonic(), self._look()
        return self._lack

    def _look(self) -> str:
        if not procfs.is_our_own():
            return WRONG_PROC
        # A pod's containers share their network, and so the names of its sockets.
        unseen = set(RAYLET_SOCKET.findall(_read("/proc/net/unix"))) - self._sessions_seen
        if _hides_others() and (unseen or not self._sessions_seen):
            return HIDDEN
        if has_host_pids():
            return ""
        return ELSEWHERE if unseen else ALONE if _is_alone() else ""


def _hides_others() -> bool:
    mounts = [mount for mount in procfs.read_mounts("self") if mount.point == "/proc"]
    options = dict(option.partition("=")[::2] for mount in mounts[-1:] for option in mount.options)
    if (hiding := options.get("hidepid", "off")) in ("0", "off"):
        return False
    is_exempt = int(options.get("gid", 0)) in (os.getegid(), *os.getgroups())
    held = re.search(r"^CapEff:\s*(\w+)", _read("/proc/self/status"), re.M)
    may_trace = held is not None and int(held[1], 16) >> CAP_SYS_PTRACE & 1
    return not (may_trace or (is_exempt and hiding not in ("4", "ptraceable")))


def _is_alone() -> bool:
    """Whether the namespace was made for the agent, with at most an init above it."""
    own = os.getpid()
    if 1 not in (own, os.getppid()):
        return False
    others = filter(None, map(procfs.read_stat, procfs.list_pids() - {1, own}))
    # What `docker exec` starts has no parent here.
    return all(stat.parent_pid in (0, own) for stat in others)


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
