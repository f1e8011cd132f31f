"""The fleet's process. It reads its settings and then requests as JSON lines, and answers each."""

import asyncio
import json
import os
import resource
import sys
import traceback
from collections.abc import Coroutine
from typing import Any

import uvloop

from benchmarks.fleet.cluster import Cluster
from benchmarks.fleet.shape import Shape
from rankwatch_protos.channels import Endpoint

_tasks: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[Any, Any, None]) -> None:
    """A fleet with a broken node would spoil a measurement, so any error ends the process."""

    async def guarded() -> None:
        try:
            await work
        except Exception:
            traceback.print_exc()
            os._exit(1)

    _tasks.add(asyncio.create_task(guarded()))


async def main() -> None:
    settings = json.loads(sys.stdin.readline())
    endpoint = Endpoint(settings["address"], settings["token"])
    cluster = Cluster(endpoint, Shape(**settings["shape"]), spawn)
    await cluster.connect()
    print("null", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        print(json.dumps(await getattr(cluster, name)(*arguments)), flush=True)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(main())
