"""Checks the suite `trained`: its downloads, its metrics and their gate, and that its inputs mean something."""

import hashlib
import math
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from bot.core.formats.result import Metric, MetricKind, MetricVerdict, Outcome, Row
from bot.judge.metrics import judge_metrics
from bot.settings.catalogue import row_table
from bot.settings.file import parse_settings
from bot.settings.gate import row_gate
from runners.models.reference import reference_outputs
from runners.zoo import ROWS, SUITES
from runners.zoo.agreement import Task
from runners.zoo.trained import drawings
from runners.zoo.trained.inputs import TRANSCRIBE, texts
from tests.support.project import adapter, rows

WEIGHTS, COMMIT = b"some weights", "c" * 40
# ImageNet's numbers for the things that are drawn.
CLASSES = {"tennis ball": 852, "ping-pong ball": 722, "crossword": 918, "clock": 409, "chain-link fence": 489}
CLASSES |= {"picket fence": 716, "envelope": 549, "spider web": 815}


def measured(answer, actual, reference, inputs=None):
    sets = [inputs or {}], [{"y": np.array(actual)}], [{"y": np.array(reference)}]
    return {each.name: value for each, value in Task(answer, "y").compare("fp32", *sets).items()}


def test_top_answers_and_divergence_are_means_over_the_predictions():
    reference, actual = np.log([[[0.75, 0.25], [0.9, 0.1]]]), np.log([[[0.25, 0.75], [0.9, 0.1]]]) + 1000
    expected = {"top_token": 0.5, "kl_divergence": pytest.approx(math.log(3) / 4)}
    assert measured("token", actual, reference) == expected
    assert measured("class", np.log([[0.5, 0.5]]), np.log([[0.9, 0.1]]))["kl_divergence"] == pytest.approx(0.368064)


def test_the_cosine_is_the_worst_sentences_without_its_padding():
    reference, actual = [[[1.0, 0], [1, 0]], [[1, 0], [5, 5]]], [[[2.0, 0], [3, 0]], [[1, 1], [-9, 4]]]
    inputs = {"attention_mask": np.array([[1, 1], [1, 0]])}
    assert measured("embedding", actual, reference, inputs) == {"cosine": pytest.approx(math.sqrt(0.5))}
    assert measured("embedding", np.zeros((2, 2, 2)), reference, inputs) == {"cosine": 0}


@pytest.mark.parametrize("actual", [[[np.nan, 0.0]], [[1.0, 0.0, 0.0]]])
def test_an_unusable_output_has_no_metrics(actual):
    assert measured("class", actual, [[1.0, 0.0]]) == {}


@pytest.mark.parametrize(
    ("settings", "base", "head", "verdict", "fails"),
    [
        ("", 1e-12, 9e-12, MetricVerdict.SAME, False),
        ("", 1e-12, 2e-3, MetricVerdict.WORSE, True),
        ("", 9e-4, 1.1e-3, MetricVerdict.WORSE, True),
        ("metrics.kl_divergence.at_most = 1e-6", 1e-12, 1e-5, MetricVerdict.WORSE, True),
        ("metrics.kl_divergence.at_most = 0.1", 1e-12, 0.05, MetricVerdict.SAME, False),
        ("metrics.kl_divergence.gated = false", 1e-12, 1.0, MetricVerdict.WORSE, False),
        (
            rows("trained-smollm2", keys="zoo = 'trained-smollm2'\nprecision = 'bf16'"),
            0,
            2e-3,
            MetricVerdict.SAME,
            False,
        ),
    ],
)
def test_a_metric_is_gated_by_default_and_by_the_settings(settings, base, head, verdict, fails):
    file = parse_settings(settings.encode())
    gate = row_gate(file.gate_for(row_table(file, "trained-smollm2")), None)
    old, new = (Outcome(metrics=(Metric("kl_divergence", x, "nats", kind=MetricKind.EXACT),)) for x in (base, head))
    (judged,) = judge_metrics(Row("trained-smollm2", gate=gate, base=old, head=new), None, 1)
    assert (judged.verdict, judged.fails) == (verdict, fails)


def test_only_this_suite_downloads():
    downloads = {suite for suite, names in SUITES.items() if any(ROWS[name].recipe.files for name in names)}
    assert downloads == {"trained"}


@pytest.mark.parametrize("name", SUITES["trained"])
def test_inputs_have_their_declared_shapes_and_differ_between_sets(name):
    first, second = (ROWS[name].inputs(3, seed) for seed in (0, 1))
    assert {key: array.shape for key, array in first.items()} == ROWS[name].input_shapes(3)
    assert not all(np.array_equal(first[key], second[key]) for key in first)


def test_without_a_network_the_run_fails_and_says_why(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    project.start_with(tables="")
    done = project.pacebot("compare", "HEAD", "--row", "trained-minilm")
    said = " ".join((done.stdout + done.stderr).split())
    assert (done.returncode, "Traceback" in said) == (2, False)
    assert "Could not download onnx/model.onnx of Xenova/all-MiniLM-L6-v2" in said


@pytest.fixture
def hub(project, tmp_path, monkeypatch):
    """Serves one file on loopback. Returns a function that fetches it in a new process, as the hub's client needs."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in {"ETag": '"a"', "X-Repo-Commit": COMMIT, "Content-Length": len(WEIGHTS)}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(WEIGHTS)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    places = {"HF_HOME": tmp_path / "hub", "HF_HUB_CACHE": tmp_path / "hub", "no_proxy": "127.0.0.1"}
    for name, value in (places | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}).items():
        monkeypatch.setenv(name, str(value))

    def fetch(content, then=""):
        file = f"HubFile('owner/model', '{COMMIT}', 'weights', '{hashlib.sha256(content).hexdigest()}')"
        code = f"from runners.zoo.hub import HubFile; file = {file}; {then}print(file.fetch().read_bytes())"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    yield fetch
    server.shutdown()
    server.server_close()


def test_a_damaged_download_is_fetched_again_and_another_file_is_refused(hub):
    assert hub(WEIGHTS, then="file.fetch().write_bytes(b'damaged'); ").stdout == f"{WEIGHTS}\n"
    assert f"has sha256 {hashlib.sha256(WEIGHTS).hexdigest()}, but" in hub(b"other weights").stderr


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    cache = tmp_path_factory.mktemp("trained")
    return lambda name, inputs: reference_outputs(ROWS[name].model(cache), [inputs])[0][ROWS[name].recipe.task.output]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "name"), [("minilm", "minilm"), ("smollm2", "smollm2"), ("whisper", "whisper-tiny")])
def test_the_token_ids_are_the_published_tokenizers(model, name):
    file = ROWS[f"trained-{name}"].recipe.files[0]
    tokenizer = Tokenizer.from_file(hf_hub_download(file.repository, "tokenizer.json", revision=file.commit)).compile()
    for each in texts(model):
        encoded = tokenizer.encode(each.text, add_special_tokens=model == "minilm", padding=None, truncation=None)
        assert list(encoded.ids) == each.ids


@pytest.mark.slow
def test_resnet_names_each_drawing(answers):
    images = np.stack([drawings.draw(subject, np.random.default_rng(0)) for subject in drawings.SUBJECTS])
    assert (
        dict(zip(drawings.SUBJECTS, answers("trained-resnet50", {"input": images}).argmax(1), strict=True)) == CLASSES
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "skipped", "share"),
    [("trained-whisper-tiny", len(TRANSCRIBE), 0.8), ("trained-smollm2", 1, 0.25), ("trained-smollm2_int4", 1, 0.25)],
)
def test_the_next_words_are_predicted(answers, name, skipped, share):
    inputs = ROWS[name].inputs(ROWS[name].cpu_batch, seed=0)
    predicted = answers(name, inputs)[0, skipped - 1 : -1].argmax(1)
    assert np.mean(predicted == inputs["input_ids"][0, skipped:]) > share


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "status"), [(0, 0), (0.1, 1)])
def test_a_worse_embedding_fails_on_its_cosine_alone(project, noise, status):
    def bench(noise):
        load = "import onnxruntime\nself.session = onnxruntime.InferenceSession(row['model'])"
        tokens = f"self.session.run(None, inputs)[0] + {noise} * np.sin(np.arange(384, dtype='f'))"
        return adapter(load=load, outputs=f'{{"last_hidden_state": {tokens}}}')

    project.start_with(bench(0), "threshold = '90%'", rows("minilm", keys="zoo = 'trained-minilm'\ntolerance = 1"))
    project.write({"bench.py": bench(noise) + "# changed\n"})
    done = project.pacebot("compare", "HEAD")
    print(done.stdout)
    assert (done.returncode, "cosine" in done.stdout) == (status, True), done.stderr
