"""The agent's main loop, and its single sample."""

import asyncio
import contextlib
import logging
import resource
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import uvloop

from rankwatch_agent.cgroups import Cgroups
from rankwatch_agent.inspection.errands import in_thread
from rankwatch_agent.inspection.inspector import Inspector
from rankwatch_agent.inspection.target import Unseen
from rankwatch_agent.logs import read_log
from rankwatch_agent.observing import Observer
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.pulses import Pulses
from rankwatch_agent.raylets import Raylet
from rankwatch_agent.recorder import Recorder
from rankwatch_agent.sampler import Sampler, node_id
from rankwatch_agent.spool import Spool, SpoolError
from rankwatch_agent.steering import Steering
from rankwatch_agent.uplink import Uplink
from rankwatch_protos.channels import Endpoint
from rankwatch_protos.v1.agent_pb2 import Command, CommandResult, Hello
from rankwatch_protos.v1.inspection_pb2 import Inspect, Inspection
from rankwatch_protos.v1.node_pb2 import Node

__all__ = ["SpoolError", "inspect_once", "run", "sample_once"]

log = logging.getLogger(__name__)

R = TypeVar("R")
T = TypeVar("T")

SAMPLE_SECONDS = 1.0
JOURNAL_SECONDS = 0.1


class Agent:
    def __init__(self, name: str, spool: Spool, locate: Callable[[], Endpoint]) -> None:
        table, cgroups = ProcessTable(), Cgroups()
        hello = Hello(node_id=node_id(name), hostname=name, spool_id=spool.id)
        self._uplink = Uplink(locate, hello, spool, self._obey)
        self._sampler = Sampler(name, table, cgroups)
        self._recorder = Recorder(spool, table, cgroups, self._uplink.wake)
        self._table = table
        self._inspector = Inspector()
        self._pulses = Pulses(table)
        self._observer = Observer(table)
        self._steering = Steering(table)
        self._ray_error = ""

    async def run(self) -> None:
        try:
            await asyncio.gather(
                _every(SAMPLE_SECONDS, self._sample),
                _every(
                    JOURNAL_SECONDS, lambda: self._recorder.poll(self._sampler.gpus.xids.take())
                ),
                self._uplink.run(),
            )
        finally:
            self._recorder.close()
            self._sampler.close()
            self._inspector.close()
            self._observer.close()

    def _sample(self) -> None:
        sample = self._sampler.sample()
        if sample.ray_error and sample.ray_error != self._ray_error:
            log.warning("%s", sample.ray_error)
        self._ray_error = sample.ray_error
        self._recorder.after_scan()
        self._recorder.scenes.follow(sample)
        self._pulses.fill(sample, self._recorder.sessions())
        self._steering.after_scan(self._recorder.sessions())
        sample.blind_spots.extend(self._recorder.problems()[:10])
        self._uplink.offer(sample)

    async def _obey(self, command: Command) -> CommandResult:
        result = CommandResult(id=command.id)
        inspector = self._inspector
        try:
            if command.HasField("read_log"):
                result.log.CopyFrom(read_log(self._recorder.sessions(), command.read_log))
            elif command.HasField("end_job"):
                self._recorder.end_job(command.end_job.job_id)
            elif command.HasField("inspect"):
                result.inspection.CopyFrom(await self._aside(inspector.inspect, command.inspect))
            elif command.HasField("place_marker"):
                folder = await self._aside(inspector.place_marker, command.place_marker)
                result.folder.CopyFrom(folder)
            elif command.HasField("remove_marker"):
                token = command.remove_marker.token
                await asyncio.wrap_future(in_thread(lambda: inspector.remove_marker(token)))
            elif command.HasField("observe"):
                taken = await self._observer.observe(command.observe, self._recorder.sessions())
                result.observation.CopyFrom(taken)
            elif command.HasField("steer"):
                self._steering.steer(command.steer, self._recorder.sessions())
            else:
                result.error = "this agent does not know the command; upgrade it"
        except (OSError, ValueError, OverflowError, Unseen) as error:
            result.error = getattr(error, "strerror", None) or str(error)
        return result

    async def _aside(self, work: Callable[[R, list[Raylet]], T], request: R) -> T:
        """Off the event loop, so that samples and exits do not wait for it."""
        raylets = self._table.raylets()
        return await asyncio.wrap_future(in_thread(lambda: work(request, raylets)))


async def _every(seconds: float, step: Callable[[], None]) -> None:
    failing = False
    while True:
        began = time.monotonic()
        try:
            step()
            failing = False
        except Exception:
            if not failing:
                log.exception("a reading failed; the agent goes on")
            failing = True
        await asyncio.sleep(max(seconds / 10, began + seconds - time.monotonic()))


def run(home: Path, name: str, locate: Callable[[], Endpoint]) -> None:
    """Watches this node until SIGINT or SIGTERM. Raises SpoolError if it can't start."""
    # One pidfd for each watched process can pass the usual soft limit.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    async def until_signalled(spool: Spool) -> None:
        task = asyncio.create_task(Agent(name, spool, locate).run())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    # Named by node, since a home on a network disk serves many.
    with contextlib.closing(Spool(home / "agents" / f"{node_id(name)}.db")) as spool:
        log.info("watching node %s (%s)", name, node_id(name))
        uvloop.run(until_signalled(spool))


def sample_once(name: str) -> Node:
    with contextlib.closing(Sampler(name, ProcessTable(), Cgroups())) as sampler:
        sampler.warm_up()
        return sampler.sample()


def inspect_once(name: str, request: Inspect) -> tuple[Node, Inspection]:
    """A sample and an inspection of this node, as a server would get them."""
    table = ProcessTable()
    with (
        contextlib.closing(Sampler(name, table, Cgroups())) as sampler,
        contextlib.closing(Inspector()) as inspector,
    ):
        sampler.warm_up()
        return sampler.sample(), inspector.inspect(request, table.raylets())
