"""What is asked of a server. Calls skip the SDK, whose own time would flatter the ratios."""

from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.v1.job_pb2 import JOB_STATE_FAILED
from rankwatch_protos.v1.run_pb2 import RUN_STATE_FAILED, RUN_STATE_RUNNING
from tests.dashboard.visiting import send, sign_in
from tests.server.harness import Api

ROWS = 50
RECENT_SECONDS = 7200
SHORT_ID = 8

Question = Callable[[], object]


def questions(server: Any, api: Api) -> dict[str, Question]:
    runs, jobs, failures, diagnoses = (
        partial(call, page_size=ROWS)
        for call in (api.ListRuns, api.ListJobs, api.ListFailures, api.ListDiagnoses)
    )
    run = runs(states=[RUN_STATE_FAILED]).runs[-1]
    failure = failures(run_id=run.id).failures[0]
    lately = Timestamp(seconds=runs().runs[0].create_time.seconds - RECENT_SECONDS)
    page = partial(_page, server, sign_in(server))
    return {
        "runs": runs,
        "runs, next page": partial(runs, page_token=runs().next_page_token),
        "runs --state failed": partial(runs, states=[RUN_STATE_FAILED]),
        "runs --state running": partial(runs, states=[RUN_STATE_RUNNING]),
        "runs --since 2h": partial(runs, since_time=lately),
        "runs --session": partial(runs, session_id=run.session_id),
        "runs --search, many match": partial(runs, search=run.name),
        "runs --search, one matches": partial(runs, search=run.id[:SHORT_ID]),
        "jobs": jobs,
        "jobs --state failed": partial(jobs, states=[JOB_STATE_FAILED]),
        "jobs --since 2h": partial(jobs, since_time=lately),
        "failures": failures,
        "failures ID": partial(failures, run_id=run.id),
        "failures --cause": partial(failures, causes=[failure.cause]),
        "failures --since 2h": partial(failures, since_time=lately),
        "diagnoses": diagnoses,
        "diagnoses, failed": partial(diagnoses, states=[RUN_STATE_FAILED]),
        "Runs page": partial(page, "/"),
        "Runs page, failed": partial(page, "/?state=failed"),
        "Runs page, one session": partial(page, f"/?session={run.session_id}"),
        "why ID": partial(api.GetDiagnosis, run_id=run.id),
        "why SHORT-ID": partial(api.GetDiagnosis, run_id=run.id[:SHORT_ID]),
        "why NAME": partial(api.GetDiagnosis, run_id=run.name),
    }


def _page(server: Any, cookie: dict[str, str], path: str) -> None:
    if (status := send(server, "GET", path, cookie).status) != 200:
        raise RuntimeError(f"{path} answered {status}")
