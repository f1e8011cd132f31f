"""Takes a profile of one worker, and holds it while the server fetches it in parts."""

import asyncio
import math
import re
import time
import zlib
from typing import Any

from rankwatch_agent.inspection.errands import in_thread
from rankwatch_agent.observing.flames import flame_graph
from rankwatch_agent.observing.frames import short_text, thinned, to_frame
from rankwatch_agent.observing.hooks import Errand
from rankwatch_agent.observing.spy import Spy, SpyError
from rankwatch_agent.observing.targets import ENDED, Target
from rankwatch_protos.profiles import LARGEST_BYTES, WRITING_SECONDS, check_seconds
from rankwatch_protos.v1 import stacks_pb2 as pb
from rankwatch_protos.wording.units import format_bytes

MOST_AT_ONCE = 8
PART_BYTES = 1 << 20
LARGEST_TRACE_BYTES = 2 << 30
HOLD_SECONDS = 120.0
# Of the 100 that py-spy takes in a second. An idle worker gives about 5.
FEW_SAMPLES_A_SECOND = 12
SAMPLE_COUNT = re.compile(rb"<title>all \((\d[\d,]*) samples")
WHERE_IT_WAITS = "`rankwatch stacks` shows where it waits"
GZIP = 31
# torch keeps each event in memory, and needs about eight times as much to write them out.
MOST_GROWTH_BYTES = 64 << 20
LEAST_GROWTH_BYTES = 8 << 20
SPARE_FACTOR = 20


class Profiles:
    def __init__(self, spy: Spy) -> None:
        self._spy = spy
        self._under_way: dict[int, tuple[str, asyncio.Task[pb.Profile]]] = {}
        self._held: dict[str, bytes] = {}

    async def take(self, target: Target, request: pb.ObserveProfile) -> pb.Observation:
        if problem := check_seconds(request.seconds):
            raise ValueError(problem)
        if target.pid in self._under_way:
            raise ValueError("it is being profiled already. Try again when that has ended")
        if len(self._under_way) + len(self._held) >= MOST_AT_ONCE:
            raise ValueError(f"its node is taking {MOST_AT_ONCE} profiles already. Try again soon")
        take = self._trace if request.torch else self._flame_graph
        task = asyncio.create_task(take(target, request))
        self._under_way[target.pid] = request.token, task
        try:
            profile = await task
        finally:
            del self._under_way[target.pid]
        data = profile.data
        if len(data) > LARGEST_BYTES:
            raise ValueError(_too_large())
        self._held[request.token] = data
        asyncio.get_running_loop().call_later(HOLD_SECONDS, self.drop, request.token)
        profile.ClearField("data")
        return pb.Observation(profile=profile, size_bytes=len(data))

    def part(self, request: pb.ObservePart) -> bytes:
        if request.token not in self._held:
            raise ValueError("its agent no longer holds the profile")
        data, end = self._held[request.token], request.offset + PART_BYTES
        if end >= len(data):
            del self._held[request.token]
        return data[request.offset : end]

    def drop(self, token: str) -> None:
        self._held.pop(token, None)
        for its_token, task in self._under_way.values():
            if its_token == token:
                task.cancel()

    def close(self) -> None:
        for _, task in self._under_way.values():
            task.cancel()

    async def _flame_graph(self, target: Target, request: pb.ObserveProfile) -> pb.Profile:
        seconds, began = math.ceil(request.seconds), time.monotonic()
        try:
            data = await self._spy.record(target.pid, seconds)
        except SpyError as error:
            if not target.running:
                raise ValueError(ENDED) from None
            try:
                return await _sampled_by_hook(target, request.seconds, str(error))
            except ValueError as refusal:
                raise ValueError(f"{refusal}; {error}") from None
        ended = not target.running
        lasted = min(seconds, time.monotonic() - began) if ended else seconds
        if not data:
            idle = f"none of its Python threads was on a CPU in {seconds} s. {WHERE_IT_WAITS}"
            raise ValueError(ENDED if ended else idle)
        profile = pb.Profile(data=data, format=pb.PROFILE_FORMAT_FLAME_GRAPH, seconds=lasted)
        if ended:
            profile.notes.append("it ended early, since the worker did")
        elif found := SAMPLE_COUNT.search(data):
            count = int(found[1].replace(b",", b""))
            if count < FEW_SAMPLES_A_SECOND * seconds:
                profile.notes.append(f"it was seldom on a CPU. {WHERE_IT_WAITS}")
        return profile

    async def _trace(self, target: Target, request: pb.ObserveProfile) -> pb.Profile:
        seconds, patience = request.seconds, request.patience_seconds
        within = seconds + 2 * patience + WRITING_SECONDS
        spare = target.spare_bytes()
        growth = min(MOST_GROWTH_BYTES, spare // (SPARE_FACTOR * len(self._under_way)))
        if growth < LEAST_GROWTH_BYTES:
            raise ValueError(
                f"it has only {format_bytes(spare)} of memory to spare, and a trace could get it "
                "killed. Leave out --torch for a flame graph"
            )
        wanted = {"torch": True, "seconds": seconds, "patience": patience, "growth": growth}
        with Errand(target, "profile", within, **wanted) as errand:
            answer = await errand.answer(
                "it stopped making optimizer steps, so the trace could not end. It will be "
                "dropped at the next step. `rankwatch stacks` shows where the rank stands"
            )
            fd = errand.open_trace()
        profile = pb.Profile(
            data=await asyncio.wrap_future(in_thread(lambda: _compressed(fd))),
            format=pb.PROFILE_FORMAT_TORCH_TRACE,
            seconds=_number(answer.get("seconds")),
            step_count=int(_number(answer.get("steps"))),
            cuda=answer.get("cuda") is True,
        )
        if reason := answer.get("cut_short"):
            profile.notes.append(f"it ended early, since {short_text(reason)}")
        return profile


async def _sampled_by_hook(target: Target, seconds: float, spy_error: str) -> pb.Profile:
    with Errand(target, "profile", seconds + WRITING_SECONDS, seconds=seconds) as errand:
        answer = await errand.answer()
    note = (
        "the hook took it, so it shows only the training thread, waits included, "
        f"and misses what holds the GIL; {spy_error}"
    )
    return pb.Profile(
        data=await asyncio.wrap_future(in_thread(lambda: _drawn(answer))),
        format=pb.PROFILE_FORMAT_FLAME_GRAPH,
        seconds=_number(answer.get("seconds")),
        notes=[note],
    )


def _drawn(answer: dict[str, Any]) -> bytes:
    try:
        frames = [to_frame(*frame) for frame in answer["frames"]]
        return flame_graph(
            (thinned([frames[index] for index in indexes]), int(_number(count)))
            for indexes, count in answer["stacks"]
        )
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        raise ValueError("its hook's answer made no sense") from None


def _compressed(fd: int) -> bytes:
    packer, packed = zlib.compressobj(wbits=GZIP), bytearray()
    with open(fd, "rb") as file:
        while block := file.read(PART_BYTES):
            packed += packer.compress(block)
            if len(packed) > LARGEST_BYTES or file.tell() > LARGEST_TRACE_BYTES:
                raise ValueError(_too_large())
    return bytes(packed + packer.flush())


def _too_large() -> str:
    return f"its profile is larger than {LARGEST_BYTES >> 20} MiB. Ask for fewer --seconds"


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and 0 <= value < 1 << 31 else 0
