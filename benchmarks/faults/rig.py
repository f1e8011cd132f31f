"""Ray, a server that records its evidence, and an agent that reads a stand-in for NVML."""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import psutil
from google.protobuf import json_format

from benchmarks import ROOT
from benchmarks.faults import sandbox
from rankwatch import Client
from rankwatch.local import children
from rankwatch.local.children import Child
from rankwatch.local.ray_head import RayHead, temp_dir_for
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.records_pb2 import JobRecord
from tests.agent.nvml import stand_in

NODE_NAME = "node-1"
RAY_PORT = 8265
START_SECONDS = 60


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = folder / "home"
        self.small_disk = folder / "scratch"
        for path in (self.home / "logs", self.small_disk):
            path.mkdir(parents=True)
        sandbox.mount_tmpfs(self.small_disk, sandbox.SMALL_DISK_MIB)
        self.nvml = stand_in.Nvml(stand_in.build(folder), folder)
        self.script_gpu()
        self._events = folder / "events.jsonl"
        self._variables = {**children.own_variables(self.home), "RES_OPTIONS": "attempts:0"}
        self._ray: RayHead | None = None
        self._second_node: Child | None = None
        variables = {
            **self._variables,
            "PYTHONPATH": str(ROOT),
            "EVENTS_FILE": str(self._events),
            "RAY_AUTH_TOKEN_PATH": str(self.home / "ray" / "auth_token"),
        }
        server = self._start("server", ["benchmarks.faults.recording_server", "server"], variables)
        server.wait_for_line("listening on", START_SECONDS)
        arguments = ["rankwatch", "agent", "--node-name", NODE_NAME]
        self._daemons = [server, self._start("agent", arguments, {**variables, **self.nvml.env})]
        self.client = Client(home=self.home)

    def script_gpu(self, processes: str = "", used_gib: int = 0, **system: str) -> None:
        memory = f"{80 << 30} {1 << 30} {used_gib << 30}"
        self.nvml.script({"processes": processes, "memory": memory}, **system)

    @property
    def has_ray(self) -> bool:
        return self._ray is not None

    def start_ray(self, cpus: int = 3, **variables: str) -> None:
        self.end_ray()
        self._ray = RayHead(self.home, {**self._variables, **variables}, cpus, RAY_PORT)
        self._ray.wait_until_ready()
        self._wait_for_raylets(1, self._ray.child)

    def add_node(self) -> psutil.Process:
        """Returns its raylet."""
        assert self._ray is not None
        flags = dict(a.partition("=")[::2] for a in self.process("raylet").cmdline())
        arguments = [
            *("ray.scripts.scripts", "start", "--block", f"--address={flags['--gcs-address']}"),
            *("--node-ip-address=127.0.0.2", "--num-cpus=1", "--dashboard-agent-listen-port=0"),
            *("--min-worker-port=0", "--max-worker-port=0"),
        ]
        variables = psutil.Process(self._ray.child.process.pid).environ()
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # Or Ray refuses a second node.
        self._second_node = self._start("second-node", arguments, variables)
        self._wait_for_raylets(2, self._second_node)
        return self.process("raylet", under=self._second_node)

    def process(self, name: str, under: Child | None = None) -> psutil.Process:
        assert self._ray is not None
        top = psutil.Process((under or self._ray.child).process.pid)
        return next(process for process in top.children() if process.name() == name)

    def end_ray(self) -> None:
        self._ray = None
        children.kill_all_descendants(spare=self._daemons)

    def take_events(self) -> list[AgentEvent]:
        """Those since the last call."""
        self._events.touch()
        lines = self._events.rename(self._events.with_suffix(".taken")).read_text().splitlines()
        return [json_format.ParseDict(json.loads(line), AgentEvent()) for line in lines]

    def job_record(self, job_id: str) -> JobRecord:
        with contextlib.closing(sqlite3.connect(self.home / "rankwatch.db")) as db:
            (body,) = db.execute("SELECT body FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return JobRecord.FromString(body)

    def close(self) -> None:
        self.client.close()
        children.kill_all_descendants()
        shutil.rmtree(temp_dir_for(self.home), ignore_errors=True)
        os.spawnlp(os.P_WAIT, "umount", "umount", self.small_disk)

    def _start(self, name: str, arguments: list[str], variables: dict[str, str]) -> Child:
        return Child(name, arguments, variables, self.home / "logs" / f"{name}.log")

    def _wait_for_raylets(self, count: int, starter: Child) -> None:
        def seen() -> bool:
            ours = {process.pid for process in psutil.Process().children(recursive=True)}
            nodes = self.client.list_nodes()
            return sum(r.pid in ours for node in nodes for r in node.ray_nodes) == count

        starter.wait_until(seen, START_SECONDS)
