"""A harness's benchmarks become rows: how they are found, timed, gated and reported when they change or break."""

import json
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from bot.cli.main import app
from bot.core.errors import UserError
from bot.core.formats.result import Gate, Shard, Speed, Status, Verdict
from bot.judge.merge import merge
from bot.judge.table import judge
from bot.judge.trusted_gate import apply_trusted_gate
from bot.measure.harness.side import HarnessSide
from bot.settings.file import parse_settings
from runners.subjects.harnesses.protocol import Benchmark, Invocation
from runners.subjects.harnesses.registry import HARNESSES
from tests.support.printed_suite import SETTINGS, benchmarks, calls
from tests.support.project import rows, says
from tests.support.suites import SAMPLES, local_suite

__all__ = ["calls"]
pytestmark = pytest.mark.usefixtures("calls")


def change(project, base, head, settings="", **options):
    project.commit({"pacebot.toml": SETTINGS + settings} | base)
    project.commit(head)
    return project.compare("HEAD^", "HEAD", **{"pairs": None} | options)


def speeds(result):
    return {row.name: row.speed for row in result.rows}


def test_only_the_open_benchmark_gets_further_pairs(project, calls):
    result = change(project, benchmarks(a=1, b=1, c=1), benchmarks(a=1, b=1.2, c=1))
    assert (result.verdict, speeds(result)) == (Verdict.FAIL, {"a": "same", "b": "slower", "c": "same"})
    assert [names for _, names in calls()] == [["a", "b", "c"]] * 8 + [["b"]] * 10
    pairs = [(first, second) for (first, _), (second, _) in zip(calls()[:8:2], calls()[1:8:2], strict=True)]
    assert set(pairs[:2]) == set(pairs[2:]) == {("base", "head"), ("head", "base")}
    assert {(row.shows_time, row.process_group, row.gate.threshold) for row in result.rows} == {(True, "a", 0.1)}
    assert result.rows[1].reproduce[4:6] == ("--row", "b")


def test_a_harness_that_starts_quickly_alternates_within_a_pair(project, calls, monkeypatch):
    monkeypatch.setattr(HARNESSES["printed"], "usual_seconds", 8000)
    monkeypatch.setattr("bot.measure.harness.chunks.MAX_SIDE_SECONDS", 1000)
    result = change(project, benchmarks(a=1, b=1), {}, pairs=1)
    sides = "".join(side[0] for side, names in calls() if names == ["a"])
    assert sides in ("bhhb" * 4, "hbbh" * 4)
    assert [(len(row.pairs[0].base), row.process_group) for row in result.rows] == [(8, None)] * 2


def test_a_start_up_that_the_listing_hid_makes_the_chunks_larger(project, calls, monkeypatch):
    monkeypatch.setattr(HARNESSES["printed"], "usual_seconds", 8000)
    monkeypatch.setattr("bot.measure.harness.chunks.MAX_SIDE_SECONDS", 1000)
    monkeypatch.setattr("bot.measure.harness.chunks.MAX_ROUNDS", 1)
    execute = HarnessSide.execute

    def slowly(self, invocation, *rest):
        finished = execute(self, invocation, *rest)
        self.startup.record_process(invocation, 20_000 if invocation.timed else 1)
        return finished

    monkeypatch.setattr(HarnessSide, "execute", slowly)
    result = change(project, benchmarks(a=1, b=1, c=1), {})
    assert [names for _, names in calls()] == [["a"]] * 2 + [["a", "b", "c"]] * 8
    assert [len(row.pairs) for row in result.rows] == [4] * 3


@pytest.mark.parametrize(
    ("base", "head", "speed", "verdict"),
    [
        (None, 1, Speed.NEW, Verdict.OK),
        (1, None, Speed.REMOVED, Verdict.REVIEW),
        (1, "echo skipped", Speed.REMOVED, Verdict.REVIEW),
        ("echo skipped", 1, Speed.NEW, Verdict.OK),
        ("echo skipped", "echo skipped", Speed.SKIPPED, Verdict.OK),
        (1, "echo failed", Speed.ERROR, Verdict.FAIL),
        (None, "echo failed", Speed.ERROR, Verdict.FAIL),
        ("echo failed", 1, Speed.NEW, Verdict.REVIEW),
        ("echo failed", "echo failed", Speed.ERROR, Verdict.REVIEW),
        (1, "[ -e ran ] && echo skipped || echo 1; touch ran", Speed.ERROR, Verdict.FAIL),
    ],
)
def test_a_benchmark_that_comes_goes_or_breaks_leaves_the_others_alone(project, base, head, speed, verdict):
    result = change(project, *(benchmarks(a=1, **({} if x is None else {"x": x})) for x in (base, head)))
    assert (speeds(result), result.verdict) == ({"a": Speed.SAME, "x": speed}, verdict)
    assert len(result.rows[1].pairs) == 4 or speed is not Speed.NEW


def test_a_benchmark_that_hangs_costs_only_its_own_row(project):
    hanging = benchmarks(a=1, b="sleep 600", c=1)
    result = change(project, benchmarks(a=1, b=1, c=1), hanging, rows("*", keys='timeout = "2s"'))
    assert speeds(result) == {"a": "same", "b": "error", "c": "same"}
    assert result.rows[1].head.message.startswith("Timed out after 2 s")


@pytest.mark.parametrize(
    ("broken", "message"),
    [({"benchmarks": None}, "Could not list the head's"), ({"build.sh": "echo no; exit 1"}, "The head did not build")],
)
def test_a_head_without_a_working_suite_fails_every_row(project, broken, message):
    result = change(project, benchmarks(a=1, b=1), broken)
    assert (result.verdict, speeds(result)) == (Verdict.FAIL, {"a": "error", "b": "error"})
    assert all(row.head.message.startswith(message) and row.base.status is Status.RAN for row in result.rows)
    assert project.compare("HEAD", "HEAD^").verdict is Verdict.REVIEW
    with pytest.raises(UserError, match=message):
        project.compare("HEAD", "HEAD")


def test_an_empty_suite_is_an_error(project):
    with pytest.raises(UserError, match="found no benchmarks"):
        change(project, benchmarks(), {})


def test_each_side_gets_the_usual_build_and_a_base_without_settings_gets_the_heads(project):
    project.commit({"build.sh": "cp source benchmarks", "source": "a echo 1\n"})
    project.write({"pacebot.toml": SETTINGS, "source": "a echo 2\n"})
    assert project.compare("HEAD").rows[0].rate_change == -0.5


def test_a_compiled_program_that_both_sides_share_is_refused(project, tmp_path, monkeypatch):
    def discover(suite):
        return [Benchmark("a", program=Invocation(suite.command, suite.checkout))]

    monkeypatch.setattr(HARNESSES["printed"], "language", "native")
    monkeypatch.setattr(HARNESSES["printed"], "discover", discover)
    assert speeds(change(project, benchmarks(a=1), {}, 'command = ["/usr/bin/nice", "./benchmarks"]')) == {"a": "same"}
    with pytest.raises(UserError, match=r"Both sides would run .*/build/bench, from outside their checkouts"):
        change(project, {}, {}, f'command = ["{tmp_path}/build/bench"]')


def test_an_installed_llama_bench_needs_a_model_from_the_checkout(project, tmp_path, monkeypatch):
    line = {"build_commit": "", "model_filename": "MODEL", "n_prompt": 8, "n_gen": 0, "samples_ns": [1e9]}
    program = tmp_path / "programs/llama-bench"
    program.parent.mkdir()
    program.write_text(f"""#!/bin/sh\necho '{json.dumps(line)}' | sed "s|MODEL|$(printenv MODEL)|"\n""")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")

    def compare(model):
        monkeypatch.setenv("MODEL", model)
        settings = f'[subject]\nharness = "llama-bench"\ncommand = ["llama-bench", "-m", "{model}"]\n'
        return change(project, {"pacebot.toml": settings, "a.gguf": ""}, {})

    assert speeds(compare("a.gguf")) == {"a pp8": "same"}
    with pytest.raises(UserError, match="Both sides would run llama-bench"):
        compare("/models/a.gguf")


def test_pytest_imports_each_sides_code_and_not_the_working_trees(project, monkeypatch):
    for name, value in (SAMPLES["pytest-benchmark"].environment() | {"PYTHONPATH": project.root / "src"}).items():
        monkeypatch.setenv(name, str(value))
    test = "import work\ndef test_a(benchmark):\n    benchmark(int)\n    benchmark.extra_info['size'] = work.SIZE\n"
    base = {"tests/test_a.py": test, "src/work/__init__.py": "SIZE = 1"}
    base["pacebot.toml"] = PYTEST
    (row,) = change(project, base, {"src/work/__init__.py": "SIZE = 2"}, pairs=1).rows
    assert (row.name, [(each.base, each.head) for each in row.metrics]) == ("tests/test_a.py::test_a", [(1, 2)])


PYTEST = f'[subject]\nharness = "pytest-benchmark"\npython = "{sys.executable}"'
LOGGED = """
import os, pytest

@pytest.mark.parametrize("name", "ab")
def test_logged(benchmark, name):
    def log():
        with open(os.environ["CALLS"], "a") as file:
            print(os.path.basename(os.getcwd()), name, file=file)
    benchmark.pedantic(log, rounds=16 if name == "a" else 1)
"""
EXCLUSIVE = """
import fcntl, os

def test_exclusive(benchmark):
    with open(os.environ["CALLS"]) as file:
        fcntl.flock(file, fcntl.LOCK_EX | FLAGS)
        benchmark.pedantic(int)
"""


@pytest.fixture
def with_pytest(monkeypatch):
    monkeypatch.setenv("PATH", SAMPLES["pytest-benchmark"].environment()["PATH"])
    monkeypatch.setattr(HARNESSES["pytest-benchmark"], "usual_seconds", 0.001)


def test_pytests_sides_take_turns_in_blocks_of_rounds(project, calls, with_pytest):
    result = change(project, {"pacebot.toml": PYTEST, "test_a.py": LOGGED}, {}, pairs=1)
    order = "".join(side[0] + name for side, (name,) in calls())
    assert order in ("babahaha" * 8 + "bbhb", "hahababa" * 8 + "hbbb")
    assert [(len(row.pairs[0].base), len(row.pairs[0].head)) for row in result.rows] == [(8, 8), (1, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["fcntl.LOCK_NB", "0"], ids=["fails", "waits"])
def test_sides_that_cannot_be_alive_together_run_apart(project, with_pytest, monkeypatch, flags):
    monkeypatch.setattr("runners.process.turns.IDLE_SECONDS", 0.5)
    result = change(project, {"pacebot.toml": PYTEST, "test_a.py": EXCLUSIVE.replace("FLAGS", flags)}, {}, pairs=1)
    assert [(row.base.status, row.head.status, len(row.pairs)) for row in result.rows] == [("ran", "ran", 1)]


CALL_COUNTS = """
import time

def count_calls(benchmark, pause):
    calls = []
    assert benchmark(lambda: calls.append(time.sleep(pause(len(calls)))) or "result") == "result"
    benchmark.extra_info["calls"] = len(calls)

def test_slow(benchmark):
    count_calls(benchmark, lambda _: 0.2)

def test_slow_at_first(benchmark):
    count_calls(benchmark, lambda earlier: 0 if earlier else 0.2)
"""


def test_pytest_calls_a_slow_function_only_twice(project):
    project.write({"test_a.py": CALL_COUNTS})
    harness, suite = HARNESSES["pytest-benchmark"], local_suite(project.root, SAMPLES["pytest-benchmark"].environment())
    slow, slow_at_first = (each.counters[0].value for each in harness.measure(suite, harness.discover(suite), 0.2))
    assert slow == 2 < slow_at_first


def test_counters_are_metrics(project):
    result = change(project, benchmarks(a="echo 1 10"), benchmarks(a="echo 1 20"))
    metrics = {metric.name: (metric.gated, metric.fails) for metric in result.rows[0].metrics}
    assert (result.verdict, metrics) == (Verdict.FAIL, {"allocs": (True, True), "counter time": (False, False)})


def test_a_row_table_sets_the_gate_of_the_benchmarks_that_it_names_in_the_trusted_job_too(project):
    tables = rows("f[*]", keys='threshold = "40%"') + rows("f[2]", keys='threshold = "5%"') + rows("gg")
    suite = benchmarks(**dict.fromkeys(["f[1]", "f[2]", "f2", "g"], 1))
    result = change(project, suite, {}, tables, pairs=1)
    assert [row.gate.threshold for row in result.rows] == [0.4, 0.05, 0.1, 0.1]
    assert result.notes == ("In pacebot.toml, 'gg' matches no benchmark. Did you mean 'g'?",)
    loosened = replace(result, rows=tuple(replace(row, gate=Gate(0.9)) for row in result.rows))
    trusted = judge(apply_trusted_gate(loosened, parse_settings((SETTINGS + tables).encode())))
    assert [row.gate.threshold for row in trusted.rows] == [0.4, 0.05, 0.1, 0.1]


def test_rows_suites_and_shards_choose_among_the_benchmarks(project, calls):
    suite = benchmarks(**dict.fromkeys(["f[1]", "f[2]", "g"], 1))
    assert [*speeds(change(project, suite, {}, '[suites]\nfs = ["f[*]"]', suite="fs"))] == ["f[1]", "f[2]"]
    assert [*speeds(project.compare("HEAD", rows=("f[2]",)))] == ["f[2]"]
    assert not any("g" in names for _, names in calls())
    shards = [project.compare("HEAD^", "HEAD", pairs=None, shard=Shard(index, 2)) for index in (1, 2)]
    assert ([len(each.rows) for each in shards], merge(shards).verdict) == ([2, 1], Verdict.OK)
    with pytest.raises(UserError, match="No row matches 'h'"):
        project.compare("HEAD", rows=("h",))
    assert [*speeds(project.compare("HEAD", rows=("g", "h"), rows_may_be_absent=True))] == ["g"]
    with pytest.raises(UserError, match="--batch does not apply"):
        project.compare("HEAD", batch=2)


def test_the_budget_leaves_rows_unsure(project):
    result = change(project, benchmarks(a=1), benchmarks(a=2), budget_seconds=1e-6)
    assert (speeds(result), len(result.rows[0].pairs)) == ({"a": "unsure"}, 1)
    assert result.notes == ("The time budget ended with 1 of 1 rows undecided.",)


def test_a_change_from_a_command_to_a_harness_needs_a_review(project):
    command = f"[subject]\ncommand = {json.dumps(['sh', '-c', says(1)])}\n{rows('a', 'old')}"
    result = change(project, {"pacebot.toml": command}, {"pacebot.toml": SETTINGS} | benchmarks(a=1, new=1))
    assert speeds(result) == {"a": "incomparable", "new": "new", "old": "removed"}
    assert speeds(project.compare("HEAD", "HEAD^")) == {"a": "incomparable", "old": "new", "new": "removed"}


PYTHON = "def test_a(\n    benchmark,\n):\n    benchmark(f, 100)\n\n\ndef test_f():\n    assert f(1)\n"


@pytest.mark.parametrize(
    ("name", "old", "new", "is_edit"),
    [
        ("test_a.py", PYTHON, PYTHON.replace("100", "50"), True),
        ("test_a.py", PYTHON, PYTHON.replace("f(1)", "f(2)"), False),
        ("test_a.py", PYTHON, PYTHON.replace("    bench", "    # Why.\n    bench") + PYTHON.replace("_a", "_b"), False),
        ("a_test.go", *(f"func BenchmarkA(b *testing.B) {{\n\tf({size})\n}}\n" for size in (1, 2)), True),
        ("a.cc", *(f"void A(benchmark::State& state)\n{{\n  f({size});\n}}\n" for size in (1, 2)), True),
        ("a.rs", *(f"fn a(c: &mut Criterion) {{\n    f({size});\n}}\n" for size in (1, 2)), True),
    ],
    ids=["python", "another test", "a comment and a new one", "go", "c++", "rust"],
)
def test_an_edited_benchmark_is_compared_but_needs_a_review(project, name, old, new, is_edit):
    result = change(project, benchmarks(a=1) | {name: old}, {name: new})
    assert speeds(result) == {"a": "same"}
    assert (result.edited_benchmarks, result.verdict) == (((name,), "review") if is_edit else ((), "ok"))


def test_the_other_commands_find_the_benchmarks(project, monkeypatch):
    good = project.commit({"pacebot.toml": SETTINGS, ".gitignore": ".pacebot\n"} | benchmarks(a=1))
    project.commit(benchmarks(a=1, b=1))
    monkeypatch.chdir(project.root)

    def pacebot(*arguments):
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return done.exit_code, done.stdout

    assert pacebot("rows")[1].split()[-2:] == ["a", "b"]
    assert (pacebot("record")[0], pacebot("noise")[0], pacebot("nightly")[0]) == (0, 0, 0)
    guilty = project.commit(benchmarks(a=2, b=1))
    project.commit(benchmarks(a=2, b=1, c=1))
    for arguments in (["bisect", good, "HEAD"], ["nightly"]):
        assert guilty[:7] in pacebot(*arguments)[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[subject]\nharness = "prnted"', "Did you mean 'printed'"),
        (SETTINGS + 'adapter = "a.py"', "both `adapter` and `harness`"),
        (SETTINGS + 'command = ["a"]\nverify = ["b"]', "`verify` does not apply to a `harness`"),
        (SETTINGS + 'command = ["a", "{model}"]', "has no placeholder"),
        (SETTINGS + rows("a", keys="args = [1]"), "in row 'a', `args` does not apply to a `harness`"),
    ],
)
def test_a_setting_that_a_harness_would_ignore_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        parse_settings(text.encode())
