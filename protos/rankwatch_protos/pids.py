"""A process in a container has two pids: its own, which Ray prints, and the one its agent sees."""

from typing import Protocol


class Named(Protocol):
    """A Worker, a ControlProcess or a ProcessExit."""

    @property
    def pid(self) -> int: ...

    @property
    def host_pid(self) -> int | None: ...


def node_pid(process: Named) -> int:
    """The pid in its node's samples and in commands. No other process there has it."""
    return process.host_pid or process.pid


def describe_pid(process: Named) -> str:
    return f"pid {process.pid}" + f" ({process.host_pid} on the host)" * bool(process.host_pid)
