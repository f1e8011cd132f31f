"""Values that complete from the server, and in silence to nothing if it is away or refuses."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator

import click
from click.shell_completion import CompletionItem

from rankwatch import models
from rankwatch.cli.completion.local import Completer
from rankwatch.cli.tables import SHORT_ID
from rankwatch.client import Client
from rankwatch.errors import RankwatchError
from rankwatch_protos.limits import PAGE_SIZE
from rankwatch_protos.wording.text import clean

DEADLINE_SECONDS = 1.5
NEWEST = 100
DESCRIPTION_LENGTH = 60
# Names come from jobs. One that any shell or our own parser could act on is not offered.
HARMLESS = re.compile(r"\w[\w.+/-]*")
UNDER_WAY = (models.JobState.PENDING, models.JobState.RUNNING, models.JobState.STOPPING)

Offers = Iterator[tuple[str, str]]
"""Words, each with its description."""


def _from_server(ask: Callable[[Client, str], Offers]) -> Completer:
    def complete(
        context: click.Context, parameter: click.Parameter, begun: str
    ) -> list[CompletionItem]:
        offers: list[tuple[str, str]] = []

        def gather() -> None:
            settings = context.find_object(dict) or {}
            with (
                contextlib.suppress(RankwatchError),
                Client(**settings, timeout=DEADLINE_SECONDS, retry_for=0) as client,
            ):
                for offer in ask(client, begun):
                    offers.append(offer)

        # The deadline is for all calls together, and for looking up the server's name.
        asking = threading.Thread(target=gather, daemon=True)
        asking.start()
        asking.join(DEADLINE_SECONDS)
        items: dict[str, CompletionItem] = {}
        for word, description in list(offers):
            if word.startswith(begun) and HARMLESS.fullmatch(word):
                shown = " ".join(clean(description).split())[:DESCRIPTION_LENGTH]
                items.setdefault(word, CompletionItem(word, help=shown))
        return list(items.values())

    return complete


def _jobs(client: Client, begun: str, states: tuple[models.JobState, ...] = ()) -> Offers:
    """A name begins its job's id, so offering both would keep the id from ever completing."""
    for job in client.list_jobs(search=begun, states=states, limit=NEWEST):
        offered = job.id if job.id.startswith(begun) else job.name
        yield offered, f"job, {job.state.name.lower()}"


def _runs(client: Client, begun: str) -> Offers:
    for run in client.list_runs(search=begun, limit=NEWEST):
        state = run.state.name.lower()
        if run.name.startswith(begun) and HARMLESS.fullmatch(run.name):
            yield run.name, f"run, {state}"
        else:
            yield (
                run.id[:SHORT_ID] if len(begun) <= SHORT_ID else run.id,
                f"run {run.name}, {state}",
            )


@_from_server
def ids(client: Client, begun: str) -> Offers:
    yield from _jobs(client, begun)
    yield from _runs(client, begun)


jobs = _from_server(_jobs)


@_from_server
def jobs_under_way(client: Client, begun: str) -> Offers:
    return _jobs(client, begun, UNDER_WAY)


@_from_server
def nodes(client: Client, begun: str) -> Offers:
    for node in client.get_cluster_overview(search=begun, node_limit=PAGE_SIZE).nodes:
        if node.node_id:
            is_named = node.hostname.startswith(begun) and HARMLESS.fullmatch(node.hostname)
            yield node.hostname if is_named else node.node_id, node.state.name.lower()


@_from_server
def quarantined_nodes(client: Client, begun: str) -> Offers:
    for each in client.list_quarantines():
        is_named = each.node_id and HARMLESS.fullmatch(each.hostname)
        yield each.hostname if is_named else each.node_id or each.ray_node_id, each.reason


@_from_server
def sessions(client: Client, begun: str) -> Offers:
    return ((each.id, each.state.name.lower()) for each in client.list_sessions(limit=NEWEST))


@_from_server
def tokens(client: Client, begun: str) -> Offers:
    return ((t.name, t.role.name.lower()) for t in client.list_tokens() if t.revoke_time is None)
