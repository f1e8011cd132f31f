"""Stacks and profiles that readers have asked for, held in memory.

They are taken in the background, so that waiting holds none of a browser's few connections, and
a page that is loaded again takes nothing again.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from aiohttp import web
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.clock import now
from rankwatch_protos.v1.run_service_pb2 import GetStacksRequest, TakeProfileRequest
from rankwatch_protos.v1.stacks_pb2 import Profile, Stacks
from rankwatch_server.errors import ApiError, NotFound, ResourceExhausted
from rankwatch_server.web.dashboard.render import OUR_FAULT

log = logging.getLogger(__name__)

MOST_UNDER_WAY = 16
MOST_HELD = 64
HELD_BYTES = 128 << 20
HELD_SECONDS = 3600
# A refusal or a quick answer comes within this, and needs no page that says to wait.
QUICK_SECONDS = 0.5

Wanted = TypeVar("Wanted", bound=Message)
Result = TypeVar("Result", bound=Message)


@dataclass
class Errand(Generic[Wanted, Result]):
    wanted: Wanted
    owner: str
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    start_time: Timestamp = field(default_factory=now)
    result: Result | None = None
    size_bytes: int = 0
    problem: str = ""

    @property
    def is_over(self) -> bool:
        return self.result is not None or bool(self.problem)


class Errands(Generic[Wanted, Result]):
    def __init__(self, name: str) -> None:
        self._name = name
        self._held: dict[str, Errand[Wanted, Result]] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def start(
        self, wanted: Wanted, owner: str, take: Callable[[], Coroutine[Any, Any, Result]]
    ) -> Errand[Wanted, Result]:
        """A second click finds the first one's errand."""
        for errand in self._held.values():
            if not errand.is_over and (errand.wanted, errand.owner) == (wanted, owner):
                return errand
        if len(self._tasks) >= MOST_UNDER_WAY:
            raise ResourceExhausted(f"{self._name} are being taken for too many. Try again soon")
        errand = Errand(wanted, owner)
        self._held[errand.key] = errand
        task = self._tasks[errand.key] = asyncio.create_task(self._carry_out(errand, take))
        await asyncio.wait([task], timeout=QUICK_SECONDS)
        return errand

    def find(self, key: str, is_wanted: Callable[[Wanted], bool]) -> Errand[Wanted, Result]:
        if key not in self._held or not is_wanted(self._held[key].wanted):
            raise NotFound(
                f"the server holds only the latest {self._name}, for an hour at most and until it "
                "restarts, and this is not among them. Take it again"
            )
        return self._held[key]

    def latest(self, is_wanted: Callable[[Wanted], bool]) -> list[Errand[Wanted, Result]]:
        return [e for e in reversed(self._held.values()) if is_wanted(e.wanted) and not e.problem]

    async def cancel(self, key: str) -> None:
        if task := self._tasks.get(key):
            task.cancel()
            await asyncio.wait([task])

    async def close(self, app: web.Application) -> None:
        for key in list(self._tasks):
            await self.cancel(key)

    async def _carry_out(
        self, errand: Errand[Wanted, Result], take: Callable[[], Coroutine[Any, Any, Result]]
    ) -> None:
        try:
            errand.result = await take()
            errand.size_bytes = errand.result.ByteSize()
        except ApiError as error:
            errand.problem = str(error)
        except asyncio.CancelledError:
            errand.problem = "it was cancelled"
            raise
        except Exception:
            log.exception("taking %s failed", self._name)
            errand.problem = OUR_FAULT
        finally:
            del self._tasks[errand.key]
            loop = asyncio.get_running_loop()
            self._timers[errand.key] = loop.call_later(HELD_SECONDS, self._drop, errand.key)
            self._make_room(errand)

    def _make_room(self, newest: Errand[Wanted, Result]) -> None:
        """Refusals go first, so that nobody can push out another's result by being refused."""
        over = [e for e in self._held.values() if e.is_over and e is not newest]
        for errand in sorted(over, key=lambda e: not e.problem):
            size = sum(held.size_bytes for held in self._held.values())
            if len(self._held) > MOST_HELD or size > HELD_BYTES:
                self._drop(errand.key)

    def _drop(self, key: str) -> None:
        del self._held[key]
        self._timers.pop(key).cancel()


STACKS: web.AppKey[Errands[GetStacksRequest, Stacks]] = web.AppKey("stacks")
PROFILES: web.AppKey[Errands[TakeProfileRequest, Profile]] = web.AppKey("profiles")


def add_errands(app: web.Application) -> None:
    app[STACKS], app[PROFILES] = Errands("stacks"), Errands("profiles")
    app.on_shutdown.extend([app[STACKS].close, app[PROFILES].close])
