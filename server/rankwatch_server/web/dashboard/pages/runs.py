"""The list of runs, and of jobs that have none, under what needs attention."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from aiohttp import web
from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import node_pb2, run_pb2
from rankwatch_protos.v1.node_service_pb2 import GetClusterOverviewRequest, ListSessionsRequest
from rankwatch_protos.v1.overview_pb2 import CONCERN_KIND_SILENT
from rankwatch_protos.v1.run_service_pb2 import ListDiagnosesRequest, ListDiagnosesResponse
from rankwatch_server.api.nodes import NodeService
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import Calls, calls_of
from rankwatch_server.web.dashboard import parameters, urls
from rankwatch_server.web.dashboard.render import render

routes = web.RouteTableDef()

ROWS = 50
SESSIONS = 50
MOST_COUNTED = 100
DAY_SECONDS = 86400
ALL_SESSIONS = "all"
STATES = {
    "running": [run_pb2.RUN_STATE_RUNNING],
    "waiting": [run_pb2.RUN_STATE_PENDING, run_pb2.RUN_STATE_RESTARTING],
    "failed": [run_pb2.RUN_STATE_FAILED, run_pb2.RUN_STATE_LOST],
    "succeeded": [run_pb2.RUN_STATE_SUCCEEDED],
    "stopped": [run_pb2.RUN_STATE_STOPPED],
}


@dataclass(frozen=True)
class Filters:
    """As in the page's address. An empty `session` means the live ones."""

    session: str
    state: str
    search: str

    def url(self, **changes: str) -> str:
        return urls.runs(**{**asdict(self), **changes})

    def session_ids(self, live: Sequence[node_pb2.Session]) -> list[str]:
        """Empty for all, which is also what is shown while none is live."""
        if self.session == ALL_SESSIONS:
            return []
        return [self.session] if self.session else [session.id for session in live]


@routes.get("/")
async def runs_page(request: web.Request) -> web.Response:
    calls = calls_of(request)
    filters = Filters(
        session=parameters.text(request.query, "session"),
        state=parameters.choice(request.query, "state", STATES, ""),
        search=parameters.text(request.query, "search"),
    )
    live = await calls.ask(
        NodeService.ListSessions, ListSessionsRequest(states=[node_pb2.SESSION_STATE_ACTIVE])
    )
    wanted = ListDiagnosesRequest(
        page_size=ROWS,
        page_token=parameters.text(request.query, "page_token"),
        states=STATES.get(filters.state),
        search=filters.search,
        session_ids=filters.session_ids(live.sessions),
    )
    yesterday = Timestamp(seconds=now().seconds - DAY_SECONDS)
    silent = GetClusterOverviewRequest(concerns=[CONCERN_KIND_SILENT], node_limit=1)
    return render(
        request,
        "runs.html",
        filters=filters,
        states=STATES,
        wanted=wanted,
        page=await calls.ask(RunService.ListDiagnoses, wanted),
        live_sessions=live.sessions,
        sessions=await calls.ask(NodeService.ListSessions, ListSessionsRequest(page_size=SESSIONS)),
        running=await _in_any_session(calls, "running"),
        waiting=await _in_any_session(calls, "waiting"),
        failed=await _in_any_session(calls, "failed", since=yesterday),
        silent=await calls.ask(NodeService.GetClusterOverview, silent),
    )


async def _in_any_session(
    calls: Calls, state: str, since: Timestamp | None = None
) -> ListDiagnosesResponse:
    wanted = ListDiagnosesRequest(page_size=MOST_COUNTED, states=STATES[state], since_time=since)
    return await calls.ask(RunService.ListDiagnoses, wanted)
