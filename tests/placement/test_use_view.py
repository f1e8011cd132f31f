"""How a placement looks in a terminal."""

import click
import pytest

from rankwatch import models
from rankwatch.cli.placement_view import placement_view
from rankwatch.convert import from_proto
from tests.placement.test_use_peaks import add_gpu, holder
from tests.placement.use_rig import GIB, Rig, cluster

POD = "raycluster-training-gpu-group-worker-"


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def shown(rig, **options):
    return click.unstyle(placement_view(from_proto(models.Placement, rig.placement()), **options))


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_two_ranks_with_gpus():
    offer = {"CPU": 16, "GPU": 4, "memory": 64 * GIB}
    rig = Rig("aa", offer=offer, cpus=2, gpus=1, memory_bytes=8 * GIB)
    uuids = [f"GPU-{str(rank) * 8}-0000-0000-0000-000000000000" for rank in (0, 1)]
    for rank, process in enumerate([holder(rig.worker(0).pid, 4), {"pid": 99999}]):
        rig.worker(rank).gpu_ids.append(str(rank))
        add_gpu(rig, uuids[rank], process)
    rig.use(cores=3, memory=3 * GIB, children=[(0, GIB)] * 2).watch(5).use(memory=GIB).watch(20)
    text = shown(rig)
    for row in (
        "requested 2 workers, each with 2 CPUs, 1 GPU, 8 GiB; strategy PACK",
        "granted 2 workers on 1 node, with 4 CPUs, 2 GPUs, 16 GiB in all",
        "at peak 6.0 cores, 6-10 GiB of memory, 1.6 GPUs busy",
        "a 0,1 4/16 2/4 16/64 GiB 2.0 6.0 2 GiB 6-10 GiB",
        "1 a 1.0 3.0 1.0 1 GiB 3-5 GiB 2",
        f"0 0 80% 80% 4.0 4.0 {uuids[0]}",
        f"1 1 80% 80% <9.0 <9.0 {uuids[1]}",
    ):
        assert row in rows(text), text
    assert max(map(len, text.splitlines())) <= 80, text


def test_a_strategy_of_a_newer_server():
    placement = Rig("a").placement()
    placement.requested.strategy = 99
    assert "strategy unknown" in placement_view(from_proto(models.Placement, placement))


def test_memory_on_another_ranks_gpu_is_marked():
    rig = Rig("aa", gpus=1)
    for rank in (0, 1):
        rig.worker(rank).gpu_ids.append(str(rank))
    add_gpu(rig, "GPU-0", holder(rig.worker(0).pid, 4), holder(rig.worker(1).pid, 4))
    add_gpu(rig, "GPU-1", memory_used_bytes=0)
    text = shown(rig.use(memory=GIB).watch())
    assert {"0 0 80% 80% 4.0 4.0 GPU-0", "1 1 80% 80% 4.0* 4.0* GPU-1"} <= set(rows(text))
    assert "on a GPU other than the rank's own" in text


def test_a_finding_and_a_suggestion_are_wrapped_but_not_what_is_for_copying():
    rig = Rig("aa", cpus=8, cluster=cluster("a", "b")).watch(40).end()
    *lines, flags, python = shown(rig).splitlines()
    assert max(map(len, lines)) <= 80
    assert "This is expected and is no error" in " ".join(" ".join(lines).split())
    assert flags.endswith("  --workers 2 --cpus-per-worker 1")
    assert python.endswith('  ScalingConfig(num_workers=2, resources_per_worker={"CPU": 1})')


def test_an_elastic_run_that_got_fewer_and_a_node_with_no_agent():
    rig = Rig("aab", scaling={"workers": 2, "max_workers": 8})
    del rig.nodes["b"]
    lines = rows(shown(rig.watch()))
    assert "granted 3 of at most 8 workers on 2 nodes, with 3 CPUs in all" in lines
    assert "in use not known: some workers were not seen by an agent" in lines
    assert {"b 2 1/? ? ? ? ?", "2 b ? ? ? ?"} <= set(lines)


def test_4096_ranks_fit_a_screen_with_those_that_stand_out():
    rig = Rig([f"{POD}{rank // 8:05}" for rank in range(4096)], cpus=4, memory_bytes=6 * GIB)
    rig.use(1234, memory=30 * GIB, children=[(0, 20 * GIB)] * 8).use(4000, cores=0)
    del rig.nodes[f"{POD}00300"]
    text = shown(rig.watch())
    ranks = {row.split()[0] for row in rows(text) if row}
    assert {"0", "1234", "2400", "4000"} <= ranks
    assert "of 4096 ranks and" in text
    assert len(text.splitlines()) <= 50
    assert max(map(len, text.splitlines())) <= 80, text
    assert len(shown(rig, everything=True).splitlines()) > 4096 + 512
