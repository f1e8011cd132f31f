"""A restart of the server and a death, each under the whole load."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from benchmarks import targets
from benchmarks.fleet import Fleet
from rankwatch import Cause, Client, NodeState
from rankwatch_protos.wording.units import MIB
from tests.support.daemons import run_cli
from tests.support.waiting import wait_for

PATIENCE_SECONDS = 180
ASK_SECONDS = 0.1
AWAY_SECONDS = 5


def restart(server: Any, client: Client, fleet: Fleet, run_id: str) -> str:
    """The time counts from the start of the new process."""
    watched = client.watch(run_id, timeout=PATIENCE_SECONDS)
    server.end(signal.SIGKILL)
    time.sleep(AWAY_SECONDS)
    began = time.monotonic()
    server.start()
    silent = NodeState.STALE, NodeState.LOST
    while client.list_nodes(states=silent, limit=1):
        if time.monotonic() - began > PATIENCE_SECONDS:
            raise TimeoutError("some nodes never came back")
        time.sleep(ASK_SECONDS)
    seconds, made = time.monotonic() - began, fleet.report_count()
    numbers, false_failures = [], set()
    for event in watched:
        if event.failure:
            false_failures.add(event.failure.id)
        if event.report:
            numbers.append(event.report.number)
            if event.report.number > made:
                break
    is_whole = numbers == list(range(1, made + 2))
    return (
        f"all current after {seconds:.1f} s; {len(false_failures)} false failures; "
        f"reports {'all stored once' if is_whole else 'LOST OR DOUBLED'}\n       "
        + targets.judge("within 30 s, whole", seconds <= 30 and is_whole and not false_failures)
    )


def death(server: Any, client: Client, fleet: Fleet, run_id: str) -> str:
    """The time counts until the verdict first names that rank alone."""
    rank = 2 * fleet.shape.ranks // 3
    process, memory, waits = psutil.Process(server.process.pid), [], []

    def has_settled() -> bool:
        asked = time.monotonic()
        run = client.get_run(run_id)
        waits.append(time.monotonic() - asked)
        memory.append(process.memory_info().rss)
        return run.settled

    with ThreadPoolExecutor(1) as pool:
        began = time.monotonic()
        killing = pool.submit(fleet.kill, rank)
        while not any(f.culprit_ranks == (rank,) for f in client.list_failures(run_id)):
            if killing.done():
                killing.result()  # Raises what went wrong there.
            if time.monotonic() - began > PATIENCE_SECONDS:
                raise TimeoutError("the culprit was never named")
            time.sleep(ASK_SECONDS)
        named = time.monotonic() - began
        wait_for(has_settled, PATIENCE_SECONDS, "the run to settle")
        killing.result()
    settled, (failure,) = time.monotonic() - began, client.list_failures(run_id)
    is_right = (failure.cause, failure.culprit_ranks) == (Cause.KILLED, (rank,))
    lines = run_cli(server.home, "why", run_id).stdout.splitlines()
    return (
        f"culprit named after {named:.1f} s; settled after {settled:.1f} s, "
        f"{'rightly' if is_right else 'WRONGLY'}; `why` has {len(lines)} lines\n       "
        f"until then up to {max(memory) / MIB:.0f} MiB, and a query took up to {max(waits):.1f} s"
        "\n       "
        + targets.judge(
            "right within 2 s, in 24 lines", is_right and named <= 2 and len(lines) <= 24
        )
    )
