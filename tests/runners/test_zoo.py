import functools
import hashlib
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from runners.accuracy import check_accuracy
from runners.inputs import input_shapes
from runners.reference import reference_outputs
from runners.zoo import ROWS, SUITES
from runners.zoo.feeds import Images
from runners.zoo.spoil import spoil_layer, weighted_layers

TARGETS = ("cpu", "cuda", "rocm")
# Millions of parameters and GFLOPs for one sample, as PyTorch counts them on the original definitions.
PUBLISHED = {
    "torchvision-resnet50_1": (25.56, 8.18),
    "torchvision-resnet50_fp16": (25.56, 8.18),
    "slim-mobilenet": (4.23, 1.14),
    "bert-mrpc-onnx": (108.31, 22.35),
    "bert_base_cased_fp16": (108.31, 70.67),
}
ARCHITECTURES = [*SUITES["quick"], pytest.param("bert_base_cased_fp16", marks=pytest.mark.zoo)]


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


def shapes_for_one_sample(model):
    """By onnx's own strict inference, which is given the weights' shapes only."""
    graph = model.graph
    weights = [helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in graph.initializer]
    light = helper.make_model(
        helper.make_graph(graph.node, "light", [*graph.input, *weights], graph.output),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
    )
    for value in [*light.graph.input[: len(graph.input)], *light.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.checker.check_model(light, full_check=True)
    graph = onnx.shape_inference.infer_shapes(light, strict_mode=True).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    return {value.name: [size.dim_value for size in value.type.tensor_type.shape.dim] for value in values}


def count_flops(model):
    shapes, total = shapes_for_one_sample(model), 0
    for node in model.graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            depth = math.prod(shapes[node.input[1]][1:]) if node.op_type == "Conv" else shapes[node.input[0]][-1]
            total += 2 * depth * math.prod(shapes[node.output[0]])
    return total


def count_parameters(model):
    statistics = {name for node in model.graph.node if node.op_type == "BatchNormalization" for name in node.input[3:]}
    return sum(math.prod(tensor.dims) for tensor in model.graph.initializer if tensor.name not in statistics)


@pytest.mark.parametrize("name", ROWS)
def test_models_are_valid_and_full_size(name, cache):
    row = ROWS[name]
    model = onnx.load(row.model(cache))
    assert (round(count_parameters(model) / 1e6, 2), round(count_flops(model) / 1e9, 2)) == PUBLISHED[name]
    assert len({node.name for node in model.graph.node} - {""}) == len(model.graph.node)
    declared = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    inputs = row.inputs(3, seed=0)
    assert {key: helper.np_dtype_to_tensor_dtype(value.dtype) for key, value in inputs.items()} == declared
    assert {key: value.shape for key, value in inputs.items()} == row.input_shapes(3)
    assert input_shapes(row.model(cache), 3, {}) == row.input_shapes(3)


@pytest.mark.parametrize("name", ROWS)
def test_the_declared_digest_is_the_built_files(name, cache):
    with ROWS[name].model(cache).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    assert ROWS[name].recipe.digest == digest, f"The model changed. If you meant it, put {digest} in catalogue.py."


def test_a_definition_follows_the_model_inputs_and_precision_only():
    row = ROWS["torchvision-resnet50_1"]
    changed = [
        replace(row, precision="bf16"),
        replace(row, feed=Images("input", 225)),
        replace(row, recipe=replace(row.recipe, digest="0")),
    ]
    assert len({other.definition for other in [*changed, *ROWS.values()]}) == len(changed) + len(ROWS)
    assert replace(row, description="reworded").definition == row.definition


def test_suites_and_batches():
    assert [ROWS[name].precision for name in SUITES["quick"]] == ["fp32"] * 3
    assert [ROWS[name].batch("cpu") for name in SUITES["full"]] == [1, 4, 8, 1, 1]
    assert [ROWS[name].batch("cuda") for name in SUITES["full"]] == [1, 64, 64, 8, 64]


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
    [built] = tmp_path.glob("*.onnx")
    assert built.read_bytes() == ROWS["slim-mobilenet"].model(cache).read_bytes()


def test_an_interrupted_build_leaves_no_model(tmp_path, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(KeyboardInterrupt):
        ROWS["slim-mobilenet"].model(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".lock"}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_another_inputs_output_fails(name, cache):
    assert_fails_by_a_margin(name, cache, reference_outputs(ROWS[name].model(cache), feeds(name, first_seed=1)))


@pytest.mark.parametrize("depth", [0.0, 0.5, 0.95], ids=["early", "middle", "late"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_spoiled_layer_fails(name, depth, cache):
    spoil_layer(ROWS[name].model(cache), depth, cache / "spoiled.onnx")
    assert_fails_by_a_margin(name, cache, reference_outputs(cache / "spoiled.onnx", feeds(name)))


@pytest.mark.zoo
@pytest.mark.parametrize("name", SUITES["quick"])
def test_every_spoiled_layer_fails(name, cache):
    model = ROWS[name].model(cache)
    for depth in np.linspace(0, 1, len(weighted_layers(onnx.load(model)))):
        layer = spoil_layer(model, depth, cache / "spoiled.onnx")
        actual = reference_outputs(cache / "spoiled.onnx", feeds(name))
        assert not check_accuracy(actual, expected(name, cache), loosest_limit(name)).passed, layer


def round_to_fp16(model):
    """Round each layer's weights and its result, as half-precision kernels that accumulate in float32 do."""
    layers = {node.name: node.input[1] for node in weighted_layers(model)}
    for tensor in model.graph.initializer:
        if tensor.name in layers.values():
            rounded = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.name in layers:
            result, node.output[0] = node.output[0], f"{node.name}/exact"
            model.graph.node.insert(index + 1, helper.make_node("Cast", [node.output[0]], [f"{node.name}/half"], to=10))
            model.graph.node.insert(index + 2, helper.make_node("Cast", [f"{node.name}/half"], [result], to=1))
    return model


@pytest.mark.parametrize("name", SUITES["quick"])
def test_fp16_rounding_is_not_amplified(name, cache):
    onnx.save(round_to_fp16(onnx.load(ROWS[name].model(cache))), cache / "rounded.onnx")
    options = onnxruntime.SessionOptions()  # not reference_outputs, which would widen the casts away
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(cache / "rounded.onnx", options)
    [output] = session.get_outputs()
    actual = [{output.name: session.run(None, feed)[0]} for feed in feeds(name)]
    assert 1e-4 < check_accuracy(actual, expected(name, cache), limit=0).error < 5e-3


@pytest.mark.parametrize(("ignored", "fill"), [("attention_mask", 1), ("token_type_ids", 0)])
def test_ignoring_an_input_of_bert_fails(ignored, fill, cache):
    name = "bert-mrpc-onnx"
    [feed] = feeds(name)
    feed[ignored][:] = fill
    assert_fails_by_a_margin(name, cache, reference_outputs(ROWS[name].model(cache), [feed]))


@pytest.mark.parametrize("name", ARCHITECTURES)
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
