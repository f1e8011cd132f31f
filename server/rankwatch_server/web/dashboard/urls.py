"""The stable links. A run is named as in the API: by its id, a prefix, its name or its job's."""

from urllib.parse import quote, urlencode

from rankwatch_server.page_paths import run_path

SIGN_IN = "/sign-in"
SIGN_OUT = "/sign-out"


def runs(**query: object) -> str:
    return "/" + _query(query)


def run(run_id: str, **query: object) -> str:
    return run_path(run_id) + _query(query)


def worker(run_id: str, attempt: int, rank: int, **query: object) -> str:
    return f"{run(run_id)}/attempts/{attempt}/ranks/{rank}{_query(query)}"


def workers(run_id: str, **query: object) -> str:
    return f"{run(run_id)}/workers{_query(query)}"


def find_rank(run_id: str, attempt: int) -> str:
    """With `?rank=N` from a form it leads to that worker's page, which is at `/N` below it."""
    return f"{run(run_id)}/attempts/{attempt}/ranks"


def log(run_id: str, source: str, **query: object) -> str:
    """`source` is "controller" or "driver". A rank's log is on its worker's page."""
    return f"{run(run_id)}/logs/{source}{_query(query)}"


def stacks(run_id: str, **query: object) -> str:
    return f"{run(run_id)}/stacks{_query(query)}"


def taken_stacks(run_id: str, key: str) -> str:
    return f"{stacks(run_id)}/{key}"


def profiles(run_id: str) -> str:
    return f"{run(run_id)}/profiles"


def profile(run_id: str, key: str, **query: object) -> str:
    return f"{profiles(run_id)}/{key}{_query(query)}"


def cluster(**query: object) -> str:
    return "/cluster" + _query(query)


def node(node_id: str, **query: object) -> str:
    return f"/nodes/{quote(node_id, safe='')}{_query(query)}"


def sign_in(then: str) -> str:
    return SIGN_IN + ("" if then == runs() else f"?next={quote(then)}")


def _query(query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"?{urlencode(given, doseq=True)}" if given else ""
