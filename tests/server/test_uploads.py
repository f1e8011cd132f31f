import hashlib
import os
import random
import struct

import grpc
import pytest

from rankwatch_protos.limits import UPLOAD_BYTES
from tests.server.harness import refused, zipped
from tests.support.waiting import wait_for

FOLDER = zipped({"train.py": "print(1)\n", "lib/model.py": "", "data/": ""})


@pytest.fixture
def keeps_nothing(server):
    before = set((server.home / "uploads").iterdir())
    yield
    assert set((server.home / "uploads").iterdir()) == before


def test_an_upload_reaches_ray_unchanged(api, jobs_api):
    stored = api.UploadWorkingDir([{"chunk": FOLDER[:50]}, {}, {"chunk": FOLDER[50:]}])
    assert (stored.upload_id, stored.size_bytes) == (
        hashlib.sha256(FOLDER).hexdigest(),
        len(FOLDER),
    )
    assert api.upload(FOLDER) == stored
    job = api.launch(script={"path": "./lib/model.py"}, upload_id=stored.upload_id)
    uri = jobs_api.submitted(job.id)["runtime_env"]["working_dir"]
    assert jobs_api.packages[uri.removeprefix("gcs://")] == FOLDER


@pytest.mark.parametrize("path", ["missing.py", "data", "data/", "/train.py"])
def test_the_entrypoint_must_be_a_file_in_the_upload(api, path):
    before = len(api.ListJobs().jobs)
    with refused("INVALID_ARGUMENT", repr(path)):
        api.launch(script={"path": path}, upload_id=api.upload(FOLDER).upload_id)
    assert len(api.ListJobs().jobs) == before


def test_an_archive_over_the_limit_is_refused(api, keeps_nothing):
    chunks = [{"chunk": bytes(1 << 20)}] * (UPLOAD_BYTES >> 20)
    with refused("RESOURCE_EXHAUSTED", "100 MiB"):
        api.UploadWorkingDir([*chunks, {"chunk": b"x"}])


def test_an_archive_that_unpacks_to_too_much_is_refused(api, keeps_nothing):
    archive = bytearray(zipped({"train.py": ""}))
    struct.pack_into("<I", archive, archive.index(b"PK\1\2") + 24, (1 << 30) + 1)
    with refused("RESOURCE_EXHAUSTED", "1 GiB"):
        api.upload(bytes(archive))


@pytest.mark.parametrize("data", [b"", b"print(1)\n", FOLDER[:-30]], ids=["empty", "text", "cut"])
def test_what_is_no_zip_is_refused(api, keeps_nothing, data):
    with refused("INVALID_ARGUMENT", "not a zip"):
        api.upload(data)


@pytest.mark.parametrize("name", ["../a.py", "/tmp/a.py", "lib/../../a.py"])
def test_a_path_outside_the_folder_is_refused(api, keeps_nothing, name):
    with refused("INVALID_ARGUMENT", repr(name)):
        api.upload(zipped({"train.py": "", name: ""}))


def test_damage_to_an_archive_is_never_a_fault_of_the_server(api):
    chance = random.Random(0)
    for _ in range(150):
        archive = bytearray(FOLDER)
        for _ in range(3):
            archive[chance.randrange(FOLDER.index(b"PK\1\2"), len(archive))] = chance.randrange(256)
        try:
            api.upload(bytes(archive))
            outcome = "OK"
        except grpc.RpcError as error:
            outcome = "too large" if "unpacks" in error.details() else error.code().name
        assert outcome in ("OK", "too large", "INVALID_ARGUMENT")


def test_an_old_upload_is_dropped_with_no_launch_unless_a_job_needs_it(own_server):
    api, folder = own_server.api, own_server.home / "uploads"
    needed, old, recent = (api.upload(zipped({"a.py": str(n)})).upload_id for n in range(3))
    api.launch(script={"path": "a.py"}, upload_id=needed)
    for upload_id in (needed, old):
        os.utime(folder / f"{upload_id}.zip", (0, 0))
    own_server.crash_and_restart()
    wait_for(lambda: not (folder / f"{old}.zip").exists())
    assert {path.stem for path in folder.iterdir()} == {needed, recent}


def test_an_upload_cut_short_by_a_crash_is_cleared(own_server):
    folder = own_server.home / "uploads"
    kept = own_server.api.upload(FOLDER).upload_id

    def crash_midway():
        yield {"chunk": FOLDER[:50]}
        wait_for(lambda: len(list(folder.iterdir())) == 2)
        own_server.process.kill()

    with pytest.raises(grpc.RpcError):
        own_server.api.UploadWorkingDir(crash_midway())
    own_server.crash_and_restart()
    assert [path.stem for path in folder.iterdir()] == [kept]
