import asyncio
import random

import pytest

from rankwatch_protos.limits import LOG_SCAN_BYTES
from rankwatch_protos.v1.records_pb2 import KeptFile
from rankwatch_protos.v1.run_service_pb2 import GetLogLinesRequest
from rankwatch_server.logs.window import open_copy, read_window
from tests.guard.rig import launch, wait_until_kept
from tests.server.harness import refused
from tests.support.scripted_agent import ScriptedAgent, ScriptedRun

SECRET = "qz7-tr0ub4dor&3-qz7"


def window(data, ended=True, **fields):
    file = open_copy(KeptFile(data=data), ended=ended)
    return asyncio.run(read_window(file, GetLogLinesRequest(**fields)))


def texts(answer):
    return [line.text for line in answer.lines]


def forwards(data, **fields):
    answer = window(data, after_offset=0, **fields)
    lines = list(answer.lines)
    while not answer.at_end:
        answer = window(data, after_offset=answer.end_offset, **fields)
        lines += answer.lines
    return lines


def backwards(data, **fields):
    answer = window(data, **fields)
    lines = list(answer.lines)
    while answer.start_offset:
        answer = window(data, before_offset=answer.start_offset, **fields)
        lines[:0] = answer.lines
    return lines


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"", []),
        (b"a\n\nb", ["a", "", "b"]),
        (b"a\r\nb\r\r\n", ["a", "b"]),
        (b"\r 1%\r50%\r99%\ndone\n", ["99%", "done"]),
        (b"1%\r2%\r", ["2%"]),
        (b"\x1b[31mred\x1b[0m\r\x1b[0m\n", ["red"]),
        (b"outer\n\rinner 1\x1b[A\n\rinner 2\x1b[A\n\rinner 3", ["outer", "inner 3"]),
        (b":job_id:01000000\n:actor_name:RayTrainWorker\nmine\xff\n", ["mine\ufffd"]),
        (b"first\n" + b"\rbar" * 50_000 + b"\n", ["first", "bar"]),
    ],
    ids=range(9),
)
def test_lines_are_as_a_terminal_shows_them(data, shown):
    assert texts(window(data)) == shown
    assert [line.text for line in forwards(data)] == shown


@pytest.mark.parametrize("search", ["", "STEP 1"])
def test_both_directions_give_the_same_lines_once(search):
    pick = random.Random(1).choice
    ends = ["\n"] * 300 + ["\r", "\r\n", "\n\n"] * 20 + ["损" * 9000 + "\n"]
    data = "".join(f"step {n} é{pick(ends)}" for n in range(9000)).encode()
    lines = forwards(data, search=search)
    assert len(lines) > 1000
    assert lines == backwards(data, search=search)
    assert not any("\ufffd" in line.text for line in lines)


def test_a_huge_line_comes_in_pieces_and_a_search_sees_across_them():
    data = b"x" * (4096 * 100 - 3) + b"needle" + b"x" * 300_000 + b"\n"
    lines = backwards(data)
    assert "".join(line.text for line in lines) == data.decode().strip()
    assert max(len(line.text) for line in lines) <= 8192
    assert [line.continues for line in lines] == [True] * (len(lines) - 1) + [False]
    assert [line.offset for line in backwards(data, search="needle")] == [4096 * 99]


def test_an_unfinished_line_comes_again():
    first = window(b"a\n\r1%", ended=False)
    assert [(line.text, line.unfinished) for line in first.lines] == [("a", False), ("1%", True)]
    later = window(b"a\n\r1%\r2%\nb\n", ended=False, after_offset=first.end_offset)
    assert texts(later) == ["2%", "b"]


def test_a_search_reads_only_so_much_at_a_time():
    data = b"ne\x1b[1mEDle\n" + (b"x" * 99 + b"\n") * 60_000
    first = window(data, search="needle")
    assert not first.lines
    assert LOG_SCAN_BYTES <= len(data) - first.start_offset < 1.1 * LOG_SCAN_BYTES
    assert texts(window(data, search="needle", before_offset=first.start_offset)) == ["neEDle"]


def test_each_file_is_read_by_itself_and_from_its_end_once_rotated(api, agents):
    run = ScriptedRun(agents).start()
    agents[1].files.update({run.logs[1].stdout_path: b"out\n", run.logs[1].stderr_path: b"bad\n"})
    assert texts(api.GetLogLines(run_id=run.id, rank=1)) == ["out"]
    assert texts(api.GetLogLines(run_id=run.id, rank=1, errors=True, after_offset=99)) == ["bad"]
    with refused("INVALID_ARGUMENT", "not both"):
        api.GetLogLines(run_id=run.id, rank=1, after_offset=0, before_offset=1)
    with refused("INVALID_ARGUMENT", "200 characters"):
        api.GetLogLines(run_id=run.id, rank=1, search="x" * 201)


def test_no_offset_or_search_shows_a_secret_live_or_kept(server, api, jobs_api):
    def check():
        for offset in range(1, len(SECRET)):
            assert texts(api.GetLogLines(**rank, after_offset=offset))[0] == "[hidden]!"
            assert texts(api.GetLogLines(**rank, before_offset=offset)) == ["[hidden]"]
        assert not api.GetLogLines(**rank, search=SECRET[:5]).lines

    with ScriptedAgent(server, "secretive") as agent:
        _, run = launch(api, jobs_api, agent, env={"DB_PASSWORD": SECRET})
        rank, path = {"run_id": run.id, "rank": 0}, run.logs[0].stdout_path
        agent.files[path] = f"{SECRET}!\n{SECRET[:-1]}".encode()
        check()
        agent.files[path] += f"{SECRET[-1]}\n".encode()
        run.fail(0)
        wait_until_kept(server, run, 3)
    check()
    assert "the copy that the server kept" in api.GetLogLines(**rank).note


def test_without_an_agent_the_drivers_lines_come_from_ray(api, jobs_api):
    job = api.launch()
    jobs_api.set_status(job.id, "RUNNING")
    jobs_api.logs[job.id] = "é\nb\n"
    assert texts(api.GetLogLines(run_id=job.id, after_offset=3)) == ["b"]
