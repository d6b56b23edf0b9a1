"""Tests rows that name a scoring function."""

import numpy as np
import onnxruntime
import pytest

from bot.core.errors import UserError
from bot.core.formats.result import Accuracy, Status, Verdict
from bot.report import markdown
from bot.settings.file import parse_settings
from tests.support.project import chain_model, rows, scale_weights

SUBJECT = "[subject]\nadapter = 'onnxruntime'\n"
PLAIN = SUBJECT + rows("net", keys="model = 'net.onnx'")
SCORED = PLAIN + "score = 'eval/signs.py:agreement'\nmetrics.agreement.at_least = 0.9\n"
# The share of the outputs whose sign is as in signs.txt. Scaling the model keeps it, and negating the model ruins it.
SCORER = """
import numpy as np
from questions import INPUTS

def agreement(run):
    signs = np.concatenate([run({"x": batch})["h2"] > 0 for batch in INPUTS])
    return np.mean(signs == np.loadtxt("eval/signs.txt"))
"""
QUESTIONS = "import numpy as np\nINPUTS = np.split(np.random.default_rng(1).normal(size=(5, 64)).astype('f'), [2])\n"
LENIENT = "def agreement(run):\n    run({'x': __import__('numpy').ones((1, 64), 'f')})\n    return 1.0\n"


@pytest.fixture
def scored(project):
    """Write a model, a scorer and the answers that the model gives now. Nothing is committed."""
    chain_model(project.root / "net.onnx")
    project.write({"pacebot.toml": SCORED, "eval/signs.py": SCORER, "eval/questions.py": QUESTIONS})
    exec(QUESTIONS, questions := {})
    (outputs,) = onnxruntime.InferenceSession(project.root / "net.onnx").run(
        None, {"x": np.vstack(questions["INPUTS"])}
    )
    np.savetxt(project.root / "eval/signs.txt", outputs > 0)
    return project


def scores(row):
    return [
        next((each.value for each in side.metrics if each.name == "agreement"), None) for side in (row.base, row.head)
    ]


@pytest.mark.parametrize("reference", ["", "reference = 'base'"])
def test_the_score_judges_a_changed_model_in_place_of_its_outputs(scored, reference):
    scored.commit({"pacebot.toml": SCORED + reference})
    scale_weights(scored.root / "net.onnx", 2)
    result = scored.compare()
    assert (scores(result.rows[0]), result.verdict.exit_status) == ([1, 1], 0)


@pytest.mark.slow
def test_a_scorer_may_use_processes_that_are_not_forked(scored):
    pooled = """
import concurrent.futures, multiprocessing
def one(): return 1.0
def agreement(run):
    run({"x": INPUTS[0]})
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(one).result()
"""
    scored.commit({"eval/signs.py": SCORER + pooled})
    scale_weights(scored.root / "net.onnx", 2)
    assert scores(scored.compare(pairs=0).rows[0]) == [1, 1]


def test_the_head_cannot_pass_by_editing_the_scorer_or_its_data(scored):
    scored.commit()
    scale_weights(scored.root / "net.onnx", -1)
    scored.write({"eval/signs.py": LENIENT, "eval/signs.txt": None, "eval/questions.py": "1 / 0"})
    result = scored.compare(pairs=0)
    assert (scores(result.rows[0]), result.verdict) == ([1, 0], Verdict.FAIL)
    assert "Both sides got the base's" in result.notes[0]


def test_the_gates_scorer_counts_though_neither_side_has_it(scored):
    scored.git("add", "net.onnx")
    scored.git("commit", "--message", "Add the model")
    old, gate = scored.git("rev-parse", "HEAD"), scored.commit()
    scored.git("checkout", old)
    base = scored.commit({"pacebot.toml": PLAIN})
    scale_weights(scored.root / "net.onnx", -1)
    head = scored.commit({"pacebot.toml": SCORED, "eval/signs.py": LENIENT})
    result = scored.compare(base, head, config_from=gate, pairs=0)
    assert (scores(result.rows[0]), result.verdict) == ([1, 0], Verdict.FAIL)


def test_a_scorer_that_the_gate_lacks_excuses_nothing(scored):
    base = scored.commit({"pacebot.toml": PLAIN})
    scale_weights(scored.root / "net.onnx", 2)
    scored.write({"pacebot.toml": SCORED})
    (row,) = scored.compare(config_from=base, pairs=0).rows
    assert (scores(row), row.accuracy) == ([1, 1], Accuracy.FAILED)


def test_an_unchanged_row_is_still_scored(scored):
    scored.commit({"pacebot.toml": "threshold = '900%'\n" + SCORED})
    (row,) = scored.compare("HEAD", may_skip=True).rows
    assert (row.head.status, scores(row)) == (Status.UNCHANGED, [1, 1])


def test_a_scorer_that_fails_is_red_even_if_the_base_has_it(scored):
    failures = {
        "ZeroDivisionError: division by zero (line 3)": LENIENT.replace("1.0", "1 / 0"),
        "has nan as its": LENIENT.replace("1.0", "{'f1': {'value': float('nan'), 'better': 'higher'}}"),
        "has no direction": LENIENT,
        "The model failed on its inputs": LENIENT.replace("64", "3"),
        "never ran the model": "def agreement(run):\n    return 1.0",
    }
    files = {f"eval{index}.py": source for index, source in enumerate(failures.values())}
    keys = "model = 'net.onnx'\nreference = 'none'\nscore = '%s:agreement'"
    scored.commit(
        files | {"pacebot.toml": SUBJECT + "".join(rows(name, keys=keys % name) for name in [*files, "no.py"])}
    )
    result = scored.compare("HEAD", pairs=0)
    assert (result.verdict, {row.accuracy for row in result.rows}) == (Verdict.FAIL, {Accuracy.FAILED})
    for row, message in zip(result.rows, [*failures, "no such file"], strict=True):
        assert message in row.head.check.outputs[0].problem
    assert "division by zero" in markdown.single_result_comment(result)


def test_a_change_can_repair_the_scorer(scored):
    scored.commit({"eval/signs.py": "raise SystemExit"})
    scored.write({"eval/signs.py": SCORER})
    result = scored.compare()
    assert (scores(result.rows[0]), result.verdict.exit_status) == ([1, 1], 0)


@pytest.mark.parametrize("setting", ["eval.py", "eval:recall", "../eval.py:recall", "/eval.py:recall", "eval.py:f()"])
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(UserError, match="`score`"):
        parse_settings(f"{PLAIN}score = '{setting}'".encode())
