"""The path of a run's page, which the dashboard serves and the webhook posts."""

from urllib.parse import quote


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"
