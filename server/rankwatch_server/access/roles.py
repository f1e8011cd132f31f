"""Which roles may call each RPC. No I/O."""

from collections.abc import Collection, Mapping

from rankwatch_protos.v1.token_pb2 import (
    ROLE_ADMIN,
    ROLE_AGENT,
    ROLE_SUBMITTER,
    ROLE_VIEWER,
    Role,
    Token,
)
from rankwatch_server.errors import PermissionDenied

LOCAL = "local"
"""The name of the token in the server's home."""
SERVER = "server"
"""Stands in place of a token's name for what the server did by itself."""

READERS = (ROLE_VIEWER, ROLE_SUBMITTER, ROLE_ADMIN)
SUBMITTERS = (ROLE_SUBMITTER, ROLE_ADMIN)
ADMINS = (ROLE_ADMIN,)
AGENTS = (ROLE_AGENT, ROLE_ADMIN)

# An RPC that is missing here is refused to everybody.
MAY_CALL: Mapping[str, Collection[Role.ValueType]] = {
    "AgentService/Link": AGENTS,
    "DashboardService/GetDashboardLink": READERS,
    "DashboardService/CreateSignInLink": READERS,
    "JobService/UploadWorkingDir": SUBMITTERS,
    "JobService/CreateJob": SUBMITTERS,
    "JobService/GetJob": READERS,
    "JobService/ListJobs": READERS,
    "JobService/StopJob": SUBMITTERS,
    "NodeService/GetNode": READERS,
    "NodeService/ListNodes": READERS,
    "NodeService/GetNodeTimelines": READERS,
    "NodeService/GetClusterOverview": READERS,
    "NodeService/GetNodeOverview": READERS,
    "NodeService/GetLatestCheckup": READERS,
    "NodeService/GetTop": READERS,
    "NodeService/ListSessions": READERS,
    "NodeService/ListAllocations": READERS,
    "NodeService/PlanWorkers": READERS,
    "NodeService/ListGpuFaults": READERS,
    # It starts Python on the nodes with the caller's variables, which is as good as a launch.
    "NodeService/CheckCluster": SUBMITTERS,
    "NodeService/AddQuarantine": ADMINS,
    "NodeService/RemoveQuarantine": ADMINS,
    "NodeService/ListQuarantines": READERS,
    "RunService/GetRun": READERS,
    "RunService/ListRuns": READERS,
    "RunService/ListAttempts": READERS,
    "RunService/ListWorkers": READERS,
    "RunService/ListReports": READERS,
    "RunService/GetReportTimelines": READERS,
    "RunService/GetWorkerTimelines": READERS,
    "RunService/ListFailures": READERS,
    "RunService/GetDiagnosis": READERS,
    "RunService/ListDiagnoses": READERS,
    "RunService/GetPlacement": READERS,
    "RunService/GetStacks": READERS,
    "RunService/TakeProfile": SUBMITTERS,
    "RunService/ListActions": READERS,
    "RunService/ExportRun": READERS,
    "RunService/StreamLog": READERS,
    "RunService/GetLogLines": READERS,
    "RunService/WatchRun": READERS,
    "RunService/WatchEvents": READERS,
    "TokenService/CreateToken": ADMINS,
    "TokenService/ListTokens": ADMINS,
    "TokenService/RevokeToken": ADMINS,
}
# These end or slow a job, so only an admin may aim them at another's. With the field that names it.
OWN_JOBS_ONLY = {"JobService/StopJob": "job_id", "RunService/TakeProfile": "run_id"}


def role_name(role: Role.ValueType) -> str:
    return Role.Name(role).removeprefix("ROLE_").lower()


def require_role(token: Token, roles: Collection[Role.ValueType]) -> None:
    if not roles:
        raise PermissionDenied("no role may make this call")
    if token.role not in roles:
        *others, last = map(role_name, roles)
        raise PermissionDenied(
            f"the token {token.name!r} has the role {role_name(token.role)}, "
            f"and this takes {', '.join(others)}{' or ' * bool(others)}{last}"
        )
