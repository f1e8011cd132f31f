"""Loads the server with a simulated cluster, beside a bare one: `python -m benchmarks.scale`."""

import argparse
import contextlib
import os
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks import targets
from benchmarks.fleet import Fleet, Shape
from benchmarks.scale import upsets
from benchmarks.scale.bare import bare_server
from benchmarks.scale.steady import Steady, measure
from rankwatch_protos.v1.run_service_pb2 import ListWorkersRequest
from rankwatch_protos.v1.run_service_pb2_grpc import RunServiceStub
from rankwatch_protos.wording.units import MIB
from rankwatch_server.store.database import used_bytes
from rankwatch_server.tracking.looks import store_seconds
from tests.support.daemons import Server

# Until the first look at every rank has been stored.
WARM_UP_SECONDS = 15
BARE_SECONDS = 30
TARGET_NODES = 2048
HEADINGS = "nodes  server     samples/s  CPU   MiB  p50 ms  p99 ms  the fleet's CPU"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[128, 512, 2048])
    parser.add_argument(
        "--seconds",
        type=float,
        help="of steady load; by default enough for the server to store every rank's figures once",
    )
    arguments = parser.parse_args()
    if min(arguments.nodes) < 1 or (arguments.seconds is not None and arguments.seconds < 1):
        parser.error("--nodes and --seconds must be 1 or more")
    return arguments


def show(shape: Shape, name: str, steady: Steady) -> None:
    print(
        f"{shape.nodes:5}  {name:10}{steady.samples_a_second:10.0f}{steady.cores:5.0%}"
        f"{steady.memory_bytes / MIB:6.0f}{steady.percentile(0.5):8.1f}"
        f"{steady.percentile(0.99):8.1f}{steady.fleet_cores:7.0%}",
        flush=True,
    )


def compare(ours: Steady, bares: list[Steady], *, is_judged: bool) -> None:
    usual = statistics.mean(bare.cores / bare.samples_a_second for bare in bares)
    cost = ours.cores / ours.samples_a_second / usual
    delay = ours.percentile(0.99) / statistics.mean(bare.percentile(0.99) for bare in bares)
    unjudged = "" if is_judged else f"; their targets are for {TARGET_NODES:,} nodes"
    print(f"       CPU for each sample {cost:.2f}x, p99 {delay:.1f}x{unjudged}")
    goals = {
        "CPU at most 2x, within one core": cost <= 2 and ours.cores <= 1,
        "at most 500 MiB": ours.memory_bytes <= 500 * MIB,
        "p99 at most 3x, or under 100 ms": delay <= 3 or ours.percentile(0.99) < 100,
    }
    for goal in goals.items() if is_judged else ():
        print("      ", targets.judge(*goal))


def stored_bytes(home: Path) -> int:
    with contextlib.closing(sqlite3.connect(home / "rankwatch.db")) as db:
        return used_bytes(db)


def load_bare(shape: Shape, seconds: float) -> Steady:
    with (
        bare_server() as (pid, address),
        Fleet(address, "none", shape) as fleet,
        grpc.insecure_channel(address) as channel,
    ):
        fleet.start()
        stub: Any = health_pb2_grpc.HealthStub(channel)
        stub.Check(request := health_pb2.HealthCheckRequest())
        time.sleep(3)
        steady = measure(pid, fleet, lambda: stub.Check(request), seconds)
    show(shape, "bare", steady)
    return steady


def load_server(shape: Shape, seconds: float) -> Steady:
    with (
        tempfile.TemporaryDirectory() as home,
        Server(Path(home)) as server,
        server.client() as client,
        Fleet(server.address, server.token, shape) as fleet,
        grpc.insecure_channel(server.address) as channel,
    ):
        request = ListWorkersRequest(run_id=(run_id := fleet.start()))
        stub, metadata = RunServiceStub(channel), (("authorization", f"Bearer {server.token}"),)
        time.sleep(WARM_UP_SECONDS)
        size = stored_bytes(server.home)
        steady = measure(
            server.process.pid, fleet, lambda: stub.ListWorkers(request, metadata=metadata), seconds
        )
        show(shape, "rankwatch", steady)
        grown = (stored_bytes(server.home) - size) / shape.nodes / 1024
        print(f"       the database grew by {grown:.1f} KiB for each node in {seconds:.0f} s")
        for upset in (upsets.restart, upsets.death):
            print(f"       {upset.__name__}: {upset(server, client, fleet, run_id)}", flush=True)
    return steady


def main() -> None:
    arguments = parse_arguments()
    print(f"each simulated node has 8 GPUs and 8 ranks; {os.cpu_count()} cores\n{HEADINGS}")
    for shape in map(Shape, arguments.nodes):
        seconds = arguments.seconds or store_seconds(shape.ranks)
        # The bare server goes before and after, since a machine's speed drifts.
        before = load_bare(shape, min(seconds, BARE_SECONDS))
        ours = load_server(shape, seconds)
        after = load_bare(shape, min(seconds, BARE_SECONDS))
        compare(ours, [before, after], is_judged=shape.nodes == TARGET_NODES)


if __name__ == "__main__":
    targets.run(main)
