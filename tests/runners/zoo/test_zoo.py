"""Checks the zoo's models: their sizes and digests, their caching, and that a fault shows in their outputs."""

import functools
import hashlib
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from bot.report.accuracy import describe_failure
from runners.models.accuracy import check_accuracy
from runners.models.reference import reference_outputs
from runners.models.shapes import input_shapes
from runners.zoo import ROWS, SUITES
from runners.zoo import row as zoo_row
from runners.zoo.durations import ESTIMATED_SECONDS
from runners.zoo.fault_injection import with_corrupted_layer
from runners.zoo.feeds import Images
from runners.zoo.sizes import MEGABYTES
from tests.support.operation_count import outline
from tests.support.programs import compile_row
from tests.support.project import ROOT
from tests.support.zoo_accuracy import compiler_error

TARGETS = ("cpu", "cuda", "rocm")
# Millions of parameters and GFLOPs for one sample, as PyTorch counts them on the original definitions.
PUBLISHED = {
    "resnet50": (25.56, 8.18),
    "densenet121": (7.98, 5.67),
    "inception_v3": (23.83, 11.43),
    "inception_v4": (42.68, 24.51),
    "resnext101_64x4d": (83.46, 30.92),
    "mobilenet_v1": (4.23, 1.14),
    "nasnet_a_large": (88.75, 47.57),
    "resnet50_v2": (25.55, 7.0),
    "bert_mrpc": (108.31, 22.35),
    "word_gru": (13.83, 0.50),
    "word_lstm": (13.99, 0.51),
    "dpn92": (37.67, 13.00),
    "taau": (0.016493, 24.24),
    "dlrm": (912.5, 0.005),  # with the tables capped
    "unet": (31.0, 96),
    "resnet50_mlperf": (25.56, 8.18),
    "bert_base_cased": (108.31, 70.67),
    "bert_large_uncased": (335.14, 246.43),
    "bert_large_squad": (334.09, 246.43),
    "distilgpt2": (81.91, 35.33),
    "yolov5s": (7.23, 16.4),
    "tinyllama": (1100, 541),
    "t5_encoder": (1224, 74),
    "whisper_encoder": (8.21, 36.94),
    "whisper_decoder": (29.55, 34.1),
    # These count a token. The cached decoder lacks the projections of the audio.
    "whisper_cached_decoder": (28.37, 0.0669),
    "llama_1b": (1235.8, 2.505),
    "llama_1b_int4": (1235.8, 2.505),
}
RECIPES = {row.recipe.name: row for row in ROWS.values()}
TRAINED_RECIPES = {ROWS[name].recipe.name for name in SUITES["trained"]}
SMALL_RECIPES = {name for name in RECIPES if MEGABYTES[name] < 100} - TRAINED_RECIPES
QUICK_RECIPES = {ROWS[name].recipe.name for name in SUITES["quick"]}


def marked(names, is_quick):
    return [pytest.param(name, marks=[] if is_quick(name) else pytest.mark.zoo) for name in names]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("zoo")
    yield directory
    shutil.rmtree(directory)


def feeds(name, first_seed=0):
    """Two logits are too few to judge by, so that row gets four samples."""
    return [ROWS[name].inputs(4 if name == "bert-mrpc-onnx" else 1, first_seed)]


@functools.cache
def expected(name, cache):
    return reference_outputs(ROWS[name].model(cache), feeds(name))


def loosest_limit(name):
    """Of any row that shares this row's file, on any target."""
    rows = [row for row in ROWS.values() if row.recipe == ROWS[name].recipe]
    return max(row.tolerance(target) for row in rows for target in TARGETS)


def assert_fails_by_a_margin(name, cache, actual):
    result = check_accuracy(actual, expected(name, cache), loosest_limit(name))
    assert not result.passed
    assert result.error > 2 * result.limit


@pytest.mark.parametrize(
    "name", marked([n for n in RECIPES if n not in {"agent", *TRAINED_RECIPES}], lambda name: name in QUICK_RECIPES)
)
def test_models_are_valid_and_full_size(name):
    found = outline(RECIPES[name])
    if RECIPES[name].recipe.family != "llama_genai":  # onnxruntime has operators of its own in ONNX's domain
        onnx.checker.check_model(found.model, full_check=True)
    millions, gigaflops = PUBLISHED[RECIPES[name].recipe.function]
    assert found.parameters / 1e6 == pytest.approx(millions, rel=1.5e-3)
    assert found.gigaflops == pytest.approx(gigaflops, rel=6e-3, abs=1e-4)
    nodes = found.model.graph.node
    assert len({node.name for node in nodes} - {""}) == len(nodes)


@pytest.mark.parametrize("name", marked(RECIPES, lambda name: name in QUICK_RECIPES | SMALL_RECIPES))
def test_the_built_files_are_as_declared(name, cache):
    row, digest = RECIPES[name], hashlib.sha256()
    for path in sorted(row.model(cache).parent.glob("model.*")):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    found = digest.hexdigest()[:16]
    assert row.recipe.digest == found, f"The model changed. If you meant it, put {found} in digests.py."
    assert (row.model(cache).parent / "model.data").exists() == row.recipe.is_large
    megabytes = sum(path.stat().st_size for path in row.model(cache).parent.glob("model.*")) / 1e6
    assert MEGABYTES[row.recipe.name] == pytest.approx(megabytes, rel=0.01, abs=1), "Correct the size in sizes.py."

    graph, inputs = onnx.load(row.model(cache), load_external_data=False).graph, row.inputs(3, seed=0)
    declared = {value.name: helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in graph.input}
    assert {key: value.dtype for key, value in inputs.items()} == declared
    assert {key: value.shape for key, value in inputs.items()} == row.input_shapes(3)
    assert input_shapes(row.model(cache), 3, row.input_shapes(3)) == row.input_shapes(3)


def test_a_definition_follows_the_model_inputs_and_precision_only(monkeypatch):
    row = ROWS["torchvision-resnet50_1"]
    changed = [replace(row, precision="bf16"), replace(row, recipe=replace(row.recipe, feeds=(Images(225),)))]
    definitions = {other.definition for other in [row, *changed]}
    assert replace(row, recipe=replace(row.recipe, description="reworded")).definition == row.definition
    monkeypatch.setitem(zoo_row.DIGESTS, "resnet50", "0")
    assert len({*definitions, replace(row).definition}) == 4


def test_the_manual_lists_every_row_with_its_precision_batches_and_tolerances():
    pattern = r"^\| (\**)`(\S+)`\** \|.*\| (\w+)(?: file)? \| (\d+), (\d+) \|.*\| (\S+), (\S+) \|$"
    lines = re.findall(pattern, (ROOT / "docs/reference/zoo.md").read_text(), re.MULTILINE)
    assert {name: (precision, *map(float, numbers)) for _, name, precision, *numbers in lines} == {
        name: (row.precision, row.cpu_batch, row.gpu_batch, row.tolerance("cpu"), row.tolerance("cuda"))
        for name, row in ROWS.items()
    }
    assert {name for bold, name, *_ in lines if bold} == set(SUITES["quick"])


def test_suites_and_batches():
    assert {*SUITES["full"], *SUITES["trained"]} == set(ROWS) == set(ESTIMATED_SECONDS)
    assert {ROWS[name].precision for name in SUITES["quick"]} == {"fp32", "fp16", "int8"}
    assert {name: row.batch("cpu") for name, row in ROWS.items() if row.batch("cpu") > 1} == {
        "torchvision-resnet50": 4,
        "torchvision-resnet50_fp16": 4,
        **dict.fromkeys(["slim-mobilenet", "trained-minilm", "trained-resnet50"], 8),
        **dict.fromkeys(["trained-smollm2", "trained-smollm2_int4"], 128),
        **dict.fromkeys(["llama-1b-prefill_fp16", "llama-1b-prefill_int4"], 512),
        **dict.fromkeys(["llama-1b-decode-batch32_fp16", "llama-1b-decode-batch32_int4"], 32),
    }
    assert [ROWS[name].batch("cuda") for name in SUITES["quick"]] == [1, 64, 8, 1, 1, 16]


def test_listing_rows_does_not_import_onnx():
    code = "import sys, runners.zoo as z; [r.definition for r in z.ROWS.values()]; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_concurrent_builders_share_one_complete_file(tmp_path, cache):
    code = (
        "import sys, pathlib, runners.zoo as z; s = z.ROWS['slim-mobilenet'].model(pathlib.Path(sys.argv[1])).stat();"
        "print(s.st_size, s.st_mtime_ns)"
    )
    builders = [subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) for _ in range(3)]
    assert len({builder.communicate()[0] for builder in builders}) == 1
    [built] = tmp_path.glob("*/*.onnx")
    assert built.read_bytes() == ROWS["slim-mobilenet"].model(cache).read_bytes()


def test_an_interrupted_build_leaves_no_model(tmp_path, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(KeyboardInterrupt):
        ROWS["slim-mobilenet"].model(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".lock"}


@pytest.mark.parametrize("name", SUITES["quick"])
def test_another_inputs_output_fails(name, cache):
    assert_fails_by_a_margin(name, cache, reference_outputs(ROWS[name].model(cache), feeds(name, first_seed=1)))


@pytest.mark.parametrize("depth", marked([0.0, 0.5, 0.95], lambda depth: depth == 0.5), ids=["early", "middle", "late"])
@pytest.mark.parametrize("name", SUITES["quick"])
def test_a_corrupted_layer_fails(name, depth, cache):
    with with_corrupted_layer(ROWS[name].model(cache), depth) as copy:
        assert_fails_by_a_margin(name, cache, reference_outputs(copy, feeds(name)))


@pytest.mark.zoo
@pytest.mark.parametrize(
    "name", ["torchvision-resnet50_1", "resnet50v1_fp16", "bert_base_cased_bf16", "resnet50v1_int8"]
)
def test_faults_fail_on_the_compiler_at_every_precision(name, cache, monkeypatch):
    monkeypatch.setenv("PACEBOT_CACHE", str(cache))
    row, (feed,), (other,) = ROWS[name], feeds(name), feeds(name, first_seed=1)

    def passes(model, inputs):
        return check_accuracy([compile_row(row, model).run(inputs)], expected(name, cache), row.tolerance("cpu")).passed

    assert passes(row.model(cache), feed)
    assert not passes(row.model(cache), other)
    for depth in (0.0, 0.5, 0.95):
        with with_corrupted_layer(row.model(cache), depth) as copy:
            assert not passes(copy, feed)


@pytest.mark.parametrize("name", marked(ROWS, lambda name: name in ("agentmodel", "pytorch-examples-wlang-gru")))
def test_the_compiler_is_within_the_rows_limit(name, cache, monkeypatch):
    monkeypatch.setenv("PACEBOT_CACHE", str(cache))
    found = compiler_error(ROWS[name], ROWS[name].model(cache), "cpu")
    assert found.passed, describe_failure(found)


@pytest.mark.parametrize(("ignored", "fill"), [("attention_mask", 1), ("token_type_ids", 0)])
def test_ignoring_an_input_of_bert_fails(ignored, fill, cache):
    name = "bert-mrpc-onnx"
    [feed] = feeds(name)
    feed[ignored][:] = fill
    assert_fails_by_a_margin(name, cache, reference_outputs(ROWS[name].model(cache), [feed]))


@pytest.mark.parametrize("name", SUITES["quick"][:3])
def test_activations_stay_near_one(name, cache):
    model = ROWS[name].model(cache)
    kinds = ("Conv", "Relu", "Clip", "LayerNormalization", "Gemm")
    inner = [node.output[0] for node in onnx.load(model).graph.node if node.op_type in kinds]
    [values] = reference_outputs(model, [ROWS[name].inputs(1, seed=0)], inner)
    for key in inner:
        assert 0.2 < np.sqrt(np.square(values[key]).mean()) < 5, key
        assert np.abs(values[key]).max() < 50, key


def test_mobilenet_reaches_both_bounds_and_its_softmax_is_neither_flat_nor_saturated(cache):
    row, clipped = ROWS["slim-mobilenet"], "MobilenetV1/Conv2d_7_pointwise/Relu6:0"
    [values] = reference_outputs(row.model(cache), [row.inputs(8, seed=0)], [clipped])
    assert (values[clipped] == 0).mean() > 0.05
    assert (values[clipped] == 6).mean() > 0.005
    likeliest = values["MobilenetV1/Predictions/Reshape_1:0"].max(axis=1)
    assert ((likeliest > 5 / 1001) & (likeliest < 0.5)).all()
