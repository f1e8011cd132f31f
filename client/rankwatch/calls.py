"""Each of the SDK's calls as data, so that Client and AsyncClient differ only in their I/O."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Generic, TypeVar

from rankwatch import models
from rankwatch.convert import from_proto, to_timestamp
from rankwatch.errors import InvalidInput, JobFailed
from rankwatch.open_enum import OpenEnum
from rankwatch_protos.limits import PAGE_SIZE
from rankwatch_protos.profiles import STACKS_SECONDS, check_seconds, longest_wait
from rankwatch_protos.v1 import (
    dashboard_pb2,
    export_pb2,
    job_pb2,
    node_service_pb2,
    run_service_pb2,
    token_pb2,
)

T = TypeVar("T")

Progress = Callable[[int, int], None]
"""Takes the bytes sent so far, and the bytes in all."""

CHUNK_BYTES = 1 << 20
UPLOAD_SECONDS = 600.0
SERVICE_FILES = (dashboard_pb2, job_pb2, node_service_pb2, run_service_pb2, token_pb2)


@dataclass(frozen=True)
class Unary(Generic[T]):
    """Each is safe to repeat: a launch has a request id, and a token's name is taken once."""

    method: str
    request: Any
    model: type[T]
    takes_seconds: float = 0.0
    """How long the server may work on it, which is added to the client's timeout."""

    def read(self, response: Any) -> T:
        return from_proto(self.model, response)


class Paged(Generic[T]):
    def __init__(self, method: str, model: type[T], limit: int | None, **filters: Any) -> None:
        if limit is not None and not (isinstance(limit, int) and limit >= 1):
            raise InvalidInput(f"limit: must be 1 or more, not {limit!r}")
        self.method = method
        self.request = _request(method, page_size=min(limit or PAGE_SIZE, PAGE_SIZE), **filters)
        self.items: list[T] = []
        self._model = model
        self._limit = limit

    def absorb(self, response: Any) -> bool:
        """Takes a page, and returns whether to ask for another."""
        page = getattr(response, response.DESCRIPTOR.fields[0].name)
        self.items += [from_proto(self._model, item) for item in page]
        self.request.page_token = response.next_page_token
        if self._limit is not None and len(self.items) >= self._limit:
            del self.items[self._limit :]
            return False
        return bool(response.next_page_token)


@dataclass(frozen=True)
class Stream(Generic[T]):
    method: str
    request: Any
    absorb: Callable[[Any, Any], Iterable[T]]
    """Takes the request and a response, and moves the request on to resume after it."""
    server_seen: bool = False
    """The server has only just answered, so an outage now is taken for a restart."""


def unary(method: str, model: type[T], **fields: Any) -> Unary[T]:
    return Unary(method, _request(method, **fields), model)


def events(method: str, **fields: Any) -> Stream[models.Event]:
    def absorb(request: Any, batch: run_service_pb2.EventBatch) -> list[models.Event]:
        request.after_sequence = batch.sequence
        if batch.watched_id:
            request.run_id = batch.watched_id
        return [from_proto(models.Event, event) for event in batch.events]

    return Stream(method, _request(method, **fields), absorb)


def until_settled(job_id: str) -> Stream[models.Event]:
    return replace(events("WatchRun", run_id=job_id), server_seen=True)


def log(**fields: Any) -> Stream[models.LogChunk]:
    def absorb(request: Any, chunk: run_service_pb2.LogChunk) -> list[models.LogChunk]:
        request.resume_offsets[chunk.path] = chunk.end_offset
        return [from_proto(models.LogChunk, chunk)]

    return Stream("StreamLog", _request("StreamLog", **fields), absorb)


def stacks(run_id: str, attempt: int | None, kept: bool, rank: int | None) -> Unary[models.Stacks]:
    call = unary("GetStacks", models.Stacks, run_id=run_id, attempt=attempt, kept=kept, rank=rank)
    return replace(call, takes_seconds=STACKS_SECONDS)


def profile(
    run_id: str, rank: int, seconds: float, torch: bool, attempt: int | None
) -> Unary[models.Profile]:
    worker = {"run_id": run_id, "rank": rank, "attempt": attempt}
    call = unary("TakeProfile", models.Profile, seconds=seconds, torch=torch, **worker)
    if problem := check_seconds(seconds):
        raise InvalidInput(problem)
    return replace(call, takes_seconds=longest_wait(seconds))


def export(run_id: str) -> Stream[export_pb2.ExportRecord]:
    """It can't resume: after an outage it begins again, with a new header."""
    return Stream("ExportRun", _request("ExportRun", run_id=run_id), lambda _, record: [record])


class Submission:
    """A launch's two CreateJob calls: a check before the upload, and the real one after it."""

    def __init__(self, spec: job_pb2.JobSpec, request_id: str | None, force: bool) -> None:
        self._fields = {"spec": spec, "force": force, "request_id": request_id or uuid.uuid4().hex}

    def check(self) -> Unary[models.Job]:
        """Its job has an id only if the request id has launched one before."""
        return unary("CreateJob", models.Job, validate_only=True, **self._fields)

    def create(self, upload_id: str) -> Unary[models.Job]:
        call = unary("CreateJob", models.Job, **self._fields)
        call.request.spec.upload_id = upload_id
        return call


class Upload:
    """gRPC reads the chunks, and would hide what `progress` raises. Leaving a `with` raises it."""

    def __init__(self, archive: bytes, progress: Progress | None) -> None:
        self._archive = archive
        self._progress = progress
        self._error: Exception | None = None

    def __enter__(self) -> "Upload":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._error is not None:
            raise self._error from None

    def chunks(self) -> Iterator[job_pb2.UploadWorkingDirRequest]:
        total = len(self._archive)
        for start in range(0, total, CHUNK_BYTES):
            yield job_pb2.UploadWorkingDirRequest(chunk=self._archive[start : start + CHUNK_BYTES])
            try:
                if self._progress is not None:
                    self._progress(min(start + CHUNK_BYTES, total), total)
            except Exception as error:
                self._error = error
                return


def job_failed(job: models.Job, diagnosis: models.Diagnosis) -> JobFailed:
    # Imported here, so that a program which only uses the SDK starts without the CLI.
    from click import unstyle

    from rankwatch.cli.verdict import verdict_view

    return JobFailed(f"job {job.id} {unstyle(verdict_view(diagnosis))}", diagnosis)


def _request(method: str, **fields: Any) -> Any:
    name = f"{method}Request"
    module = next(m for m in SERVICE_FILES if hasattr(m, name))
    request = getattr(module, name)()
    for field, value in fields.items():
        if enum_type := request.DESCRIPTOR.fields_by_name[field].enum_type:
            numbers = _numbers(field, getattr(models, enum_type.name), value)
            is_single = isinstance(getattr(request, field), int) and len(numbers) == 1
            value = numbers[0] if is_single else numbers
        try:
            plain = to_timestamp(value) if isinstance(value, datetime) else value
            request.MergeFrom(type(request)(**{field: plain}))
        except (TypeError, ValueError, OverflowError):
            raise InvalidInput(f"{field}: {value!r} is of the wrong type or out of range") from None
    return request


def _numbers(field: str, kind: type[OpenEnum], value: Any) -> list[int]:
    """Another enum's number would filter for something else without a word."""
    members = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for member in members:
        if not isinstance(member, kind):
            raise InvalidInput(f"{field}: {member!r} is not a rankwatch.{kind.__name__}")
    return [member.value for member in members]
