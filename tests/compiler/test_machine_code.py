"""Checks that kernels build in subprocesses, and in this process when none can start."""

import time

from compiler import machine_code
from tests.compiler.models import kinds


def test_kernels_built_by_other_processes_are_the_same(cpu, tmp_path, monkeypatch):
    model = "a = Softmax(x) b = MatMul(a, w) y = Softmax<axis=0>(b)", {"x": (5, 9)}, {"w": (9, 4)}
    here = cpu(*model).fingerprint
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(machine_code, "KERNELS_PER_PROCESS", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for locks that no other test holds
    monkeypatch.setattr(machine_code, "build_cores", lambda: range(2))
    built, schedule_for = [], machine_code.schedule_for

    def once_the_other_has_built_one(target):
        deadline = time.monotonic() + 60
        while not any(tmp_path.glob("cache/compiler/kernel-*")) and time.monotonic() < deadline:
            time.sleep(0.05)
        built.append(target)
        return schedule_for(target)

    monkeypatch.setattr(machine_code, "schedule_for", once_the_other_has_built_one)
    assert cpu(*model).fingerprint == here
    assert 0 < len(built) < len([*tmp_path.glob("cache/compiler/kernel-*")])


def test_a_core_is_claimed_by_one_compilation_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(machine_code, "build_cores", lambda: range(3))
    with machine_code.free_cores(1) as first, machine_code.free_cores(5) as second, machine_code.free_cores(1) as third:
        assert (first, second, third) == (1, 2, 0)


def test_kernels_are_built_here_if_no_other_process_can_start(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(machine_code, "KERNELS_PER_PROCESS", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(machine_code, "build_cores", lambda: range(2))
    monkeypatch.setattr("sys.executable", "")
    assert kinds(cpu("y = Relu(x)", {"x": (3,)})) == ["elementwise operation"]
