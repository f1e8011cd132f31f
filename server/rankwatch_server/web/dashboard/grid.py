"""The rank grid: an attempt's workers by node."""

from dataclasses import dataclass

from aiohttp import web

from rankwatch_protos.v1.run_pb2 import Worker
from rankwatch_protos.v1.run_service_pb2 import Diagnosis, ListWorkersRequest
from rankwatch_server.api.runs import RunService
from rankwatch_server.web.calls import calls_of


@dataclass(frozen=True)
class RankGrid:
    workers: list[Worker]


async def rank_grid(request: web.Request, diagnosis: Diagnosis, attempt: int) -> RankGrid:
    """`attempt` is 0 before the first."""
    if not attempt:
        return RankGrid([])
    wanted = ListWorkersRequest(run_id=diagnosis.run.id, attempt=attempt)
    calls = calls_of(request)
    return RankGrid(await calls.ask_all(RunService.ListWorkers, wanted, lambda page: page.workers))
