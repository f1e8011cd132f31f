"""Fetches the tail of one log, from its agent or from Ray."""

import asyncio
import contextlib
import functools
import sqlite3

from rankwatch_protos.v1.records_pb2 import KeptLog
from rankwatch_protos.v1.run_service_pb2 import StreamLogRequest
from rankwatch_server.errors import ApiError, FailedPrecondition
from rankwatch_server.launch.ray_api import RayApi, RayUnavailable
from rankwatch_server.links import Links
from rankwatch_server.logs import ledger
from rankwatch_server.logs.files import FileRefused, LogFile
from rankwatch_server.logs.ledger import Wanted
from rankwatch_server.logs.secrets import Secrets
from rankwatch_server.logs.sources import RAY_PATH, Source, find_source
from rankwatch_server.logs.tails import tail_of
from rankwatch_server.store.database import Database

PROBLEM_CHARACTERS = 400
THROUGH_RAY = ""


class Unreachable(Exception):
    """The agent is gone or silent, which costs the log none of its tries."""


class TailFetcher:
    def __init__(self, db: Database, links: Links, ray: RayApi) -> None:
        self._db = db
        self._links = links
        self._ray = ray

    def link(self, node_id: str) -> object:
        return self._ray if node_id == THROUGH_RAY else self._links.connected.get(node_id)

    async def fetch(self, wanted: Wanted) -> KeptLog:
        """A file that can't be read now stays as it was kept before. Raises Unreachable."""
        try:
            source, before = await self._db.read_aside(functools.partial(_look_up, key=wanted.key))
        except ApiError as error:
            return KeptLog(error=str(error))
        files, problem = {file.path: file for file in before.files}, ""
        secrets = Secrets(source.fingerprints)
        if wanted.node_id == THROUGH_RAY:
            return await self._from_ray(source, wanted, secrets) or KeptLog(
                files=before.files, error="no agent saw it, and Ray gave no log"
            )
        files.pop(RAY_PATH, None)
        for path in source.paths:
            link = self.link(wanted.node_id)
            file = LogFile(self._links, wanted.node_id, path, secrets)
            try:
                tail = await file.tail(wanted.allowance)
                files[tail.path] = tail
            except FileRefused as error:
                if self.link(wanted.node_id) is not link:
                    raise Unreachable from error
                problem = str(error)[-PROBLEM_CHARACTERS:]
            except FailedPrecondition as error:
                raise Unreachable from error
        return KeptLog(files=list(files.values())[-2:] or before.files, error=problem)

    async def _from_ray(self, source: Source, wanted: Wanted, secrets: Secrets) -> KeptLog | None:
        with contextlib.suppress(RayUnavailable):
            if text := await self._ray.log(source.driver_of):
                data = text.encode(errors="replace")
                tail = await asyncio.to_thread(
                    tail_of, RAY_PATH, 0, data, wanted.allowance, secrets
                )
                return KeptLog(files=[tail])
        return None


def _look_up(db: sqlite3.Connection, key: ledger.Key) -> tuple[Source, KeptLog]:
    request = StreamLogRequest(run_id=key.run_id or key.job_id)
    if key.rank != ledger.NO_RANK:
        request.rank, request.attempt = key.rank, key.attempt
    else:
        request.controller = bool(key.run_id) and key.attempt != ledger.DRIVER
    kept = ledger.find_kept(db, key)
    return find_source(db, request), kept.log if kept else KeptLog()
