"""The host's figures, against readings taken another way."""

import os
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from rankwatch_agent import host, mounts
from rankwatch_agent.sampler import node_id
from tests.support.waiting import program, wait_for

MIB = 1 << 20


def meminfo(name):
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:")) * 1024


def test_memory_agrees_with_meminfo():
    assert host.host_memory().total_bytes == meminfo("MemTotal")

    def agrees():
        used = meminfo("MemTotal") - meminfo("MemAvailable")
        return abs(host.host_memory().used_bytes - used) < MIB

    wait_for(agrees, what="a moment in which memory use stands still")


def test_shm_agrees_with_df():
    def agrees():
        command = [program("df"), "-B1", "--output=size,used,avail", "/dev/shm"]
        figures = subprocess.check_output(command, text=True, timeout=30).split()[-3:]
        shm = mounts.read_fill(os.getpid(), "/dev/shm").filesystem
        return [shm.total_bytes, shm.used_bytes, shm.free_bytes] == list(map(int, figures))

    wait_for(agrees, what="a moment in which /dev/shm stands still")


def test_cpu_is_unknown_at_first_and_then_includes_our_own_work():
    meter = host.CpuMeter()
    began = time.monotonic()
    first = host.host_cpu(meter)
    assert not first.HasField("used_cores")
    assert first.core_count == os.sysconf("SC_NPROCESSORS_ONLN")
    enough = time.thread_time() + 0.3
    while time.thread_time() < enough:
        pass
    cores = host.host_cpu(meter).used_cores
    assert 0.2 / (time.monotonic() - began) <= cores <= first.core_count


def test_the_meter_divides_cpu_time_by_spans_that_are_long_enough(monkeypatch):
    moments = iter([10.0, 10.01, 12.0, 12.05, 13.0])
    monkeypatch.setattr(host, "time", SimpleNamespace(monotonic=lambda: next(moments)))
    meter, seen = host.CpuMeter(), []
    for cpu_seconds in (100, 100.5, 103, 104, 102):
        meter.update(cpu_seconds)
        seen.append(meter.cores)
    assert seen == [None, None, pytest.approx(1.5), pytest.approx(1.5), 0]


def test_a_nodes_id_follows_its_machine_and_name(tmp_path, monkeypatch):
    monkeypatch.setattr("rankwatch_agent.sampler.MACHINE_ID", tmp_path / "machine-id")
    without = node_id("a")
    (tmp_path / "machine-id").write_text("0123\n")
    assert node_id("a") == node_id("a")
    assert len({without, node_id("a"), node_id("b")}) == 3
