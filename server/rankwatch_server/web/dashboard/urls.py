"""The stable links. A run is named as in the API: by its id, a prefix, its name or its job's."""

from urllib.parse import quote, urlencode


def runs(**query: object) -> str:
    return "/" + _query(query)


def run(run_id: str, **query: object) -> str:
    return f"/runs/{quote(run_id, safe='')}{_query(query)}"


def worker(run_id: str, attempt: int, rank: int, **query: object) -> str:
    return f"{run(run_id)}/attempts/{attempt}/ranks/{rank}{_query(query)}"


def log(run_id: str, source: str, **query: object) -> str:
    """`source` is "controller" or "driver". A rank's log is on its worker's page."""
    return f"{run(run_id)}/logs/{source}{_query(query)}"


def cluster(**query: object) -> str:
    return "/cluster" + _query(query)


def node(node_id: str, **query: object) -> str:
    return f"/nodes/{quote(node_id, safe='')}{_query(query)}"


def _query(query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"?{urlencode(given, doseq=True)}" if given else ""
