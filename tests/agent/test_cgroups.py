"""Limits, use, pressure and OOM counts, from made-up /proc and cgroup trees."""

import contextlib
import os

import pytest

from rankwatch_agent.cgroups import Cgroups, read_pressure
from rankwatch_agent.host import applicable_memory
from rankwatch_agent.processes import ProcessTable
from rankwatch_agent.sampler import Sampler
from rankwatch_protos.v1.node_pb2 import (
    MEMORY_SOURCE_CGROUP_V1,
    MEMORY_SOURCE_CGROUP_V2,
    MEMORY_SOURCE_HOST,
    Memory,
    MemoryPressure,
)

GIB = 1 << 30
PID = 77
V1_UNLIMITED = 9223372036854771712
PRESSURE = (
    "some avg10=12.50 avg60=3.00 avg300=1.00 total=9\nfull avg10=4.25 avg60=1.00 avg300=0 total=3\n"
)
HOST = Memory(
    total_bytes=64 * GIB,
    used_bytes=9 * GIB,
    source=MEMORY_SOURCE_HOST,
    pressure=MemoryPressure(some_percent=1, full_percent=0.5),
)


class Tree:
    def __init__(self, folder):
        self.folder = folder
        self.mounts = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(f"{text}\n")

    def mount(self, point, filesystem, root="/"):
        point = str(self.folder / point).replace(" ", r"\040")
        self.mounts.append(f"30 22 0:26 {root} {point} rw,nosuid shared:9 - {filesystem}")

    def group(self, path, **files):
        for name, text in files.items():
            self.write(f"{path}/memory.{name}", text)

    def cgroups(self, membership, pid=PID):
        self.write("proc/self/mountinfo", "\n".join(self.mounts))
        self.write(f"proc/{pid}/cgroup", membership)
        return Cgroups(proc=self.folder / "proc")

    def of(self, membership):
        return self.cgroups(membership).of(PID)


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def v2(tree):
    tree.mount("v2", "cgroup2 cgroup2 rw,nsdelegate")
    return tree


@pytest.fixture
def v1(v2):
    v2.mount("cpu", "cgroup cgroup rw,cpu,cpuacct")
    v2.mount("v1", "cgroup cgroup rw,memory")
    return v2


def test_v2_use_leaves_out_droppable_cache(v2):
    stat = f"anon 5\nactive_file 7\ninactive_file {GIB - 7}"
    v2.group("v2/pod", max=8 * GIB, current=3 * GIB, stat=stat, pressure=PRESSURE.strip())
    assert applicable_memory(HOST, v2.of("0::/pod")) == Memory(
        total_bytes=8 * GIB,
        used_bytes=2 * GIB,
        source=MEMORY_SOURCE_CGROUP_V2,
        pressure=MemoryPressure(some_percent=12.5, full_percent=4.25),
    )


def test_v1_wins_on_a_hybrid_machine_and_takes_the_hosts_pressure(v1):
    stat = f"inactive_file 1\ntotal_inactive_file {GIB}"
    v1.group("v1", limit_in_bytes=V1_UNLIMITED, usage_in_bytes=20 * GIB)
    v1.group("v1/job", limit_in_bytes=4 * GIB, usage_in_bytes=4 * GIB, stat=stat)
    assert applicable_memory(HOST, v1.of("0::/\n5:cpu,cpuacct:/\n4:memory:/job")) == Memory(
        total_bytes=4 * GIB,
        used_bytes=3 * GIB,
        source=MEMORY_SOURCE_CGROUP_V1,
        pressure=HOST.pressure,
    )


@pytest.mark.parametrize(
    ("outer", "inner", "limit", "used"),
    [(8, "max", 8, 6), (8, 16, 8, 6), (16, 8, 8, 2), (8, 8, 8, 6), ("max", 8, 8, 2)],
)
def test_the_tightest_limit_comes_with_its_own_use(v2, outer, inner, limit, used):
    v2.group("v2/pod", max=outer, current=6)
    v2.group("v2/pod/box", max=inner, current=2)
    memory = v2.of("0::/pod/box").tightest()
    assert (memory.total_bytes, memory.used_bytes) == (limit, used)


@pytest.mark.parametrize("limit", ["max", 64 * GIB, 128 * GIB, V1_UNLIMITED])
def test_a_limit_that_ram_reaches_first_does_not_apply(v2, limit):
    v2.group("v2/pod", max=limit, current=GIB)
    assert applicable_memory(HOST, v2.of("0::/pod")) == HOST


def test_a_container_mounts_only_its_own_part(tree):
    tree.mount("v1", "cgroup cgroup ro,memory", root="/docker/abc")
    tree.group("v1", limit_in_bytes=GIB, usage_in_bytes=5)
    assert tree.of("4:memory:/docker/abc").tightest().total_bytes == GIB
    assert tree.of("4:memory:/docker/abcd") is None


def test_another_containers_cgroup_is_read_through_its_root(v2):
    v2.group("v2", max=GIB, current=1)
    assert v2.of("0::/../other") is None
    v2.group(f"proc/{PID}/root/sys/fs/cgroup", max=2 * GIB, current=7)
    assert v2.of("0::/../other").tightest().total_bytes == 2 * GIB


@pytest.mark.parametrize("name", ["with space", "a:b", "form\ffeed", "line\u2028break", "c\rr"])
def test_awkward_names_of_mounts_and_groups(tree, name):
    tree.mount(name, "cgroup2 cgroup2 rw", root=f"/{name}".replace(" ", r"\040"))
    tree.group(f"{name}/{name}", max=GIB, current=1)
    assert tree.of(f"0::/{name}/{name}").tightest().total_bytes == GIB


def test_a_process_that_has_gone_has_no_cgroup(v2):
    assert v2.cgroups("0::/").of(PID + 1) is None


def test_v2_counts_kills_in_the_nearest_group_with_the_controller(v2):
    v2.group("v2/pod", events="oom 9\noom_kill 3\noom_group_kill 1")
    v2.write("v2/pod/leaf/cgroup.procs", PID)
    assert v2.of("0::/pod/leaf").oom_kill_count() == 3


def test_v1_counts_kills_only_in_the_victims_group(v1):
    v1.group("v1", oom_control="oom_kill_disable 0\nunder_oom 0\noom_kill 0")
    v1.group("v1/new", oom_control="oom_kill_disable 0\nunder_oom 0\noom_kill 2")
    v1.group("v1/old", oom_control="oom_kill_disable 0\nunder_oom 0")
    assert v1.of("4:memory:/new").oom_kill_count() == 2
    assert v1.of("4:memory:/old").oom_kill_count() is None


@pytest.mark.parametrize("text", ["", "\n", "some avg10=1.00\n", "some\nfull\n", "some a\nfull b"])
def test_pressure_that_is_not_given_is_unknown(tmp_path, text):
    (tmp_path / "pressure").write_text(text)
    assert read_pressure(tmp_path / "pressure") is None
    assert read_pressure(tmp_path / "missing") is None


class NoRay(ProcessTable):
    def scan(self):
        pass


@pytest.mark.parametrize("membership", ["0::/unmounted", "0::/without-use"])
def test_a_limit_that_cannot_be_read_is_named_as_a_blind_spot(v2, membership):
    v2.group("v2/without-use", max=1 << 20)
    with contextlib.closing(Sampler("n", NoRay(), v2.cgroups(membership, os.getpid()))) as sampler:
        node = sampler.sample()
    assert node.memory == node.host_memory
    assert [spot for spot in node.blind_spots if spot != node.ray_error] == [
        f"can't read the cgroup of pid {os.getpid()}: a lower memory limit may apply"
    ]
