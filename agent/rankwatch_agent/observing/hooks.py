"""Asks a worker's hook for something, through files. rankwatch_hook.errands is the other side."""

import asyncio
import contextlib
import json
import os
import time
import uuid
from pathlib import PurePosixPath
from typing import Any

from rankwatch_agent.observing.frames import short_text
from rankwatch_agent.observing.targets import ENDED, Target

FOLDER = "rankwatch-answers"
POLL_SECONDS = 0.05
HEARING_SECONDS = 3.0
# After its last answer, for the agent to read a trace.
GRACE_SECONDS = 120.0
LARGEST_BYTES = 4 << 20


class Errand:
    """Use it in a `with`, whose end withdraws the request. ValueError says why it failed."""

    def __init__(self, target: Target, kind: str, within: float, **request: object) -> None:
        if target.session is None:
            raise ValueError("its agent can't read Ray's session folder")
        self._target, self._session = target, target.session
        self._within = within
        self._control = f"{kind}-{target.process.own_pid}.json"
        token = uuid.uuid4().hex
        self._request = {**request, "token": token, "expires": time.time() + within + GRACE_SECONDS}
        self._answer = PurePosixPath(FOLDER, f"{token}.json")
        self._trace = PurePosixPath(FOLDER, f"{token}.trace")

    def __enter__(self) -> "Errand":
        try:
            self._session.write_control(self._control, self._request)
        except OSError as error:
            raise ValueError(
                f"its agent can't write in Ray's session folder ({error.strerror}), "
                "so the hook can't be asked: run the agent as Ray's user"
            ) from None
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):
            self._session.remove_control(self._control)
        # The hook does this too, unless it has died.
        for path in (self._answer, self._trace, self._trace.with_suffix(".trace.tmp")):
            with contextlib.suppress(OSError):
                self._session.remove_file(path)

    async def answer(self, late: str = "its hook did not finish in time") -> dict[str, Any]:
        began = time.monotonic()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            running, found, waited = self._target.running, self._read(), time.monotonic() - began
            if found and found.get("error"):
                raise ValueError(short_text(found["error"]))
            if found and found.get("done"):
                return found
            if not running:
                raise ValueError(ENDED)
            if found is None and self._target.stopped:
                raise ValueError(
                    "it is stopped by a signal or a debugger, so its hook can't answer"
                )
            if found is None and waited > HEARING_SECONDS:
                raise ValueError(
                    "its hook did not answer: a thread may hold the GIL, "
                    "or the training function is not running"
                )
            if waited > self._within:
                raise ValueError(late)

    def open_trace(self) -> int:
        """The caller closes it."""
        try:
            with self._session.open_file(self._trace) as fd:
                return os.dup(fd)
        except OSError as error:
            raise ValueError(
                f"its trace can't be read ({error.strerror or error}). "
                "Check that Ray's session folder has room"
            ) from None

    def _read(self) -> dict[str, Any] | None:
        try:
            with self._session.open_file(self._answer) as fd:
                found = json.loads(os.read(fd, LARGEST_BYTES))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ValueError(
                f"its hook's answer can't be read: {error.strerror or error}"
            ) from None
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise ValueError("its hook's answer made no sense")
        return found
