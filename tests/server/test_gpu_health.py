"""Faults open, are tied to ranks, are stored once, and clear."""

import weakref

import pytest

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import gpu_fault_pb2 as pb
from rankwatch_protos.v1 import gpu_pb2
from rankwatch_protos.v1.failure_pb2 import FINDING_KIND_GPU_UNHEALTHY
from rankwatch_protos.v1.node_pb2 import NODE_STATE_LOST, NODE_STATE_ONLINE, Node
from rankwatch_server.diagnosis.gpu_health import node_findings
from rankwatch_server.tracking import gpu_node as following
from rankwatch_server.tracking import looks
from tests.server.gpu_rig import Rig
from tests.support.gpus import CONTEXT, gpu_node, gpu_worker, healthy_gpu, hold, make_unreadable

LOST = gpu_pb2.GPU_STATE_LOST


def reads(**fields):
    return lambda gpu: gpu.MergeFrom(gpu_pb2.Gpu(**fields))


def turns(state):
    return lambda gpu: make_unreadable(gpu, gpu_pb2.GpuState.Value(f"GPU_STATE_{state}"))


def slows(reason, clock=600):
    return reads(throttling={"reasons": [f"THROTTLE_REASON_{reason}"], "clock_megahertz": clock})


def drop_link(gpu):
    gpu.nvlinks[1].active = False


def heal(rig):
    rig.node.gpus[1].CopyFrom(healthy_gpu(1))


@pytest.fixture
def rig():
    rig = Rig()
    assert rig.wait(20) == rig.faults() == node_findings(rig.node) == []
    yield rig
    rig.db.close()


@pytest.mark.parametrize(
    ("harm", "kind", "words", "in_one_sample"),
    [
        (turns("LOST"), "LOST", "fallen off the bus", True),
        (turns("SILENT"), "SILENT", "does not answer", True),
        (turns("NO_ACCESS"), "NO_ACCESS", "the hardware may be healthy", True),
        (turns("NEEDS_RESET"), "NEEDS_RESET", "needs a reset", True),
        (turns("FAILING"), "UNREADABLE", "fails every reading", True),
        (reads(uncorrected_ecc_count=3), "UNCORRECTED_ECC", "3 memory errors", True),
        (reads(row_remapping={"pending": True}), "REMAP_PENDING", "only a reset", True),
        (reads(row_remapping={"failed": True}), "REMAP_FAILED", "could not replace", True),
        (slows("HARDWARE_THERMAL"), "THROTTLED", "overheating to 600 of 1980 MHz", True),
        (slows("POWER_BRAKE"), "THROTTLED", "brake", True),
        (slows("HARDWARE_SLOWDOWN"), "THROTTLED", "its hardware", False),
        (slows("SOFTWARE_THERMAL"), "THROTTLED", "by heat", False),
        (drop_link, "NVLINK_DOWN", "lost NVLink 1", False),
    ],
)
def test_a_fault_opens_survives_a_restart_and_clears(rig, harm, kind, words, in_one_sample):
    harm(rig.node.gpus[1])
    assert bool(node_findings(rig.node)) == in_one_sample
    (finding,), (fault,) = rig.wait(20), rig.faults(open_only=True)
    assert (finding.kind, finding.ranks) == (FINDING_KIND_GPU_UNHEALTHY, [1])
    assert words in finding.summary
    assert (fault.kind, fault.uuid) == (pb.GpuFaultKind.Value(f"GPU_FAULT_KIND_{kind}"), "GPU-1abc")
    assert list(fault.affected) == [
        pb.AffectedRanks(run_id="r1", run_name="mnist", attempt=1, ranks=[1])
    ]

    rig.restart()
    assert (rig.wait(20), rig.faults(), rig.writes) == ([finding], [fault], 1)
    assert [found.summary for found in rig.watch.findings(rig.node)] == [finding.summary]

    heal(rig)
    assert rig.wait(10) == rig.faults(open_only=True) == rig.watch.findings(rig.node) == []
    assert [(f.id, f.count, bool(f.end_reason)) for f in rig.faults()] == [(fault.id, 1, True)]


@pytest.mark.parametrize(
    ("change", "seconds"),
    [
        (slows("CLOCK_SETTING"), 30),
        (slows("SOFTWARE_THERMAL", clock=1800), 30),
        (slows("HARDWARE_SLOWDOWN"), 5),
        (turns("SILENT"), 5),
        (drop_link, 12),
        (lambda gpu: gpu.ClearField("nvlinks"), 30),
        (lambda gpu: (drop_link(gpu), reads(mig_enabled=True)(gpu)), 30),
    ],
)
def test_what_healthy_gpus_do_is_no_fault(rig, change, seconds):
    change(rig.node.gpus[1])
    rig.wait(seconds)
    heal(rig)
    assert (rig.wait(20), rig.faults(), rig.changes) == ([], [], 0)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("VERSION_MISMATCH", "different versions"),
        ("NO_DRIVER", "not loaded"),
        ("NO_ACCESS", "refuses"),
        ("SILENT", "does not answer"),
        ("FAILING", "fails"),
    ],
)
def test_a_fault_of_the_driver_concerns_every_rank(rig, state, words):
    rig.node.nvml_state = f"NVML_STATE_{state}"
    rig.node.ClearField("gpus")
    (finding,), (fault,) = rig.wait(15), rig.faults()
    assert (finding.ranks, fault.uuid, fault.HasField("index")) == ([0, 1], "", False)
    assert words in finding.summary
    assert node_findings(rig.node)[0].summary == finding.summary
    rig.node = gpu_node()
    assert rig.wait(10) == []


@pytest.mark.parametrize("state", ["NO_LIBRARY", "NO_DRIVER", "UNSPECIFIED"])
def test_a_machine_without_gpus_is_healthy(state):
    assert node_findings(Node(nvml_state=f"NVML_STATE_{state}", gpu_error="no NVML")) == []


@pytest.mark.parametrize(
    ("xid", "blame"),
    [(13, "PROGRAM"), (31, "PROGRAM"), (45, "UNSPECIFIED"), (94, "HARDWARE"), (999, "UNSPECIFIED")],
)
def test_an_xid_that_leaves_the_gpu_fit_is_only_history(rig, xid, blame):
    rig.xid(xid)
    (fault,) = rig.faults()
    assert (fault.xid, pb.GpuBlame.Name(fault.blame)) == (xid, f"GPU_BLAME_{blame}")
    assert fault.affected[0].ranks == [1]
    assert rig.wait(2) == rig.faults(open_only=True) == []


def test_a_hardware_xid_clears_after_five_minutes_without_it(rig):
    rig.xid(74)
    assert "Xid 74: an NVLink error" in rig.wait(200)[0].summary
    rig.xid(74)
    assert rig.wait(200)
    assert rig.wait(105) == []
    assert [fault.count for fault in rig.faults()] == [2]


def test_a_hardware_xid_stays_while_the_gpu_is_lost_and_goes_when_it_is_back(rig):
    rig.xid(79)
    make_unreadable(rig.node.gpus[1], LOST)
    assert "(and 1 more fault)" in rig.wait(320)[0].summary
    heal(rig)
    assert rig.wait(10) == []


def test_a_replayed_xid_counts_once(rig):
    times = [rig.xid(31), rig.xid(31)]
    rig.restart()
    for time in times:
        rig.xid(31, time=time)
    assert [fault.count for fault in rig.faults()] == [2]


def test_an_old_xid_is_a_fault_of_its_own_and_not_this_runs(rig):
    yesterday = now()
    yesterday.seconds -= 86400
    rig.xid(31, time=yesterday)
    rig.xid(31)
    assert [len(fault.affected) for fault in rig.faults()] == [1, 0]
    assert len(rig.faults(since_time={"seconds": yesterday.seconds + 60})) == 1


def test_flapping_and_rising_counts_do_not_flood(rig):
    for second in range(120):
        rig.node.gpus[1].row_remapping.pending = second % 2
        rig.node.gpus[1].uncorrected_ecc_count = second + 1
        rig.wait()
    assert (len(rig.faults()), rig.writes) == (2, 3)
    for _ in range(3):
        heal(rig)
        rig.wait(10)
        rig.node.gpus[1].row_remapping.pending = True
        rig.wait()
    assert sorted(fault.count for fault in rig.faults()) == [1, 4]


def test_neither_silence_nor_a_missing_reading_clears_a_fault(rig):
    rig.node.gpus[1].uncorrected_ecc_count = 1
    rig.xid(48)
    before = rig.wait(2)
    rig.node.state = NODE_STATE_LOST
    assert rig.wait(400) == before
    rig.node.state = NODE_STATE_ONLINE
    rig.node.gpus[1].ClearField("uncorrected_ecc_count")
    assert rig.wait(20) == before


def test_a_lost_gpu_that_leaves_the_list_clears_once_it_is_replaced(rig):
    make_unreadable(rig.node.gpus[1], LOST)
    rig.wait()
    del rig.node.gpus[1]
    rig.wait(20)
    assert rig.faults(open_only=True)
    rig.node.gpus.append(healthy_gpu(1))
    rig.node.gpus[1].uuid = "GPU-new"
    rig.wait(10)
    assert [fault.end_reason for fault in rig.faults()] == ["another GPU has taken its place"]


def test_a_bridge_that_was_taken_out_is_forgotten_in_the_end(rig, monkeypatch):
    drop_link(rig.node.gpus[1])
    assert rig.wait(20)
    monkeypatch.setattr(following, "REMOVED_SECONDS", -1)
    rig.wait()
    monkeypatch.undo()
    assert (rig.wait(30), [fault.count for fault in rig.faults()]) == ([], [1])


def test_a_gpus_fault_follows_it_to_a_new_pod(rig):
    drop_link(rig.node.gpus[1])
    rig.wait(20)
    rig.node.id = rig.node.hostname = "gpu-02"
    rig.runs.clear()
    rig.wait(80)
    new, old = rig.faults(uuid="gpu-1")
    assert (new.hostname, new.HasField("end_time")) == ("gpu-02", False)
    assert old.end_reason == "the GPU is now on gpu-02"


def test_a_lost_gpu_is_tied_to_the_rank_that_was_last_seen_on_it(rig):
    hold(rig.node.gpus[1], 100)
    hold(rig.node.gpus[0], 100, CONTEXT)
    hold(rig.node.gpus[0], 101)
    rig.wait(5)
    make_unreadable(rig.node.gpus[1], LOST)
    assert [finding.ranks for finding in rig.wait(30)] == [[0]]


def test_a_fault_is_tied_to_each_attempt_on_it_and_no_other(rig):
    rig.node.gpus[1].uncorrected_ecc_count = 1
    rig.wait()
    rig.start_attempt(gpu_worker(0, 0))
    assert rig.wait() == []
    rig.start_attempt(gpu_worker(0, 1))
    assert rig.wait()[0].ranks == [0]
    assert [(a.attempt, a.ranks) for a in rig.faults()[0].affected] == [(1, [1]), (3, [0])]


def test_a_rank_that_had_gone_is_not_affected(rig):
    rig.run.latest.worker(1).worker.exit.exit_time.seconds = now().seconds - 60
    rig.xid(79)
    assert (rig.wait(2), rig.faults()[0].affected) == ([], [])


def test_nothing_is_kept_of_a_settled_run(rig):
    attempt = weakref.ref(rig.run.attempts.pop(1))
    rig.runs.clear()
    assert attempt() is not None
    rig.wait(11)
    assert attempt() is None


def test_among_very_many_nodes_a_fault_opens_at_the_next_reading(monkeypatch):
    monkeypatch.setattr(looks, "period", lambda crowd, a_second: 4)
    rig = Rig()
    for gpu in rig.node.gpus:
        gpu.utilization_percent = 90
    rig.wait(4)  # Its turns come at each fourth second.
    turns("LOST")(rig.node.gpus[1])
    assert (len(rig.wait(3)), len(rig.wait())) == (0, 1)
