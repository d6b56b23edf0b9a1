"""Runs Pacebot as on a Mac: on Linux with its extras switched off in every process, or else on the real thing."""

import os
import sys
from pathlib import Path

import pytest

from bot.core.formats import result_file
from bot.core.formats.result import PEAK_MEMORY, Speed
from runners.host import system
from runners.subjects.harnesses.executables import executables, is_compiled_with
from tests.support.project import ROOT, adapter, chain_model, is_alive, rows, says, wait_until

MACOS = ROOT / "tests/support/macos"
NOTE = "On macOS, timing is not pinned to cores, and unchanged rows are timed too."
MB = 10**6


@pytest.fixture
def mac(project, tmp_path, monkeypatch):
    """The temporary folder and the cache are behind a symbolic link, as /tmp and /var are there."""
    (tmp_path / "var").symlink_to(tmp_path / "tmp")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "var"))
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path / "var/cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if system.IS_LINUX:
        monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{MACOS}")
        monkeypatch.setenv("PATH", f"{MACOS}/bin:{os.environ['PATH']}")
        (tmp_path / "REPO").symlink_to("repo")
    return project


def compare(project, *arguments):
    """Return the result, and the report on one line."""
    done = project.pacebot("compare", "--json", file := project.root.parent / "result.json", *arguments)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stdout + done.stderr
    return result_file.read(file), " ".join(done.stdout.split())


def peak_memory(side):
    return next(metric.value for metric in side.metrics if metric.name == PEAK_MEMORY)


def test_a_row_that_linux_would_prove_unchanged_is_timed_unpinned_and_leaves_no_process(mac, tmp_path):
    """The sleeper leaves the worker's session and is orphaned, so only its environment shows whose it is."""
    sleeper = (
        "import os, time; os.setsid(); (pid := os.fork()) and (print(pid, flush=True), os._exit(0)); time.sleep(300)"
    )
    load = f"subprocess.run([sys.executable, '-S', '-c', {sleeper!r}], stdout=open({str(tmp_path / 'pids')!r}, 'a'))"
    mac.start_with(adapter(load=load, extra="proof = 'one artefact'"))
    mac.commit({"README.md": "New"})
    result, report = compare(mac, "--budget", "1s")
    (row,) = result.rows
    assert row.pairs and not row.is_unchanged and NOTE in report
    assert (result.machine.cpu[:7], result.machine.pinned_cores) == ("Apple M", ())
    assert 10 * MB < peak_memory(row.head) < 500 * MB
    wait_until(lambda: not any(map(is_alive, (tmp_path / "pids").read_text().split())))


@pytest.mark.slow
def test_a_command_runs_its_own_code_whatever_the_case_of_the_path_to_it(mac, tmp_path, monkeypatch):
    (finder := tmp_path / "find.py").write_text(f"import sys; sys.path.append('{tmp_path}/REPO/deep'); import speed")
    monkeypatch.setenv("PATH", f"{tmp_path}/REPO/tools:{os.environ['PATH']}")
    settings = "[subject]\ncommand = ['sh', '-c']\n" + rows("module", keys=f"args = ['python {finder}']")
    settings += rows("program", keys="args = ['speed']")
    for seconds in (1, 2):
        module = f"import os; os.system({says(seconds)!r})"
        mac.write({"pacebot.toml": settings, "deep/speed.py": module, "tools/speed": f"#!/bin/sh\n{says(seconds)}"})
        (mac.root / "tools/speed").chmod(0o755)
        mac.commit()
    result, _ = compare(mac)
    assert [(row.speed, row.rate_change) for row in result.rows] == [(Speed.SLOWER, -0.5)] * 2
    assert 5 * MB < peak_memory(result.rows[0].head) < 200 * MB


@pytest.mark.slow
def test_a_build_is_made_again_when_a_tool_changes(mac, tmp_path, monkeypatch):
    (tool := tmp_path / "tools/generate").parent.mkdir()
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    settings = "[subject]\nsetup = 'generate > built'\ncommand = ['sh', 'built']\n"
    mac.commit({"pacebot.toml": settings + rows("one")})
    for seconds in (1, 2):
        tool.write_text(f"#!/bin/sh\ncat <<'END'\n{says(seconds)}\nEND")
        tool.chmod(0o755)
        assert compare(mac, "HEAD", "HEAD")[0].rows[0].pairs[0].head[0] == seconds


def test_a_mach_o_program_is_found_but_not_a_library(tmp_path):
    for name in ("bench", "libbenchmark.1.dylib"):
        (tmp_path / name).write_bytes(0xFEEDFACF.to_bytes(4, "little") + b"benchmark_filter")
        (tmp_path / name).chmod(0o755)
    assert [path.name for path in executables(tmp_path) if is_compiled_with(path, b"benchmark_filter")] == ["bench"]


@pytest.mark.slow
def test_pytests_processes_take_turns_and_a_red_row_says_why_it_has_no_profile(mac, monkeypatch):
    monkeypatch.delenv("PACEBOT_PROFILE_SECONDS")
    settings = "[subject]\nharness = 'pytest-benchmark'\nsetup = 'true'\n"
    mac.commit({"pacebot.toml": settings, "test_a.py": "from a import f\ndef test_f(benchmark): benchmark(f)"})
    for count in (1000, 5000):
        mac.commit({"a.py": f"def f(): sum(range({count}))"})
    result, report = compare(mac)
    assert [(row.name, row.speed) for row in result.rows] == [("test_a.py::test_f", Speed.SLOWER)]
    assert len(result.rows[0].pairs[0].head) > 1 and "py-spy needs root on macOS" in report


@pytest.mark.slow
def test_the_demo_finds_its_slowdown(mac):
    report = " ".join(mac.pacebot("demo").stdout.split())
    assert "1 of 1 model is slower" in report and NOTE in report


@pytest.mark.slow
def test_a_model_verifies_and_the_doctor_says_what_is_missing(mac):
    chain_model(mac.root / "model.onnx")
    for action in ("verify", "perf"):
        done = mac.pacebot("model", action, "model.onnx", "--threads", 2)
        assert done.returncode == 0, done.stderr
    done = mac.pacebot("doctor", "--target", "cpu")
    report = " ".join(done.stdout.split())
    assert done.returncode == 0 and NOTE in report and "perf exists only on Linux" in report, report + done.stderr
