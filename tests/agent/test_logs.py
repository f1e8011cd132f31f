"""Reading Ray's logs on request, and nothing else."""

import os

import pytest

from rankwatch_agent.logs import CHUNK_BYTES, TAIL_BYTES, read_log
from rankwatch_protos.v1.agent_pb2 import ReadLog


@pytest.fixture
def log(session_dir):
    return session_dir / "logs" / "worker.out"


def read(session, path, **options):
    return read_log([session], ReadLog(path=str(path), **options))


def test_chunks_add_up_to_the_file(session, log):
    data = bytes(range(256)) * 2500
    log.write_bytes(data)
    got = b""
    while (chunk := read(session, log, offset=len(got))).data:
        assert (chunk.offset, chunk.size_bytes) == (len(got), len(data))
        assert len(chunk.data) <= CHUNK_BYTES
        got += chunk.data
    assert got == data


@pytest.mark.parametrize("text", [b"", b"\n", b"a", b"a\nb\nc\n", b"a\nb\nc", b"\n\na\n\n"])
def test_the_tail_is_the_last_lines(session, log, text):
    log.write_bytes(text)
    for count in (0, 1, 2, 3, 4, 2**32 - 1):
        wanted = b"".join(text.splitlines(keepends=True)[-count:]) if count else b""
        tail = read(session, log, tail_lines=count)
        assert (tail.data, tail.offset) == (wanted, len(text) - len(wanted))


def test_a_tail_looks_back_only_so_far(session, log):
    log.write_bytes(b"x" * (TAIL_BYTES + 10))
    assert read(session, log, tail_lines=1).offset == 10


@pytest.mark.parametrize("offset", [100, 2**64 - 1])
def test_a_rotated_file_is_read_from_its_start(session, log, offset):
    log.write_bytes(b"new\n")
    chunk = read(session, log, offset=offset)
    assert (chunk.offset, chunk.data) == (0, b"new\n")


def test_the_writer_may_know_the_session_by_another_path(session, log):
    (log.parent / "train").mkdir()
    (log.parent / "train/a.log").write_bytes(b"ours")
    assert read(session, f"/other/mount/{session.id}/logs/train/a.log").data == b"ours"


def test_a_log_of_an_earlier_ray_says_that_its_session_has_gone(session):
    with pytest.raises(PermissionError, match="its Ray session has gone"):
        read(session, "/tmp/ray/session_2020-01-01_00-00-00_000000_1/logs/worker.out")


@pytest.mark.parametrize(
    "path",
    [
        "{outside}/secret",
        "{session}/secret",
        "{session}/logs/../secret",
        "{session}/logs/../../secret",
        "{session}/logs/{outside}/secret",
        "{session}/logs/link",
        "{session}/logs/linked-folder/secret",
        "{session}/logs/pipe",
        "{session}/logs/",
        "{session}/logs/missing",
        "{session}x/logs/worker.out",
        "",
    ],
)
def test_anything_else_is_refused_and_leaves_nothing_open(session, session_dir, log, path):
    outside = session_dir.parent
    for file in (outside / "secret", session_dir / "secret", log):
        file.write_text("secret")
    (log.parent / "link").symlink_to(outside / "secret")
    (log.parent / "linked-folder").symlink_to(outside)
    os.mkfifo(log.parent / "pipe")
    open_files = len(os.listdir("/proc/self/fd"))
    with pytest.raises(OSError, match=r"not |outside|No such file|symbolic links|Not a directory"):
        read(session, path.format(session=session_dir, outside=outside))
    assert len(os.listdir("/proc/self/fd")) <= open_files


def test_a_logs_folder_that_is_a_link_is_refused(session, log, tmp_path):
    log.write_text("secret")
    log.parent.symlink_to(log.parent.rename(tmp_path / "elsewhere"))
    with pytest.raises(NotADirectoryError):
        read(session, log)
    assert session.list_if_changed("logs") is None
