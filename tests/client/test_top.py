"""`rankwatch top` against a real server: its pictures, and its life on a real terminal."""

import contextlib
import os
import re
import signal
import sys
from types import SimpleNamespace

import pytest

from rankwatch import Top
from rankwatch.cli.top import cells as measures
from rankwatch.cli.top.keys import name_keys
from rankwatch.cli.top.view import View
from rankwatch.convert import from_proto
from rankwatch_protos.clock import now
from rankwatch_protos.v1 import top_pb2
from rankwatch_protos.v1.agent_pb2 import AgentEvent
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from tests.client.terminal import BACK, OTHER_SCREEN, Terminal, cells
from tests.server.harness import TunedServer
from tests.support.daemons import variables_for
from tests.support.gpus import healthy_gpu
from tests.support.jobs_api import JobsApi
from tests.support.scripted_agent import GIB, ScriptedAgent, ScriptedRun
from tests.support.waiting import program, wait_for

TOP = [sys.executable, "-m", "rankwatch", "top"]
STEERING = "\x1b]0;title\x07\x1b[2J\x1b[?1049l\x9b31m\x1bc\r\n\u202e"
WIDE_NAME = f"訓練{STEERING}のとても長い名前" * 3
STYLE = re.compile(r"\x1b\[\d*m")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Node 1 has a full /dev/shm, node 2 a GPU with an Xid, and node 3 has fallen silent."""
    home = tmp_path_factory.mktemp("home")
    (home / "train.py").touch()
    with contextlib.ExitStack() as stack:
        ray = stack.enter_context(JobsApi())
        server = stack.enter_context(TunedServer(home, ray.address, STALE_SECONDS=1.5))
        client = stack.enter_context(server.client())
        agents = [ScriptedAgent(server, f"node-{n}.cluster.example.org") for n in range(4)]
        for agent in agents:
            agent.sample.gpus.extend(map(healthy_gpu, range(2)))
            for gpu in agent.sample.gpus:
                gpu.uuid += agent.name
            agent.sample.shm.free_bytes = 7 * GIB
            stack.enter_context(agent)
        agents[1].sample.shm.used_bytes, agents[1].sample.shm.free_bytes = 8 * GIB, 0
        xid = {"xid": 79, "uuid": agents[2].sample.gpus[1].uuid, "event_time": now()}
        agents[2].send(AgentEvent(gpu=xid))
        error = ExceptionInfo(type="ValueError", message=f"bad {STEERING} batch")
        ScriptedRun(agents[:1], name="ended").start().fail(1, error)
        ScriptedRun(agents[:1], name="retrying").start().fail_attempt(1, signal.SIGSEGV)
        ScriptedRun(agents, 60, name="large").start()
        ScriptedRun(agents[:1], name=WIDE_NAME).start().report(loss=0.5)
        client.submit(home / "train.py", name="queued")
        agents[3].silent = True
        wait_for(lambda: client.get_top().cluster.totals.silent_count == 1)
        yield SimpleNamespace(server=server, client=client, agents=agents)


@pytest.fixture
def settled(cluster, monkeypatch):
    """On a busy machine a scripted agent may seem silent for a moment."""
    monkeypatch.setenv("RANKWATCH_HOME", str(cluster.server.home))
    monkeypatch.setenv("RANKWATCH_ADDRESS", cluster.server.address)
    monkeypatch.setenv("COLUMNS", "80")
    return wait_for(
        lambda: (top := cluster.client.get_top()).cluster.totals.silent_count == 1 and top
    )


def run_top(server, *flags, **variables):
    return Terminal([*TOP, *flags], variables_for(server.home, **{"NO_COLOR": "", **variables}))


def screen_of(top, keys=(), columns=80, height=24):
    view = View("server:1")
    for key in keys:
        view.screen(top, "", columns, height)
        view.press(key)
    return [STYLE.sub("", line) for line in view.screen(top, "", columns, height)]


def is_restored(terminal):
    is_reset = terminal.output.rpartition(OTHER_SCREEN)[2].count(f"\x1b[?7h\x1b[?25h{BACK}") == 1
    return is_reset and terminal.modes == terminal.first_modes


def test_the_worst_come_first_in_each_list(settled):
    assert [run.name for run in settled.runs] == ["retrying", "large", "queued", WIDE_NAME]
    retrying, large, queued, wide = settled.runs
    assert retrying.trouble.startswith("Ray is retrying, after 1 attempt: rank 1 crashed")
    assert (large.running_rank_count, large.world_size) == (45, 60)
    assert large.trouble.startswith("no word of ranks 3, 7, 11")
    assert (queued.run_id, queued.job_state.name, queued.world_size) == ("", "PENDING", None)
    assert (wide.trouble, wide.details) == ("", "loss=0.5")
    ranks = [(rank.run_name, rank.world_rank, *rank.troubles) for rank in settled.ranks]
    assert ranks[:2] == [("retrying", 1, "culprit"), ("large", 3, "node not heard")]
    assert len(ranks) == settled.rank_count == 64
    gpus = [(gpu.hostname[:6], gpu.index, gpu.utilization_percent) for gpu in settled.gpus]
    assert gpus[:4] == [
        ("node-2", 1, 90),
        ("node-3", 0, None),
        ("node-3", 1, None),
        ("node-0", 0, 90),
    ]
    assert settled.findings[0].kind.name == "GPU_UNHEALTHY"
    assert [failure.name for failure in settled.failures] == ["retrying", "ended"]


def test_a_limit_cuts_each_list_and_no_count(cluster, settled, cli):
    top = cli("top --json --limit 1").json
    lists = [top[name] for name in ("runs", "ranks", "gpus", "findings", "failures")]
    assert [len(rows) for rows in (*lists, top["cluster"]["nodes"])] == [1] * 6
    assert [top[f"{name}Count"] for name in ("run", "rank", "gpu", "failure")] == [4, 64, 8, 2]
    assert len(cluster.client.get_top(limit=64).ranks) == 64


def test_one_picture_off_a_terminal(settled, cli):
    output = cli("top")
    lines = output.out.splitlines()
    assert (output.code, output.err) == (0, "")
    assert all(line.isprintable() and cells(line) <= 80 for line in lines)
    for pattern in (
        r"^3 nodes online, 1 SILENT",
        r"8 GPUs, 90% busy, 1 UNHEALTHY, 2 unknown",
        r"^! large +RUNNING +45/60 ",
        r"^  ended .* ValueError: bad",
        r"^! node-1 +0 .*12% +100% +2 +90% +/dev/shm has",
        r"^[!*] node-3( +\?)+ +(STALE|LOST): last heard",
        r"^! node-2 +1 .* UNHEALTHY; Xid 79",
        r"^  RANKS 10 of 64 ",
    ):
        assert re.search(pattern, output.out, re.M), output.out


@pytest.mark.parametrize("columns", [1, 20, 79, 80, 81, 132, 400])
@pytest.mark.parametrize("height", [1, 3, 10, 24, 60, 200])
def test_every_screen_fits(cluster, columns, height):
    top = cluster.client.get_top()
    for keys in (["0"], ["1"], ["2"], ["3"], ["4"], ["5"], ["6", "end"]):
        lines = screen_of(top, keys, columns, height)
        assert len(lines) == height
        assert all(line.isprintable() and cells(line) <= columns for line in lines)


def test_each_section_has_its_worst_row_on_a_small_screen(settled):
    lines = screen_of(settled)
    titles = ["RUNS", "FINDINGS", "FAILURES", "NODES", "GPUS", "RANKS"]
    firsts = [lines[i + 1] for i, line in enumerate(lines) if line.split()[0] in titles]
    assert [line[0] for line in firsts] == list("!* !!!")
    ranks = next(i for i, line in enumerate(lines) if line.startswith("  RANKS"))
    assert lines[ranks].startswith(f"  RANKS {22 - ranks} of 64 ")


def test_wide_names_keep_columns_in_line_and_room_adds_columns(settled):
    narrow, wide = (screen_of(settled, ["1"], columns) for columns in (80, 160))
    starts = {cells(m[0]) for line in narrow if (m := re.match(r".*?(?=STATE|RUNNING)", line))}
    assert len(starts) == 1
    assert any("訓練" in line for line in narrow)
    assert ("ATTEMPT" in "".join(narrow), "ATTEMPT" in "".join(wide)) == (False, True)


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        (["6"], "1-18 of 64"),
        (["backtab", "down", "j", "k"], "2-19 of 64"),
        (["6", "up"], "1-18 of 64"),
        (["6", "pagedown"], "19-36 of 64"),
        (["6", "end", "down", "up"], "46-63 of 64"),
        (["6", "end", "home"], "1-18 of 64"),
        (["6", "end", "left"], "1-8 of 8"),
    ],
)
def test_scrolling(settled, keys, place):
    assert screen_of(settled, keys)[-2].startswith(place)


@pytest.mark.parametrize(
    ("current", "cells_shown"),
    [(True, r"120 \(4.0/s\) +3 +25% +waiting"), (False, r"node-0 +running")],
)
def test_only_progress_that_is_current_is_shown(current, cells_shown):
    progress = {"collective_count": 120, "collectives_per_second": 4, "collective_lag": 3}
    progress |= {"current": current, "activity": "ACTIVITY_COLLECTIVE", "shares": {"waiting": 0.25}}
    rank = {"run_name": "a", "hostname": "node-0", "state": "WORKER_STATE_RUNNING"}
    top = from_proto(Top, top_pb2.Top(ranks=[{**rank, "progress": progress}], rank_count=1))
    assert re.search(f"{cells_shown}$", "\n".join(screen_of(top, ["6"], columns=120)), re.M)


def test_keys_as_terminals_send_them():
    sent = b"\x1b[A\x1bOB\x1b[6~\x1bOF\x1b[Z\x1b[1;2Q\tq\x1b"
    named = ["up", "down", "pagedown", "end", "backtab", "\x1b[1;2Q", "tab", "q", "escape"]
    assert name_keys(sent) == named


def test_text_whose_width_terminals_disagree_on_is_made_plain():
    assert measures.one_line("e\u0301 ❤\ufe0f 👩\u200d💻 \udc80") == "é ❤ 👩💻 ?"
    assert measures.cut_middle("訓練の名前-12", 9) == "訓...-12"


@pytest.mark.parametrize("flags", ["-i 0", "-i nan", "-i inf", "-i soon", "-n 0", "-n 1001"])
def test_bad_flags(cli, flags):
    output = cli(f"top {flags}")
    assert (output.code, output.out) == (2, "")
    assert "Invalid value" in output.err


def test_with_no_server_at_the_start_it_fails_like_any_command(cli):
    output = cli("top")
    assert (output.code, output.out) == (3, "")
    assert "can't reach" in output.err


def test_on_a_terminal_it_follows_keys_and_size_and_clears_nothing(cluster):
    with run_top(cluster.server, "-i", "0.1") as terminal:
        terminal.shows(r"^\[0 all\].* q quit")
        terminal.type("6\x1b[6~")
        terminal.shows(r"^\d\d-\d\d of 64")
        terminal.type("\x1b[F")
        terminal.shows(r"^\d\d-64 of 64")
        terminal.type("1")
        terminal.resize(150, 40)
        terminal.shows(r"ATTEMPT(.*\n){30,}.*\[1 runs\]")
        terminal.resize(50, 12)
        assert max(map(cells, terminal.shows(r"^\[1 runs\] Tab +q quit\Z"))) <= 50
        terminal.type("q")
        assert terminal.exit_code() == 0
        assert is_restored(terminal)
        ours = r"\x1b\[(\d+H|K|\d*m|\?(7|25|1049)[hl])"
        assert re.sub(ours, "", terminal.output).isprintable()
        assert "\x1b[31m" in terminal.output


@pytest.mark.parametrize(("how", "code"), [("\x03", 0), (signal.SIGTERM, 143)])
def test_the_terminal_is_restored(cluster, how, code):
    with run_top(cluster.server, NO_COLOR="1") as terminal:
        terminal.shows("q quit")
        assert terminal.modes != terminal.first_modes
        terminal.type(how) if isinstance(how, str) else terminal.process.send_signal(how)
        assert terminal.exit_code() == code
        assert is_restored(terminal)
        assert not re.search(r"\x1b\[3\dm", terminal.output)


def test_it_ends_when_the_ssh_session_does(cluster):
    with run_top(cluster.server) as terminal:
        terminal.shows("q quit")
        terminal.hang_up()
        assert terminal.exit_code() == 128 + signal.SIGHUP


def test_ctrl_z_gives_the_terminal_back_until_fg(cluster):
    variables = variables_for(cluster.server.home, PS1="$ ", HISTFILE=os.devnull)
    with Terminal([program("bash"), "--norc", "--noediting"], variables) as terminal:
        terminal.type(f"{' '.join(TOP)}\n")
        for resume in (
            "bg; fg\n",
            "kill %1; while kill -0 %1; do sleep 0.05; done; echo ended with $?\n",
        ):
            wait_for(lambda: terminal.is_taken)
            terminal.shows("q quit")
            terminal.type("\x1a")
            wait_for(lambda: "Stopped" in terminal.output.rpartition(OTHER_SCREEN)[2])
            assert is_restored(terminal)
            terminal.type(resume)
        wait_for(lambda: re.search(r"ended with \d", terminal.output))
        assert terminal.output.count(OTHER_SCREEN) == 2


def test_an_empty_server_then_an_outage(tmp_path):
    with TunedServer(tmp_path) as server, run_top(server, "-i", "0.1") as terminal:
        empty = "\n".join(terminal.shows("q quit"))
        assert "0 nodes online | memory ?" in empty
        assert "run `rankwatch agent`" in empty
        assert "`rankwatch submit train.py`" in empty
        with ScriptedAgent(server) as agent:
            ScriptedRun([agent], name="before").start()
            terminal.shows("before .*RUNNING")
            server.end(signal.SIGKILL)
        terminal.shows(r"\ASTALE since \d\d:\d\d.*can't reach(.*\n)*.*before .*RUNNING")
        terminal.type("4")
        terminal.shows(r"\ASTALE(.*\n)*.*\[4 nodes\]")
        server.start()
        terminal.shows(r"\Arankwatch top(.*\n)*.*node-a.* STALE")
        server.process.send_signal(signal.SIGSTOP)
        terminal.shows(r"\ASTALE.*no answer")
        terminal.type("q")
        assert terminal.exit_code() == 0
        assert is_restored(terminal)
