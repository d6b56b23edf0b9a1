"""Tests that a row is left untimed only with a proof. No planted change here is large enough for the guard timing."""

import pytest

from bot.core.formats.result import Accuracy, Speed, Status, Verdict
from bot.measure.proof import guard
from bot.report import markdown
from tests.support.project import SUBJECT, adapter, chain_model, rows, says

PROOF = "proof = 'one artefact'"
SETTINGS = SUBJECT + rows("tiny")
# A compiler in small: its cache key reads every source file, and only a cold load imports the lowering.
COMPILER = {
    "bench.py": adapter(
        load="import caching, loop; self.proof = caching.find_or_build()", extra="cache_modules = ['caching']"
    ),
    "caching.py": """
import hashlib, os, pathlib
def find_or_build():
    key = hashlib.sha256(b"".join(map(pathlib.Path.read_bytes, sorted(pathlib.Path().glob("*.py"))))).hexdigest()
    entry = pathlib.Path(os.environ["PACEBOT_CACHE"], key)
    if not entry.exists():
        import lowering
        entry.write_text(lowering.CODE)
    else:
        import loader
    return entry.read_text()
""",
    "lowering.py": "CODE = 'kernel'",
    "loader.py": "COPIES = 1",
    "loop.py": "SPINS = 1",
}


@pytest.fixture
def compare(project, capfd, monkeypatch):
    """Returns the row and the log. The guard timing accepts anything, so only the proof can object."""
    monkeypatch.setattr(guard, "MIN_MARGIN", 1e9)

    def run(base, change, **options):
        project.commit({"pacebot.toml": SETTINGS, "README.md": "Old", "knob.txt": "1"} | base)
        project.commit(change)
        result = project.compare(**{"may_skip": True, "pairs": 0} | options)
        return result, " ".join(capfd.readouterr().err.split())

    return run


def proven(**parts):
    return {"bench.py": adapter(extra=PROOF, **parts)}


def later(statement):
    return proven(run=f"if self.steps < 0: {statement}")


def test_prose_comments_and_code_that_only_compiles_leave_a_row_untimed(compare):
    change = {name: f"# A comment\n{COMPILER[name]}" for name in ("bench.py", "loop.py")}
    change |= {"README.md": "New", "lowering.py": "CODE = 'ker' + 'nel'", "unused.py": "A = 1", "notes/new.md": "New"}
    result, log = compare(COMPILER, change, pairs=None)
    (row,) = result.rows
    assert (row.is_unchanged, row.pairs, result.verdict) == (True, (), Verdict.OK), log
    assert {metric.name for metric in row.head.metrics} == {"compile_time", "peak_memory"}
    comment = markdown.single_result_comment(result)
    assert "1 of 1 model is unchanged and was not timed" in comment
    assert "**Not timed:** 1 model. Both sides provably run" in comment
    assert "| unchanged | ✅ |" in comment


@pytest.mark.parametrize(
    ("base", "change", "reason"),
    [
        (proven(), proven(run="row = None"), "it uses bench.py"),
        (later("import evict") | {"evict.py": "import a", "a.py": "A = 1"}, {"a.py": "A = 2"}, "later use a.py"),
        (later("open(f'luts/{self.steps}')") | {"luts/9": "1"}, {"luts/9": "2"}, "later use luts/9"),
        (proven(load="import ops") | {"ops/__init__.py": ""}, {"ops/rare.py": "A = 1"}, "later use ops/rare.py"),
        (COMPILER, {"loop.py": "SPINS = 2"}, "it uses loop.py"),
        (COMPILER, {"loader.py": "COPIES = 2"}, "it uses loader.py"),
        (COMPILER, {"lowering.py": "CODE = 'other'"}, "its compiled program changed"),
        (proven(load="subprocess.run(['cat', 'knob.txt'])"), {"knob.txt": "2"}, "it opens knob.txt"),
        (proven(load="os.system('test -e slow.md')"), {"slow.md": "1"}, "might use slow.md"),
        (proven(), {"slow.flag": "1"}, "look for slow.flag, which only one side has"),
        (proven(), {"pacebot.toml": SUBJECT + "env.OMP_NUM_THREADS = 2\n" + rows("tiny")}, "`env` changed"),
        (proven(), {"pacebot.toml": SETTINGS + "options.threads = 2"}, "its options or arguments changed"),
        (proven() | {"pacebot.toml": SUBJECT + "env.A = '{side}'\n" + rows("tiny")}, {}, "each side its own settings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_change_that_the_subject_could_feel_is_measured(compare, base, change, reason):
    result, log = compare(base, change)
    assert (result.rows[0].head.status, reason in log) == (Status.RAN, True), log


def test_only_the_rows_that_meet_a_difference_are_measured(compare):
    steps = {
        "Path('knob.txt').read_text()": "it uses knob.txt, which changed",
        "import ctypes; os.close(ctypes.CDLL(None).open(b'knob.txt', 0))": "it opens knob.txt",
        "Path('slow.md').exists()": "it uses slow.md, which only one side has",
        "list(Path('plugins').iterdir())": "it uses plugins/new.py",
        "import plugins.all": "it uses plugins/new.py",
        "open('a.py').read()": "it uses a.py",
        "self.scale = os.getpid()": "the sides' outputs differ",
        "import a": None,
    }
    tables = "".join(rows(f"r{n}", keys=f'options.step = "{step}"') for n, step in enumerate(steps))
    base = proven(load="self.scale = 1", run="exec(row['options']['step'])", outputs="{'y': np.ones(256) * self.scale}")
    base |= {"pacebot.toml": SUBJECT + tables, "a.py": "# 1", "plugins/__init__.py": ""}
    base |= {"plugins/all.py": "try: import plugins.new\nexcept ImportError: pass"}
    _, log = compare(base, {"knob.txt": "2", "slow.md": "1", "plugins/new.py": "A = 1", "a.py": "# 2"})
    for number, reason in enumerate(steps.values()):
        assert f"r{number}: {f'measuring it, because {reason}' if reason else 'unchanged'}" in log


@pytest.mark.parametrize(
    ("source", "message"), [("int spins = 2;", "it uses libspin.so"), ("int spins = 1; // one", "tiny: unchanged")]
)
def test_a_library_counts_as_setup_built_it_even_beside_the_checkout(compare, source, message):
    settings = SUBJECT + "setup = 'cc -shared -o ../libspin.so spin.c'\n" + rows("tiny")
    base = proven(load="import ctypes; ctypes.CDLL('../libspin.so')") | {"pacebot.toml": settings}
    assert message in compare(base | {"spin.c": "int spins = 1;"}, {"spin.c": source})[1]


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ({"bench.py": adapter(extra="fingerprint = 'same'")}, {}),
        (proven(), {"rows": ("tiny",)}),
        (proven() | {"pacebot.toml": SUBJECT + "skip_unchanged = false\n" + rows("tiny")}, {}),
    ],
    ids=["a fingerprint", "a named row", "switched off"],
)
def test_a_row_is_measured_without_a_proof_or_on_request(compare, base, options):
    assert compare(base, {}, **options)[0].rows[0].head.status is Status.RAN


def test_the_guard_timing_overrules_a_proof(compare, monkeypatch):
    monkeypatch.setattr(guard, "MIN_MARGIN", 0.05)
    monkeypatch.setattr(guard, "SAMPLE_SIZES", (6,))
    result, log = compare(proven(run="time.sleep(0.05 if Path.cwd().name == 'head' else 0.001)"), {})
    assert (result.rows[0].head.status, "a brief timing shows a change of -" in log) == (Status.RAN, True), log


def test_a_slower_compilation_of_the_same_program_is_red(compare):
    base = COMPILER | {"pacebot.toml": "compile_time_threshold = '50%'\n" + SETTINGS}
    result, log = compare(base, {"lowering.py": "import time; time.sleep(0.4); CODE = 'kernel'"})
    assert (result.rows[0].is_unchanged, result.verdict) == (True, Verdict.FAIL), log


def test_the_first_input_sets_are_still_checked(project, compare):
    chain_model(project.root / "a.onnx", width=512, layers=1)
    load = "self.weight = np.random.default_rng(0).standard_normal((512, 512), dtype=np.float32) / 512**0.5"
    bench = proven(load=load, outputs="{'h0': inputs['x'] @ self.weight * (1.1 if row['name'] == 'wrong' else 1)}")
    settings = SUBJECT + rows("right", "wrong", keys="model = 'a.onnx'\nbatch = 8")
    result, log = compare(bench | {"pacebot.toml": settings}, {})
    found = [(row.head.status, row.accuracy) for row in result.rows]
    assert found == [(Status.UNCHANGED, Accuracy.PASSED), (Status.RAN, Accuracy.KNOWN_FAILURE)], log


@pytest.mark.parametrize(
    ("change", "spoiled", "accuracy", "sets"),
    [
        ({}, "0", Accuracy.PASSED, 2),
        ({"knob.txt": "2"}, "0", Accuracy.PASSED, 64),
        ({}, "(Path.cwd().name == 'head' and self.steps > 9)", Accuracy.FAILED, 2),
    ],
    ids=["unchanged", "changed", "wrong when timed"],
)
def test_a_named_row_is_timed_and_a_proof_spares_it_only_input_sets(
    project, compare, tmp_path, change, spoiled, accuracy, sets
):
    chain_model(project.root / "a.onnx", width=4, layers=1)
    load = "self.weight = np.random.default_rng(0).standard_normal((4, 4), dtype=np.float32) / 2; open('knob.txt')"
    run = f"Path({str(tmp_path)!r}, inputs['x'].tobytes().hex() + '.set').touch()"
    bench = proven(load=load, run=run, outputs=f"{{'h0': inputs['x'] @ self.weight + {spoiled}}}")
    settings = SUBJECT + rows("tiny", keys="model = 'a.onnx'")
    result, log = compare(bench | {"pacebot.toml": settings}, change, rows=("tiny",), pairs=1)
    (row,) = result.rows
    assert (len(row.pairs), row.accuracy, len([*tmp_path.glob("*.set")])) == (1, accuracy, sets), log
    assert "measuring it, because" not in log


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"README.md": "New", "source.txt": "code # with a comment"}, None),
        ({"source.txt": "other"}, "its artefact changed"),
        ({"knob.txt": "2"}, "it opens knob.txt"),
        ({"slow.md": "1"}, "might use slow.md"),
        ({"weights.txt": "2"}, "it opens artifact.data"),
        ({"tuning.txt": "2"}, "it opens tuned"),
    ],
)
def test_a_command_is_proven_by_a_digest_of_its_artefact(compare, change, reason):
    subject = """[subject]
prepare = ["sh", "-c", "cut -d' ' -f1 source.txt > $0; cp weights.txt $0.data; sha256sum <$0 >$0.proof", "{artifact}"]
command = ["sh", "run.sh", "{artifact}"]
"""
    script = f"t=$PACEBOT_CACHE/tuned; test -e $t || cp tuning.txt $t; cat $1 $1.data $t knob.txt; echo; {says(0.1)}"
    base = {"pacebot.toml": subject + rows("tiny"), "source.txt": "code", "run.sh": script}
    base |= {"weights.txt": "1", "tuning.txt": "1"}
    result, log = compare(base, change)
    assert result.rows[0].speed is (Speed.UNSURE if reason else Speed.SKIPPED), log
    assert (reason or "tiny: unchanged") in log


def test_without_inotify_a_row_is_measured(compare, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda *_, **__: object())
    result, log = compare(proven(), {"README.md": "New"})
    assert not result.rows[0].is_unchanged and "this system has no inotify" in log
