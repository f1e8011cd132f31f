"""RunService."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from rankwatch_protos.v1 import run_service_pb2 as pb
from rankwatch_protos.v1.export_pb2 import ExportRecord
from rankwatch_protos.v1.placement_pb2 import Placement
from rankwatch_protos.v1.run_pb2 import Run
from rankwatch_protos.v1.run_service_pb2_grpc import RunServiceServicer
from rankwatch_protos.v1.stacks_pb2 import Profile, Stacks
from rankwatch_protos.v1.timeline_pb2 import Timelines
from rankwatch_server.logs.reader import LogReader
from rankwatch_server.queries import actions, export, history, live, placement, use_timelines, watch
from rankwatch_server.queries.diagnoses import list_diagnoses
from rankwatch_server.queries.references import resolve_node
from rankwatch_server.queries.report_timelines import ReportTimelines
from rankwatch_server.stacks.taker import StackTaker
from rankwatch_server.store.database import Database
from rankwatch_server.tracking.tracker import Tracker


class RunService(RunServiceServicer):
    def __init__(self, db: Database, tracker: Tracker, logs: LogReader, stacks: StackTaker) -> None:
        self._db = db
        self._nodes = tracker.nodes.by_id
        self._tracker = tracker
        self._saver = tracker.saver
        self._logs = logs
        self._stacks = stacks
        self._reports = ReportTimelines()

    async def GetRun(self, request: pb.GetRunRequest, context: object) -> Run:
        run = await self._db.read(lambda db: history.get_run(db, request.run_id))
        live.add_goodput([run], self._tracker)
        return run

    async def ListRuns(self, request: pb.ListRunsRequest, context: object) -> pb.ListRunsResponse:
        response = await self._db.read(lambda db: history.list_runs(db, request))
        live.add_goodput(response.runs, self._tracker)
        return response

    async def ListAttempts(
        self, request: pb.ListAttemptsRequest, context: object
    ) -> pb.ListAttemptsResponse:
        return await self._db.read(lambda db: history.list_attempts(db, request))

    async def ListWorkers(
        self, request: pb.ListWorkersRequest, context: object
    ) -> pb.ListWorkersResponse:
        node_id = self._node_id(request.node_id)
        response = await self._db.read(lambda db: history.list_workers(db, request, node_id))
        if not request.without_usage:
            live.add_usage(response.workers, self._nodes)
        live.add_progress(response.workers, self._tracker.pace)
        return response

    async def ListReports(
        self, request: pb.ListReportsRequest, context: object
    ) -> pb.ListReportsResponse:
        return await self._db.read(lambda db: history.list_reports(db, request))

    async def GetReportTimelines(
        self, request: pb.GetReportTimelinesRequest, context: object
    ) -> Timelines:
        return await self._db.read(lambda db: self._reports.get(db, request))

    async def GetWorkerTimelines(
        self, request: pb.GetWorkerTimelinesRequest, context: object
    ) -> Timelines:
        return await use_timelines.of_worker(self._db, self._tracker.samples, request)

    async def ListFailures(
        self, request: pb.ListFailuresRequest, context: object
    ) -> pb.ListFailuresResponse:
        node_id = self._node_id(request.node_id)
        return await self._db.read(lambda db: history.list_failures(db, request, node_id))

    async def GetDiagnosis(self, request: pb.GetDiagnosisRequest, context: object) -> pb.Diagnosis:
        return await self._db.read(lambda db: history.diagnosis(db, request.run_id))

    async def ListDiagnoses(
        self, request: pb.ListDiagnosesRequest, context: object
    ) -> pb.ListDiagnosesResponse:
        response = await self._db.read(lambda db: list_diagnoses(db, request))
        live.add_goodput((each.run for each in response.diagnoses), self._tracker)
        return response

    async def GetPlacement(self, request: pb.GetPlacementRequest, context: object) -> Placement:
        return await placement.get_placement(self._db, self._tracker, request)

    async def GetStacks(self, request: pb.GetStacksRequest, context: object) -> Stacks:
        return await self._stacks.stacks(request)

    async def TakeProfile(self, request: pb.TakeProfileRequest, context: object) -> Profile:
        return await self._stacks.profile(request)

    async def ListActions(
        self, request: pb.ListActionsRequest, context: object
    ) -> pb.ListActionsResponse:
        return await self._db.read(lambda db: actions.list_actions(db, request))

    def ExportRun(
        self, request: pb.ExportRunRequest, context: object
    ) -> AsyncIterator[ExportRecord]:
        return export.export_run(self._db, request.run_id)

    async def StreamLog(
        self, request: pb.StreamLogRequest, context: Any
    ) -> AsyncIterator[pb.LogChunk]:
        if request.follow:
            # The first chunk may be hours away, and the client must know that it was heard.
            await context.send_initial_metadata([("rankwatch-following", "1")])
        async with contextlib.aclosing(self._logs.stream(request)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def GetLogLines(self, request: pb.GetLogLinesRequest, context: object) -> pb.LogLines:
        return await self._logs.lines(request)

    def WatchRun(
        self, request: pb.WatchRunRequest, context: object
    ) -> AsyncIterator[pb.EventBatch]:
        return watch.watch_run(self._db, self._saver, request)

    def WatchEvents(
        self, request: pb.WatchEventsRequest, context: object
    ) -> AsyncIterator[pb.EventBatch]:
        return watch.watch_events(self._db, self._saver, request)

    def _node_id(self, reference: str) -> str:
        return reference and resolve_node(self._nodes, reference).id
