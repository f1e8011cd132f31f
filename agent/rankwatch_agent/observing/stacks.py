"""Reads where one worker stands: with py-spy, or else by asking its hook."""

import asyncio
import weakref

from rankwatch_agent import procfs
from rankwatch_agent.observing.deadline import within
from rankwatch_agent.observing.frames import thinned, to_frame
from rankwatch_agent.observing.hooks import HEARING_SECONDS, Errand
from rankwatch_agent.observing.spy import Misread, Spy, SpyError, Thread
from rankwatch_agent.observing.targets import ENDED, Target
from rankwatch_agent.processes import ProcessTable, RayProcess
from rankwatch_protos.v1.pulse_pb2 import Frame
from rankwatch_protos.v1.stacks_pb2 import ObservedStack

TRIES = 5
# Both include the wait for a turn.
SPY_SECONDS = 8.0
LOADERS_SECONDS = 4.0
MOST_LOADERS = 16
LOADER_FRAMES = 24
DATALOADER = "torch/utils/data/dataloader.py"


class StackReader:
    def __init__(self, spy: Spy, table: ProcessTable) -> None:
        self._spy = spy
        self._table = table
        self._asking: weakref.WeakValueDictionary[int, asyncio.Lock] = weakref.WeakValueDictionary()

    async def read(self, target: Target) -> ObservedStack:
        stack = ObservedStack(pid=target.pid, stopped=target.stopped)
        try:
            frames, stack.main_thread = await within(SPY_SECONDS, self._spied(target))
        except (SpyError, asyncio.TimeoutError) as error:
            stack.spy_error = str(error) or f"py-spy did not finish in {SPY_SECONDS:g} s"
            try:
                frames = await self._asked(target)
            except ValueError as refusal:
                frames, stack.error = [], str(refusal)
        if not target.running:
            return ObservedStack(pid=target.pid, error=ENDED)
        stack.frames.extend(thinned(frames))
        if not stack.spy_error and any(frame.file.endswith(DATALOADER) for frame in frames):
            children = [child for child in self._table if child.owner is target.process]
            loaders = await asyncio.gather(*map(self._loader, children[:MOST_LOADERS]))
            stack.loaders.extend(loader for loader in loaders if loader is not None)
        return stack

    async def _spied(self, target: Target) -> tuple[list[Frame], bool]:
        """The frames, and whether they are the main thread's for want of a training thread."""
        problem = "py-spy found no stack"
        for _ in range(TRIES):
            if not target.running:
                raise SpyError(ENDED)
            try:
                threads = await self._spy.dump(target.pid)
            except Misread as error:
                problem = str(error)
                continue
            if training := next(filter(_is_training, threads), None):
                # A stack that changed while it was read may break off before its root.
                if training.frames and training.frames[-1].function == "_bootstrap":
                    return training.frames, False
                problem = "its stack changed each time that py-spy read it"
            elif main := next((t for t in threads if t.name == "MainThread" and t.frames), None):
                return main.frames, True
        raise SpyError(problem)

    async def _asked(self, target: Target) -> list[Frame]:
        # A worker has one file for such requests.
        async with self._asking.setdefault(target.pid, asyncio.Lock()):
            with Errand(target, "stack", HEARING_SECONDS) as errand:
                answer = await errand.answer()
        try:
            if frames := [to_frame(*frame) for frame in answer["frames"][:1000]]:
                return frames
        except (KeyError, TypeError):
            pass
        raise ValueError("its hook's answer made no sense")

    async def _loader(self, child: RayProcess) -> ObservedStack | None:
        if not procfs.is_running(*child.key):
            return None
        try:
            threads = await within(LOADERS_SECONDS, self._spy.dump(child.stat.pid))
        except (SpyError, asyncio.TimeoutError):
            return None  # Not every child is Python.
        for thread in threads:
            names = [frame.function for frame in thread.frames]
            if "_worker_loop" in names:
                # What lies beyond is the parent's stack at the fork.
                own = thinned(thread.frames[: names.index("_worker_loop") + 1], LOADER_FRAMES)
                stopped = Target(child, None).stopped
                return ObservedStack(pid=child.own_pid, frames=own, stopped=stopped)
        return None


def _is_training(thread: Thread) -> bool:
    """py-spy does not always find the names of threads."""
    return thread.name.startswith("TrainingThread") or any(
        frame.function == "_run_target" and frame.file.endswith("thread_runner.py")
        for frame in thread.frames[-4:]
    )
