"""Tests `pacebot doctor` on the CPU, with planted faults, and on machines that lack a prerequisite."""

import re
import shutil
from ctypes.util import find_library
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bot.cli.doctor import checks
from bot.cli.doctor.families import kernel_families
from bot.cli.main import app
from runners.host.machine import Target
from tests.support.amd_machine import MI250, install
from tests.support.project import ROOT
from tests.support.terminal import too_wide

NOT_RUN_ON_AMD = "compile, but have not been run on AMD hardware"


@pytest.fixture
def run(project, tmp_path, monkeypatch):
    """In this process, on a machine with no GPU. Gives the exit status and the report."""
    install(monkeypatch, tmp_path / "root")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(project.root)  # the doctor would ask this checkout's own remotes

    def run(*arguments):
        done = CliRunner().invoke(app, ["doctor", *arguments], catch_exceptions=False)
        return done.exit_code, done.stdout

    return run


def verdicts(report):
    return re.findall(r"^  (\w.*?) +(?:fp32|fp16|bf16|int8) .*(PASSED|FAILED)$", report, re.MULTILINE)


@pytest.mark.slow
def test_a_narrow_terminal_gets_every_family_and_its_result(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    status, report = run()
    assert (status, too_wide(report, 40), report.count("PASSED")) == (0, [], len(kernel_families(Target.CPU)))


def test_every_family_passes_on_the_cpu_and_the_other_targets_say_why_not(run):
    status, report = run()
    assert (status, verdicts(report)) == (0, [(family.name, "PASSED") for family in kernel_families(Target.CPU)])
    assert re.match(r"python 3.*, onnxruntime .*\ngit: \d.*\ncache: .* free\n", report)
    assert re.search(r"\n  It compiles for \S+, with (AVX|SSE|NEON)\S* vectors and the dot products \w", report)
    for words in "No GPU 0 for --target cuda", "No GPU 0 for --target rocm", NOT_RUN_ON_AMD:
        assert words in report


def test_a_wrong_kernel_a_crash_and_a_kernel_that_is_not_reached_each_cost_their_own_line(run, tmp_path, monkeypatch):
    def plant(file, old, new):
        text = (tmp_path / "copy" / file).read_text()
        assert old in text
        (tmp_path / "copy" / file).write_text(text.replace(old, new))

    for package in "bot", "compiler", "launcher", "runners":
        shutil.copytree(ROOT / package, tmp_path / "copy" / package)
    plant("compiler/codegen/formulas.py", "1 - 2 / (_exp(x * 2) + 1)", "1 - 2 / (_exp(x * 2.01) + 1)")
    plant("compiler/cpu/runtime.py", "= data\n", "= data if data.shape != (5, 3000) else ctypes.string_at(0)\n")
    monkeypatch.setattr(checks, "WORKER", (tmp_path / "copy/launcher/start.py", checks.WORKER[1]))
    wrong, crashing, sound = kernel_families(Target.CPU)[:3]
    monkeypatch.setattr(checks, "kernel_families", lambda _: [wrong, crashing, sound, replace(sound, kind="pool")])

    status, report = run("--target=cpu")

    assert [verdict for _, verdict in verdicts(report)] == ["FAILED", "FAILED", "PASSED", "FAILED"]
    assert status == 1
    for words in "Segmentation fault", "so pool was not checked", "3 of 4 failed":
        assert words in report


def test_each_fault_of_the_install_comes_with_its_way_out(run, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "check_target", lambda target, *_: checks.TargetCheck(target))
    sound = run("--target=cpu")[1]
    (tmp_path / "numba-0.99.dist-info").mkdir()
    (tmp_path / "numba-0.99.dist-info/METADATA").write_text("Name: numba\nVersion: 0.99\n")
    (tmp_path / "compiler.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platform.python_version", lambda: "3.15.0")
    faulty = run("--target=cpu")[1]
    for words in "Python is not supported. Reinstall", "but has 0.99. Install", f"finds {tmp_path}/compiler.py. Only":
        assert words in faulty
    assert not re.search("not supported|It needs|import compiler", sound)


def test_a_crash_in_finding_the_device_fails(run, tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text("import os; print('last words'); os.abort()")
    monkeypatch.setattr(checks, "WORKER", [tmp_path / "worker.py"])
    status, report = run()
    assert (status, "Aborted" in report, "last words" in report) == (1, True, True)


@pytest.mark.skipif(bool(find_library("amdhip64")) or Path("/opt/rocm").exists(), reason="this machine has ROCm")
def test_an_amd_card_without_its_library_is_told_what_to_install(run, tmp_path, monkeypatch):
    install(monkeypatch, tmp_path / "root", MI250)
    monkeypatch.delenv("ROCM_PATH", raising=False)
    status, report = run("--target=rocm")
    assert status == 2
    for words in "rocm: AMD GPU 740c (gfx90a", "Install AMD's package rocm-hip-runtime", NOT_RUN_ON_AMD:
        assert words in report


def test_no_git_and_no_cache_are_each_an_error(run, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with monkeypatch.context() as patch:
        patch.setenv("PACEBOT_CACHE", str(tmp_path / "file/cache"))
        status, report = run()
    assert (status, "(Not a directory), so no kernel was run. Set PACEBOT_CACHE" in report) == (2, True)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("bot.cli.doctor.checks.check_target", lambda target, *_: checks.TargetCheck(target))
    status, report = run()
    assert (status, report.splitlines()[1]) == (2, "git: not found on the PATH. Install it.")
    assert "perf: cannot name a red row's functions, as perf is not installed. Install Debian's" in report


def test_each_remote_is_asked_as_a_reproduce_command_would_ask_it(run, project, tmp_path, monkeypatch):
    assert "this clone has no remote" in run("--target=rocm")[1]

    project.git("remote", "add", "origin", str(project.root))
    project.git("remote", "add", "gone", str(tmp_path / "gone"))
    monkeypatch.setattr("runners.subjects.environments.find_spec", lambda _: None)
    report = run("--target=rocm")[1]
    assert re.findall(r"reproduce: the remote (\w+) (answers|does not)", report) == [
        ("origin", "answers"),
        ("gone", "does not"),
    ]
    assert "Install python3-venv" in report

    monkeypatch.chdir(tmp_path)
    assert "in no git repository" in run("--target=rocm")[1]
