"""One rank in one attempt."""

from aiohttp import web

from rankwatch_protos.profiles import LONGEST_SECONDS
from rankwatch_protos.v1 import run_service_pb2 as pb
from rankwatch_protos.v1.failure_pb2 import Finding
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.node_service_pb2 import GetNodeRequest
from rankwatch_protos.v1.run_pb2 import Attempt, Run, Worker
from rankwatch_protos.wording import progress
from rankwatch_protos.wording.placements import amounts_of
from rankwatch_server.api.nodes import NodeService
from rankwatch_server.api.runs import RunService
from rankwatch_server.errors import NotFound, PermissionDenied
from rankwatch_server.web.calls import Calls, calls_of
from rankwatch_server.web.dashboard import parameters
from rankwatch_server.web.dashboard.charts import worker_charts
from rankwatch_server.web.dashboard.errands import PROFILES
from rankwatch_server.web.dashboard.pages.logs import RANK
from rankwatch_server.web.dashboard.pages.profiles import may_see
from rankwatch_server.web.dashboard.render import render

NEARBY_ATTEMPTS = 3

routes = web.RouteTableDef()


@routes.get(RANK)
async def worker_page(request: web.Request) -> web.Response:
    calls, named = calls_of(request), request.match_info
    number, rank = (parameters.whole(named, name) or 0 for name in ("attempt", "rank"))
    diagnosis = await calls.ask(
        RunService.GetDiagnosis, pb.GetDiagnosisRequest(run_id=named["run"])
    )
    run = diagnosis.run
    if not run.id:
        raise NotFound(f"job {diagnosis.job.id} has no run, and so no ranks")
    worker, attempt = await _worker(calls, run, number, rank), await _attempt(calls, run, number)
    if worker is None:
        raise NotFound(_why_none(run, attempt, rank))
    of_attempt = pb.ListFailuresRequest(run_id=run.id, attempt=number)
    failures = list((await calls.ask(RunService.ListFailures, of_attempt)).failures)
    profiles = request.app[PROFILES].latest(
        lambda wanted: (wanted.run_id, wanted.attempt, wanted.rank) == (run.id, number, rank)
    )
    return render(
        request,
        "worker.html",
        diagnosis=diagnosis,
        attempt=attempt,
        worker=worker,
        node=await _node(calls, worker),
        failures=failures,
        findings=_findings(diagnosis, worker),
        namesakes=await _namesakes(calls, run, worker),
        usage_charts=await worker_charts(request, worker, failures),
        profiles=[errand for errand in profiles if may_see(request, errand)],
        profile_refusal=await _profile_refusal(calls, run),
        longest_seconds=int(LONGEST_SECONDS),
        words=progress,
        amounts=amounts_of,
    )


async def _worker(calls: Calls, run: Run, attempt: int, rank: int) -> Worker | None:
    asked = pb.ListWorkersRequest(run_id=run.id, attempt=attempt, rank=rank)
    return next(iter((await calls.ask(RunService.ListWorkers, asked)).workers), None)


async def _attempt(calls: Calls, run: Run, number: int) -> Attempt:
    asked = pb.ListAttemptsRequest(run_id=run.id, max_number=number, page_size=1)
    return next(iter((await calls.ask(RunService.ListAttempts, asked)).attempts), Attempt())


async def _node(calls: Calls, worker: Worker) -> Node | None:
    try:
        return await calls.ask(NodeService.GetNode, GetNodeRequest(node_id=worker.node_id))
    except NotFound:
        return None


async def _namesakes(calls: Calls, run: Run, worker: Worker) -> list[Worker]:
    """The same rank in the first, the latest and the nearby attempts, latest first."""
    nearby = range(worker.attempt - NEARBY_ATTEMPTS, worker.attempt + NEARBY_ATTEMPTS + 1)
    numbers = {1, run.attempt_count, *(n for n in nearby if 1 <= n <= run.attempt_count)}
    found = [await _worker(calls, run, n, worker.world_rank) for n in sorted(numbers, reverse=True)]
    return [each for each in found if each]


async def _profile_refusal(calls: Calls, run: Run) -> str:
    try:
        await calls.check(RunService.TakeProfile, pb.TakeProfileRequest(run_id=run.id))
    except PermissionDenied as refusal:
        return str(refusal)
    return ""


def _findings(diagnosis: pb.Diagnosis, worker: Worker) -> list[Finding]:
    """Those that name it or its node. They are about the latest attempt."""
    if worker.attempt != diagnosis.run.attempt_count:
        return []
    return [
        finding
        for finding in diagnosis.findings
        if finding.kind not in diagnosis.superseded_kinds
        and (
            worker.world_rank in finding.ranks
            or (not finding.ranks and finding.node_id and finding.node_id == worker.node_id)
        )
    ]


def _why_none(run: Run, attempt: Attempt, rank: int) -> str:
    subject, size = f"attempt {attempt.number} of run {run.name}", attempt.world_size
    if rank >= size > 0:
        return (
            f"{subject} has {'only rank 0' if size == 1 else f'ranks 0 to {size - 1}'}, not {rank}"
        )
    return f"no worker has been seen for rank {rank} in {subject}. {attempt.state_details}"
