"""Checks that a faulty or unsupported model raises one exception that names the cause."""

import itertools

import numpy as np
import onnx
import pytest

import compiler
from compiler.importer.lower import lower_model
from compiler.importer.onnx_file import open_model
from runners.models.onnx_file import external_data
from tests.compiler.models import arrays, write_model

INPUTS = arrays({"x": (2, 2)})


def test_one_message_lists_every_unsupported_node(tmp_path):
    body = "a = Det(x) b = Relu(a) c = Det(x) d = Magic(b, c) y = Relu<surprise=1>(d)"
    with pytest.raises(NotImplementedError) as refusal:
        compiler.compile(write_model(tmp_path, body, INPUTS))
    assert str(refusal.value).splitlines()[1:] == ["  Det: a, c", "  Magic: d", "  Relu (the attribute surprise): y"]


@pytest.mark.parametrize(
    "spoil",
    [lambda model: b"", lambda model: model[: len(model) // 2], lambda model: b"<!DOCTYPE html><title>404</title>"],
    ids=["empty", "cut short", "a web page"],
)
def test_a_broken_file_is_named(tmp_path, spoil):
    path = write_model(tmp_path, "y = Add(x, w)", INPUTS, {"w": (2, 2)})
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name} is not a valid ONNX model"):
        compiler.compile(path)


def test_an_open_shape_must_be_given(tmp_path):
    path = write_model(tmp_path, "y = Relu(x)", INPUTS)
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path)
    with pytest.raises(ValueError, match=r"'x' has the open shape.*dims={'batch': N}"):
        compiler.compile(path)


def test_a_shape_that_depends_on_an_input_needs_constants(tmp_path):
    path = write_model(tmp_path, "y = Reshape(x, size)", INPUTS | {"size": np.array([4])})
    with pytest.raises(NotImplementedError, match=r"'size'.*constants"):
        compiler.compile(path)
    with pytest.raises(ValueError, match="takes int64"):
        compiler.compile(path, constants={"size": [4.5]})
    assert compiler.compile(path, constants={"size": [4]}).run(INPUTS)["y"].shape == (4,)


def parsed(folder, text, functions=""):
    header = '<ir_version: 9, opset_import: ["": 17, "own": 1]> g (float[2,2] x) => (float[2,2] y)'
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(f"{header} {{ {text} }} {functions}"), path)
    return path


def function(name, body):
    return f'<domain: "own", opset_import: ["": 17, "own": 1]> {name} (a) => (b) {{ {body} }} '


DOUBLING = "".join(function(f"f{n}", f"t = own.f{n + 1}(a) b = own.f{n + 1}(t)") for n in range(60))
DEEP = "".join(function(f"f{n}", f"b = own.f{n + 1}(a)") for n in range(2000))


@pytest.mark.parametrize(
    ("text", "functions", "words"),
    [
        ("a = Add(x, y) y = Relu(a)", "", "cycle"),
        ("y = Add(x, y)", "", "cycle"),
        ("y = Add(x, nowhere)", "", "nowhere"),
        ("y = own.f0(x)", function("f0", "b = own.f1(a)") + function("f1", "b = own.f0(a)"), "calls itself"),
        ("y = own.f0(x)", DOUBLING + function("f60", "b = Relu(a)"), "over the limit of 200,000 nodes"),
        ("y = own.f0(x)", DEEP + function("f2000", "b = Relu(a)"), "nested 100 deep"),
    ],
    ids=["a cycle", "its own input", "an undefined value", "recursion", "doubling functions", "deep functions"],
)
def test_a_faulty_graph_is_refused(tmp_path, text, functions, words):
    with pytest.raises(ValueError, match=words):
        compiler.compile(parsed(tmp_path, text, functions))


@pytest.mark.parametrize("opener", [compiler.compile, external_data])
@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_models_folder_is_refused(tmp_path, way, opener):
    (folder := tmp_path / "inner").mkdir()
    path = write_model(folder, "y = Add(x, w)", INPUTS, {"w": (2, 2)})
    model = onnx.load(path)
    (tmp_path / "outside.bin").write_bytes(model.graph.initializer[0].raw_data)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    location = {"parent": "../outside.bin", "absolute": str(tmp_path / "outside.bin"), "link": "link.bin"}[way]
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside"):
        opener(path)


def test_a_functions_external_data_is_read_beside_the_model(tmp_path, monkeypatch):
    (folder := tmp_path / "inner").mkdir()
    path = parsed(folder, "y = own.f(x)", function("f", "c = Constant<value=float[1]{0}>() b = Add(a, c)"))
    model = onnx.load(path)
    tensor = model.functions[0].node[0].attribute[0].t
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="w.bin")
    path.write_bytes(model.SerializeToString())
    np.float32([1]).tofile(folder / "w.bin")
    np.float32([100]).tofile(tmp_path / "w.bin")
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(compiler.compile(path).run(INPUTS)["y"], INPUTS["x"] + 1)
    assert external_data(path) == [folder / "w.bin"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda model: model.ClearField("opset_import"), "which opset"),
        (lambda model: model.graph.initializer[0].ClearField("raw_data"), "'w' has no data"),
    ],
)
def test_nothing_is_made_up_for_a_missing_part(tmp_path, damage, words):
    model = onnx.load(path := write_model(tmp_path, "y = Add(x, w)", INPUTS, {"w": (2, 2)}))
    damage(model)
    onnx.save(model, path)
    with pytest.raises(ValueError, match=words):
        compiler.compile(path)


def test_any_damaged_byte_is_refused_or_read(tmp_path):
    path = write_model(tmp_path, "a = Gemm<alpha=2.0>(x, w) y = Reshape(a, s)", INPUTS, {"w": (2, 2), "s": [4]})
    sound, refused = path.read_bytes(), 0
    for position, byte in itertools.product(range(len(sound)), (0, 0x2A, 0xFF)):
        path.write_bytes(sound[:position] + bytes([byte]) + sound[position + 1 :])
        try:
            lower_model(open_model(path), {}, {}, ())
        except (ValueError, NotImplementedError):
            refused += 1
    assert refused > len(sound)
