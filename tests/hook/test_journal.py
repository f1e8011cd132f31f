"""The journal stays small and whole, and never raises into the job."""

import json
import os
import shutil
import subprocess
import sys
import threading

import psutil
import pytest

from rankwatch_hook import journal as module
from rankwatch_hook.guard import never_raises
from rankwatch_hook.journal import Journal


def segments(folder):
    paths = (folder / "rankwatch").iterdir()
    return dict(sorted((int(path.name.split(".")[1]), path) for path in paths))


def bodies(folder):
    lines = [line for p in segments(folder).values() for line in p.read_bytes().splitlines()[1:]]
    return [json.loads(line)["report"] for line in lines]


def run_with_journal(folder, code):
    start = "import os, sys\nfrom rankwatch_hook.journal import Journal\n"
    start += "journal = Journal(sys.argv[1], {})\n"
    result = subprocess.run(
        [sys.executable, "-c", start + code, folder], capture_output=True, timeout=60
    )
    assert (result.returncode, result.stderr) == (0, b"")


def test_the_header_names_the_process(tmp_path):
    Journal(str(tmp_path), {"run_id": "r"}).write("report", {}, attempt=2)
    header, entry = map(json.loads, segments(tmp_path)[0].read_text().splitlines())
    assert (header["format"], header["subject"]) == (1, {"run_id": "r", "pid": os.getpid()})
    started = psutil.boot_time() + header["start_ticks"] / os.sysconf("SC_CLK_TCK")
    assert started == pytest.approx(psutil.Process().create_time(), abs=2)
    assert os.readlink("/proc/self/ns/pid") == f"pid:[{header['pid_namespace']}]"
    assert entry["attempt"] == 2


def test_the_first_and_the_latest_segments_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SEGMENT_BYTES", 1000)
    journal = Journal(str(tmp_path), {})
    for step in range(1000):
        journal.write("report", step)
    kept = segments(tmp_path)
    assert list(kept) == [0, *range(max(kept) - 15, max(kept) + 1)]
    assert max(path.stat().st_size for path in kept.values()) < 1100
    assert len({path.read_text().partition("\n")[0] for path in kept.values()}) == 1
    assert (bodies(tmp_path)[0], bodies(tmp_path)[-100:]) == (0, list(range(900, 1000)))


def test_threads_lose_no_line(tmp_path):
    journal = Journal(str(tmp_path), {})

    def write(first):
        for step in range(first, 800, 4):
            journal.write("report", step)

    threads = [threading.Thread(target=write, args=(first,)) for first in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(bodies(tmp_path)) == list(range(800))


def test_what_could_not_be_written_follows_later_up_to_a_bound(tmp_path):
    (tmp_path / "rankwatch").touch()
    journal, half = Journal(str(tmp_path), {}), "x" * (module.HELD_BYTES // 2)
    for body in (1, half, half, 2):
        journal.write("report", body)
    (tmp_path / "rankwatch").unlink()
    for body in (3, 4):
        journal.write("report", body)
    assert bodies(tmp_path) == [1, half, 2, 3, 4]


def test_awkward_bodies_are_written_or_dropped(tmp_path):
    journal = Journal(str(tmp_path), {})
    circle = []
    circle.append(circle)
    for body in (object(), circle, "bad \udcff name", "two\nlines é"):
        journal.write("report", body)
    assert bodies(tmp_path) == ["bad ? name", "two\nlines é"]


def test_a_short_write_leaves_no_torn_line(tmp_path):
    code = """
import resource
journal.write("report", 1)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
journal.write("report", "x" * 2000)
journal.write("report", 2)
"""
    run_with_journal(tmp_path, code)
    assert bodies(tmp_path) == [1, 2]


def test_a_job_that_has_run_out_of_files_is_still_heard(tmp_path):
    code = """
import resource
journal.write("report", 1)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
journal.write("report", 2)
"""
    run_with_journal(tmp_path, code)
    assert bodies(tmp_path) == [1, 2]


def test_a_file_of_the_jobs_that_takes_our_number_is_left_alone(tmp_path):
    code = """
journal.write("report", 1)
os.closerange(3, 100)
theirs = os.open(sys.argv[1] + "/theirs", os.O_WRONLY | os.O_CREAT)
assert theirs == journal._fd
journal.write("report", 2)
os.write(theirs, b"data")
"""
    run_with_journal(tmp_path, code)
    assert (bodies(tmp_path), (tmp_path / "theirs").read_text()) == ([1, 2], "data")


def test_it_goes_on_after_its_folder_is_deleted(tmp_path):
    journal = Journal(str(tmp_path), {})
    journal.write("report", 1)
    shutil.rmtree(tmp_path / "rankwatch")
    journal.write("report", 2)
    assert (list(segments(tmp_path)), bodies(tmp_path)) == ([1], [2])


def test_a_forked_child_writes_nothing_and_does_not_wait_for_the_lock(tmp_path):
    code = """
journal.write("report", 1)
with journal._lock:
    if os.fork() == 0:
        __import__("signal").alarm(30)
        journal.write("report", "child")
        os._exit(0)
    assert os.wait()[1] == 0
journal.write("report", 2)
"""
    run_with_journal(tmp_path, code)
    assert bodies(tmp_path) == [1, 2]


def test_the_guard_logs_our_faults_and_lets_an_interrupt_through(caplog):
    @never_raises
    def record(error):
        raise error

    record(KeyError("k"))
    assert "could not record record (KeyError('k')). The job is not affected." in caplog.text
    with pytest.raises(KeyboardInterrupt):
        record(KeyboardInterrupt())
