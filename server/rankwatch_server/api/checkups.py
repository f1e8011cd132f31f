"""Remembers the latest check of the cluster, for those who may read but not check."""

import asyncio
import logging
from pathlib import Path

from google.protobuf import json_format

from rankwatch_protos.clock import now
from rankwatch_protos.v1.checkup_pb2 import Checkup, LatestCheckup
from rankwatch_protos.v1.job_pb2 import FunctionEntrypoint, JobSpec
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.node_service_pb2 import CheckClusterRequest
from rankwatch_server.doctor.rounds import Doctor
from rankwatch_server.home import write_private
from rankwatch_server.launch.redact import secret_values
from rankwatch_server.scrubbing.scrubber import Scrubber

log = logging.getLogger(__name__)


class Checkups:
    def __init__(self, doctor: Doctor, path: Path) -> None:
        self._doctor = doctor
        self._path = path
        self._latest = _load(path)
        self._under_way = 0
        self._writing = asyncio.Lock()

    async def check(self, request: CheckClusterRequest, by: str) -> Checkup:
        """One with a job's variables is about that job, and may quote them, so it is not kept."""
        if request.env:
            return await self._doctor.check(request)
        self._under_way += 1
        try:
            checkup = await self._doctor.check(request)
        finally:
            self._under_way -= 1
        self._latest = _without_secrets(checkup, request, by)
        await asyncio.shield(self._save())
        return checkup

    def latest(self, node: Node | None) -> LatestCheckup:
        latest = LatestCheckup(checking=self._under_way > 0)
        latest.MergeFrom(self._latest)
        if node is not None and latest.HasField("checkup"):
            del latest.checkup.findings[:]
            latest.checkup.findings.extend(
                finding
                for finding in self._latest.checkup.findings
                if finding.node_id == node.id or node.hostname in finding.hostnames
            )
            latest.checkup.fails_job = any(f.fails_job for f in latest.checkup.findings)
        return latest

    async def _save(self) -> None:
        async with self._writing:
            text = json_format.MessageToJson(self._latest)
            try:
                await asyncio.to_thread(write_private, self._path, text.encode())
            except OSError as error:
                log.warning("can't write %s, so a restart forgets it: %s", self._path, error)


def _without_secrets(checkup: Checkup, request: CheckClusterRequest, by: str) -> LatestCheckup:
    latest = LatestCheckup(
        checkup=checkup,
        check_time=now(),
        requested_by=by,
        storage_path=request.storage_path,
        backend=request.backend,
        quick=request.quick,
    )
    job = JobSpec(function=FunctionEntrypoint(storage_path=request.storage_path))
    Scrubber(secret_values(job, {}, "")).message(latest)
    return latest


def _load(path: Path) -> LatestCheckup:
    try:
        return json_format.Parse(path.read_text(), LatestCheckup(), ignore_unknown_fields=True)
    except FileNotFoundError:
        pass
    except (OSError, ValueError, json_format.ParseError) as error:
        log.warning("can't read %s, so the cluster counts as never checked: %s", path, error)
    return LatestCheckup()
