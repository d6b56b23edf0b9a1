"""Tests that a container's limits are read and honoured, on copies of the kernel's files."""

import os

import psutil
import pytest

from bot.report import markdown
from compiler.host import build_cores
from runners.host import cgroups, resources
from runners.models import reference
from runners.process.limited import default_memory_limit
from tests.support.cgroups import install
from tests.support.project import adapter, chain_model, rows, says

GIB = 2**30
V2_MEMORY = {
    "memory.max": 4 * GIB,
    "memory.high": "max",
    "memory.current": 9000,
    "memory.stat": "anon 1000\nfile 6000\nshmem 2000\nactive_file 1500\ninactive_file 2500\nslab_reclaimable 2000",
}
V1_MEMORY = {
    "memory.limit_in_bytes": 4 * GIB,
    "memory.usage_in_bytes": 7000,
    "memory.stat": f"hierarchical_memory_limit {4 * GIB}\ntotal_active_file 1500\ntotal_inactive_file 2500",
}
V2_CPU = {"cpu.max": "250000 100000", "cpu.stat": "nr_periods 90\nnr_throttled 7"}
V1_CPU = {"cpu.cfs_quota_us": 125000, "cpu.cfs_period_us": 50000, "cpu.stat": "nr_periods 90\nnr_throttled 7"}
V2_FREE = {"memory.max": "max", "cpu.max": "max 100000"}
V1_FREE = {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


# Each allows 2.5 cores and 4 GiB, of which 3000 bytes cannot be freed.
LAYOUTS = {
    "v2 in a container": ("0::/", {"": "/"}, V2_CPU | V2_MEMORY),
    "v2 with the limits on an ancestor": (
        "0::/runner/job",
        {"": "/"},
        under("runner", V2_CPU | V2_MEMORY) | under("runner/job", V2_FREE),
    ),
    "v2 with looser limits on an ancestor": (
        "0::/runner/job",
        {"": "/"},
        under("runner", {"cpu.max": "800000 100000", "memory.max": 5 * GIB}) | under("runner/job", V2_CPU | V2_MEMORY),
    ),
    "v2 with a throttling limit": (
        "0::/",
        {"": "/"},
        V2_CPU | V2_MEMORY | {"memory.max": "max", "memory.high": 4 * GIB},
    ),
    "v1 in a container": (
        "4:memory:/docker/abc\n3:cpuset:/other\n2:cpu,cpuacct:/docker/abc\n0::/",
        {"memory": "/docker/abc", "cpu": "/docker/abc"},
        under("memory", V1_MEMORY) | under("cpu", V1_CPU),
    ),
    "v1 with a quota on an ancestor": (
        "4:memory:/a\n2:cpu:/a/b",
        {"memory": "/", "cpu": "/"},
        under("memory/a", V1_MEMORY) | under("cpu/a", V1_CPU) | under("cpu/a/b", V1_FREE) | under("cpu", V1_FREE),
    ),
    "v1 in a group inside a container": (
        "4:memory:/docker/abc/job\n2:cpu:/docker/abc/job",
        {"memory": "/docker/abc", "cpu": "/docker/abc"},
        under("memory/job", V1_MEMORY) | under("cpu/job", V1_CPU),
    ),
    "v1 with a limit on a hidden ancestor": (
        "4:memory:/pod/abc\n2:cpu:/pod/abc",
        {"memory": "/pod/abc", "cpu": "/pod/abc"},
        under("memory", V1_MEMORY | {"memory.limit_in_bytes": 2**63 - 4096}) | under("cpu", V1_CPU),
    ),
}


@pytest.fixture
def contain(tmp_path, monkeypatch):
    return lambda *layout: install(monkeypatch, tmp_path / "kernel", *layout)


@pytest.fixture
def large_machine(monkeypatch):
    memory = psutil.virtual_memory()._replace(total=256 * GIB, available=200 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_tightest_limits_apply(contain, large_machine, name):
    contain(*LAYOUTS[name])
    assert (cgroups.cpu_quota(), cgroups.throttled_periods(), resources.core_count()) == (2.5, 7, 3)
    assert (resources.memory_capacity(), resources.available_memory()) == (4 * GIB, 4 * GIB - 3000)
    assert (default_memory_limit(), build_cores()) == (3 * GIB, [0, 1, 2])


@pytest.mark.parametrize("layout", [("0::/", {}, {}), ("0::/", {"": "/"}, V2_FREE), ("0::/a", {"": "/b"}, V2_CPU)])
def test_without_limits_the_whole_machine_counts(contain, large_machine, layout):
    contain(*layout)
    assert (resources.memory_capacity(), resources.available_memory()) == (256 * GIB, 200 * GIB)
    assert (cgroups.cpu_quota(), cgroups.throttled_periods(), resources.core_count()) == (None, 0, 64)


@pytest.mark.parametrize(("limit", "processes"), [("max", 64), (4 * GIB, 4), (GIB // 2, 1)])
def test_kernels_are_built_in_as_many_processes_as_memory_allows(contain, large_machine, limit, processes):
    contain("0::/", {"": "/"}, V2_FREE | {"memory.max": limit})
    assert len(build_cores()) == processes


def test_the_reference_keeps_to_the_quota(contain, large_machine, tmp_path):
    contain(*LAYOUTS["v2 in a container"])
    chain_model(tmp_path / "model.onnx")
    session = reference._open_session(tmp_path / "model.onnx", prepacks=True)
    assert session.get_session_options().intra_op_num_threads == 3


@pytest.mark.parametrize("step", ["load", "run"])
def test_the_report_says_when_the_timing_was_throttled(project, contain, step):
    statistics = contain("0::/", {"": "/"}, {"cpu.max": "50000 100000"}) / "cpu.stat"
    throttle = f"Path({str(statistics)!r}).write_text(f'nr_throttled {{time.time_ns()}}')"
    project.start_with(adapter(**{step: throttle}))
    comment = markdown.single_result_comment(project.compare("HEAD", "HEAD"))
    assert ("CPU quota of 0.5 throttled 1 of 1 pairs" in comment) == ("Give it 2 CPUs" in comment) == (step == "run")


def test_a_build_gets_the_quota_and_a_command_is_seen_to_be_throttled(project, contain):
    statistics = contain("0::/", {"": "/"}, {"cpu.max": "50000 100000"}) / "cpu.stat"
    statistics.write_text("nr_throttled 1")
    subject = "[subject]\nsetup = 'test $PACEBOT_CORES = 1'\ncommand = ['sh', 'run']\n"
    project.commit({"pacebot.toml": subject + rows("one"), "run": f"printf 1 >> '{statistics}'; {says(1)}"})
    assert any("throttled 1 of 1 pairs" in note for note in project.compare("HEAD", "HEAD").notes)
