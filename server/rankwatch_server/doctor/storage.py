"""Whether every node can write to the job's storage path, and all find the same folder there."""

from collections.abc import Iterator

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.inspection_pb2 import Folder
from rankwatch_protos.wording.units import format_bytes
from rankwatch_server.doctor.survey import Figures, Notes, Place, Problem, Skipped, Survey, Unknown

LOW_BYTES, EXHAUSTED_BYTES = 1 << 30, 16 << 20
SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
SHARE_IT = "a folder that every node mounts, such as one on NFS, or a URI such as s3://bucket/runs"
ONLY_THE_DEFAULT = "if your jobs set their own, check that with `rankwatch doctor --storage-path`"


def check_storage(survey: Survey) -> Notes:
    job = survey.job
    if not job.storage_folder:
        scheme = (job.storage_path or "").partition("://")[0]
        if job.storage_path is None:
            yield Skipped("the script chooses it")
        elif scheme in SCHEMES:
            yield Skipped("a URI is the same for every node; access to it is not tried")
        else:
            yield Unknown(None, f"whether pyarrow, which Ray stores with, knows {scheme}://")
        return
    takes_workers = set(survey.workers_places)
    places = [place for place in survey.places if place in takes_workers or place.ray.head]
    for place in places:
        if not place.seen.HasField("storage"):
            yield place.unknown("storage")
        else:
            yield from _unusable(survey, place)
    folder = next((p.seen.storage for p in places if p.seen.HasField("storage")), None)
    if folder is None:
        return
    figures = f"{folder.path} on {folder.filesystem_type or 'a file system of unknown type'}"
    if survey.is_one_host(places):
        yield Figures(figures)
        yield Skipped(
            "sharing is checked through a server"
            if survey.local
            else "one machine needs no sharing"
        )
    else:
        yield Figures(figures)
        yield from _unshared(survey, places)


def _unshared(survey: Survey, places: list[Place]) -> Notes:
    if survey.has_hosts_unseen:
        yield Unknown(None, "whether the nodes with no agent share it")
    if survey.marker is None or not survey.marker[1].has_marker:
        why = survey.marker[1].write_error if survey.marker else "no marker was left"
        yield Unknown(None, f"whether the nodes share it: {why}")
        return
    writer, written = survey.marker
    others = [p for p in places if p.host != writer.host and p.seen.storage.HasField("has_marker")]
    for place in others:
        folder = place.seen.storage
        if folder.has_marker:
            continue
        if _may_lag(folder) and _may_lag(written):
            yield Unknown(place, f"whether it is shared: {folder.filesystem_type} shows files late")
            continue
        yield Problem(
            place,
            pb.FINDING_KIND_STORAGE_NOT_SHARED,
            f"{_the_path(survey, folder)} is not the folder that {writer.name} has there, "
            "so a worker's first checkpoint fails",
            _advice(survey, f"set the storage path to {SHARE_IT}"),
            fails_job=bool(survey.job.storage_path),
            evidence=[
                f"a file that {writer.name} made in {written.existing_path} "
                f"({written.filesystem_type}) is not on this node ({folder.filesystem_type})"
            ],
        )
    if others and all(place.seen.storage.has_marker for place in others):
        yield Figures(f"a file made on {writer.name} was seen on the others")


def _unusable(survey: Survey, place: Place) -> Iterator[Problem]:
    folder, is_sure = place.seen.storage, bool(survey.job.storage_path) or survey.job.launching
    error, fill = folder.write_error, folder.filesystem
    if survey.marker and survey.marker[0] is place and survey.marker[1].existing_path:
        error = survey.marker[1].write_error  # A real write knows of quotas and of NFS's rules.
    if not error and folder.filesystem_type in ("proc", "sysfs"):
        error = "it holds no ordinary files"  # Root passes the test of permissions there.
    if error:
        verb = "write to" if folder.existing_path == folder.path else "create"
        yield Problem(
            place,
            pb.FINDING_KIND_STORAGE_UNWRITABLE,
            f"uid {place.seen.uid} can't {verb} {_the_path(survey, folder)} "
            f"({folder.existing_path}: {error})",
            _advice(survey, f"mount or create it for uid {place.seen.uid}, or choose another path"),
            fails_job=is_sure,
        )
    elif fill.total_bytes and fill.free_bytes < LOW_BYTES:
        yield Problem(
            place,
            pb.FINDING_KIND_DISK_LOW,
            f"{_the_path(survey, folder)} has only {format_bytes(fill.free_bytes)} free",
            _advice(survey, "free space there, or choose another path"),
            fails_job=is_sure and fill.free_bytes < EXHAUSTED_BYTES,
        )


def _may_lag(folder: Folder) -> bool:
    """Mounts of buckets cache what a folder holds. Containers' own disks can be FUSE too."""
    return folder.filesystem_type.startswith("fuse") and "overlay" not in folder.filesystem_type


def _the_path(survey: Survey, folder: Folder) -> str:
    return f"the {'default ' * (not survey.job.storage_path)}storage path {folder.path}"


def _advice(survey: Survey, fix: str) -> list[str]:
    return [fix] + [ONLY_THE_DEFAULT] * (not survey.job.storage_path and not survey.job.launching)
