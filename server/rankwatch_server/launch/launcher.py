"""Accepts jobs and stops, and keeps an eye on Ray."""

import asyncio
import contextlib
import logging
import re
import secrets
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from rankwatch_protos.clock import now
from rankwatch_protos.v1.job_pb2 import JOB_STATE_LOST, CreateJobRequest, Job, JobSpec
from rankwatch_protos.v1.records_pb2 import JobRecord, SecretFingerprint
from rankwatch_protos.v1.recovery_pb2 import RecoveryRecord
from rankwatch_server.errors import AlreadyExists, InvalidArgument, NotFound
from rankwatch_server.launch.follower import Follower
from rankwatch_server.launch.handover import Handover
from rankwatch_server.launch.preflight import Preflight
from rankwatch_server.launch.ray_api import RayApi, RayUnavailable
from rankwatch_server.launch.redact import redacted, secret_fingerprints
from rankwatch_server.launch.uploads import Uploads
from rankwatch_server.launch.validate import entry_path, validate
from rankwatch_server.links import Links
from rankwatch_server.store.database import Database
from rankwatch_server.store.rows import load
from rankwatch_server.tracking.family import Family
from rankwatch_server.tracking.job_state import ENDED, asks_for_recovery
from rankwatch_server.tracking.tracker import Tracker

log = logging.getLogger(__name__)

RAY_CHECK_SECONDS = 1.0
UPLOAD_CHECK_SECONDS = 60.0
REQUEST_ID_CHARACTERS = 200


class Launcher:
    def __init__(
        self,
        home: Path,
        db: Database,
        tracker: Tracker,
        links: Links,
        ray: RayApi,
        preflight: Preflight,
        job_env: Mapping[str, str],
    ) -> None:
        self.uploads = Uploads(home / "uploads")
        self._handover = Handover(home / "launches", self.uploads, ray, job_env)
        self._db = db
        self._tracker = tracker
        self._links = links
        self._ray = ray
        self._preflight = preflight
        self._job_env = job_env
        self._accepting = asyncio.Lock()
        self._followers: set[asyncio.Task[None]] = set()
        self._ray_news = ""

    async def run(self) -> None:
        try:
            async with self._accepting:
                families = self._tracker.open_jobs()
                self._handover.keep_only({family.job.job.id for family in families if family.job})
                for family in families:
                    self._follow(family)
            await asyncio.gather(self._watch_ray(), self._drop_old_uploads())
        finally:
            for follower in self._followers:
                follower.cancel()

    async def _watch_ray(self) -> None:
        while True:
            with contextlib.suppress(RayUnavailable):
                await self._check_ray()
            await asyncio.sleep(RAY_CHECK_SECONDS)

    async def _drop_old_uploads(self) -> None:
        """Not with each launch, since none is accepted once they have filled the disk."""
        while True:
            in_use = {f.job.job.spec.upload_id for f in self._tracker.open_jobs() if f.job}
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self.uploads.prune, in_use)
            await asyncio.sleep(UPLOAD_CHECK_SECONDS)

    async def create(self, request: CreateJobRequest, by: str) -> Job:
        spec = request.spec
        validate(spec)
        if len(request.request_id) > REQUEST_ID_CHARACTERS:
            raise InvalidArgument(f"request_id: at most {REQUEST_ID_CHARACTERS} characters")
        if earlier := await self._earlier_job(request, by):
            return earlier
        if not request.validate_only:
            await self._check_upload(spec)
        job = Job(
            name=spec.name or _name_from(entry_path(spec)),
            spec=redacted(spec),
            session_id=await self._check_ray(),
            request_id=request.request_id,
            created_by=by,
        )
        await self._preflight.refuse_the_impossible(request)
        if request.validate_only:
            return job
        job.warnings.extend(await self._preflight.warnings(spec))
        # A caller that hangs up must not leave a job stored but never followed.
        return await asyncio.shield(self._accept(request, job))

    async def stop(self, job_id: str, by: str) -> Job:
        family = self._tracker.job(job_id)
        while family and family.job and family.job.job.relaunched_as:
            family = self._tracker.job(family.job.job.relaunched_as)
        if family is None or family.job is None:
            raise NotFound(f"there is no job {job_id}")
        record = family.job
        if asks_for_recovery(record) and family.is_open:
            record.recovery.cancelled = True
            self._tracker.review([family])
        may_run = record.job.state not in ENDED or (
            record.job.state == JOB_STATE_LOST and family.is_open
        )
        if may_run and not record.stop_requested:
            record.stop_requested, record.job.stopped_by = True, by
            self._tracker.touch(family)
        await self._tracker.saver.saved()
        return record.job

    async def prepare_relaunch(self, earlier: JobRecord, recovery: RecoveryRecord) -> JobRecord:
        """Stores the files of a new job, for `relaunch` or `abandon`. Raises ApiError."""
        spec, name = self._handover.kept_spec(earlier.job.id), earlier.job.name
        job = Job(id=self._new_id(name), name=name, spec=earlier.job.spec, create_time=now())
        job.relaunch_of, job.created_by = earlier.job.id, earlier.job.created_by
        await self._handover.prepare(job.id, spec)
        return JobRecord(job=job, recovery=recovery, secret_fingerprints=self._secrets(spec, job))

    def relaunch(self, record: JobRecord) -> Family:
        family = self._tracker.add_relaunch(record)
        self._follow(family)
        return family

    def abandon(self, record: JobRecord) -> None:
        self._handover.forget(record.job.id)

    async def _accept(self, request: CreateJobRequest, job: Job) -> Job:
        async with self._accepting:
            if earlier := await self._earlier_job(request, job.created_by):
                return earlier
            job.id = self._new_id(job.name)
            job.create_time.CopyFrom(now())
            await self._handover.prepare(job.id, request.spec)
            record = JobRecord(job=job, secret_fingerprints=self._secrets(request.spec, job))
            try:
                self._follow(await self._tracker.add_job(record))
            except Exception:
                self.abandon(record)
                raise
        log.info("accepted job %s", job.id)
        return record.job

    def _new_id(self, name: str) -> str:
        while self._tracker.job(job_id := f"{name}-{secrets.token_hex(3)}"):
            pass
        return job_id

    def _secrets(self, spec: JobSpec, job: Job) -> list[SecretFingerprint]:
        return secret_fingerprints(spec, self._job_env, job.id)

    async def _earlier_job(self, request: CreateJobRequest, by: str) -> Job | None:
        if not request.request_id:
            return None
        query = "SELECT body FROM jobs WHERE request_id = ?"
        found = await self._db.read(lambda db: load(db, JobRecord, query, request.request_id))
        if not found:
            return None
        job, spec = found[0].job, redacted(request.spec)
        spec.upload_id = job.spec.upload_id  # The folder may have changed between two tries.
        if spec != job.spec or job.created_by not in ("", by):
            raise AlreadyExists(
                f"request_id: {request.request_id!r} launched {job.id}, which is a different job. "
                "Use a new request id."
            )
        return job

    async def _check_upload(self, spec: JobSpec) -> None:
        if spec.upload_id:
            await asyncio.to_thread(self.uploads.require_member, spec.upload_id, entry_path(spec))
        elif not entry_path(spec).startswith("/"):
            raise InvalidArgument(
                "path: without an upload_id it must be an absolute path on the head node"
            )

    async def _check_ray(self) -> str:
        """Returns the id of the session that answers."""
        try:
            answer = await self._ray.version()
        except RayUnavailable as error:
            self._tracker.sessions.ray_was_silent()
            self._tell(str(error))
            raise
        self._tracker.sessions.ray_answered(answer.session_id, answer.version, self._ray.address)
        self._tell(f"Ray {answer.version} answers at {self._ray.address} ({answer.session_id})")
        return answer.session_id

    def _tell(self, news: str) -> None:
        if news != self._ray_news:
            log.info("%s", news)
        self._ray_news = news

    def _follow(self, family: Family) -> None:
        follower = Follower(self._tracker, self._links, self._ray, self._handover, family)
        task = asyncio.create_task(follower.run())
        self._followers.add(task)
        task.add_done_callback(self._followers.discard)


def _name_from(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", PurePosixPath(path).stem).strip("._-")[:40] or "job"
