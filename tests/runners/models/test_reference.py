"""Tests the reference outputs from onnxruntime, including those of 16-bit models."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from runners.models.onnx_file import load_model, stored_precision
from runners.models.reference import reference_outputs
from runners.zoo.graph import GraphBuilder, seeded
from runners.zoo.llama_genai import quantise

HEADER = '<ir_version: 8, opset_import: ["": 19, "local": 1]>'


def save(tmp_path, text):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.parser.parse_model(HEADER + text), path)
    return path


@pytest.fixture
def chain(tmp_path):
    return save(tmp_path, "g (float[N] x) => (float[N] y) { inner = Relu(x)  y = Neg(inner) }")


def test_each_feed_gets_its_outputs(chain, capfd):
    results = reference_outputs(chain, [{"x": np.float32([1, -2])}, {"x": np.float32([3])}])
    assert [{name: value.tolist() for name, value in result.items()} for result in results] == [
        {"y": [-1, 0]},
        {"y": [-3]},
    ]
    assert capfd.readouterr() == ("", "")


def test_extra_outputs_expose_inner_values(chain):
    [result] = reference_outputs(chain, [{"x": np.float32([1, -2])}], ["inner", "y"])
    assert {name: value.tolist() for name, value in result.items()} == {"y": [-1, 0], "inner": [1, 0]}
    with pytest.raises(ValueError, match="value named 'absent'"):
        reference_outputs(chain, [], ["absent"])


def test_fp16_is_widened_in_casts_constants_branches_and_functions(tmp_path):
    path = save(
        tmp_path,
        """
        g (float16[1] x, int64[1] n, bool flag) => (float16[1] y) {
            cast = Cast<to = 10>(n)
            sum = Add(x, cast)
            next = local.increment(sum)
            y = If(flag) <
                then_branch = a () => (float16[1] t) { again = Cast<to = 10>(n)  t = Add(next, again) },
                else_branch = b () => (float16[1] e) { e = Identity(next) }>
        }
        <domain: "local", opset_import: ["": 19]>
        increment (a) => (b) { one = Constant<value = float16[1] {15360}>()  b = Add(a, one) }
        """,  # 15360 is the bits of 1.0
    )
    [result] = reference_outputs(path, [{"x": np.float16([0.25]), "n": np.int64([60_001]), "flag": np.array(True)}])
    assert result["y"].dtype == np.float32
    assert result["y"].tolist() == [120_001.25]  # each cast gives 60,000, and the sums pass fp16's end at 65,504


@pytest.mark.parametrize(
    ("casts", "expected"),
    [
        ("half = Cast<to = 10>(x)", [2048, np.inf]),
        ("half = Cast<to = 16>(x)", [2048, 70144]),
        ("like = Constant<value = float16 {0}>()  inner = Neg(like)  half = CastLike(x, inner)", [2048, np.inf]),
        ("half = local.convert<to = 10>(x)", [2048, np.inf]),
        ("h = Cast<to = 10>(x)  twice = Add(h, h)  half = CastLike(twice, x)", [4096, np.inf]),
        ("c = Constant<value = float16[2] {0, 31743}>()  sum = Add(c, c)  half = Cast<to = 10>(sum)", [0, 131008]),
    ],
)
def test_a_cast_from_another_type_to_16_bits_still_rounds(tmp_path, casts, expected):
    path = save(
        tmp_path,
        f"""g (float[2] x) => (float[2] y) {{ {casts}  y = Cast<to = 1>(half) }}
        <domain: "local", opset_import: ["": 19]> convert <to> (a) => (b) {{ b = Cast<to: int = @to>(a) }}""",
    )
    [result] = reference_outputs(path, [{"x": np.float32([2049, 70000])}], ["half"])
    assert result["y"].tolist() == result["half"].tolist() == expected


def save_matmul(tmp_path, weight):
    kind = helper.np_dtype_to_tensor_dtype(weight.dtype)
    x, y = (helper.make_tensor_value_info(name, kind, [1, 64]) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_external_data_is_read_and_left_unchanged(tmp_path, dtype):
    random = np.random.default_rng(0)
    x, weight = random.normal(size=(1, 64)).astype(dtype), random.normal(size=(64, 64)).astype(dtype)
    path = save_matmul(tmp_path, weight)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    [result] = reference_outputs(path, [{"x": x}])
    np.testing.assert_allclose(result["y"], x.astype(np.float64) @ weight.astype(np.float64), atol=1e-5)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_missing_external_data_is_named(tmp_path, dtype):
    path = save_matmul(tmp_path, np.ones((64, 64), dtype))
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ValueError, match=r"weights\.bin"):
        reference_outputs(path, [{"x": np.ones((1, 64), dtype)}])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is an empty file"),
        (b"<html>Not found</html>", "is damaged or is not an ONNX file"),
        (b"\x08\x08\x3a\x7f\x0a", "is damaged or is not an ONNX file"),
        (b"\x08\x08", "has no graph with outputs"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_gets_a_clear_message(tmp_path, content, message):
    path = tmp_path / "bad.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.onnx.*{message}"):
        reference_outputs(path, [])


def test_onnxruntime_errors_are_raised_and_not_printed(tmp_path, capfd):
    path = save(tmp_path, "g (float[N] x) => (float[2] y) <int64[1] shape = {2}> { y = Reshape(x, shape) }")
    with pytest.raises(ValueError, match=r"cannot run .*model\.onnx.*Reshape"):
        reference_outputs(path, [{"x": np.float32([1, 2, 3])}])
    assert capfd.readouterr() == ("", "")


def test_an_int4_product_is_in_float32_though_its_accuracy_level_loosens_the_limit(tmp_path):
    packed, scales = quantise(seeded("weight", [8, 64], std=1), np.dtype(np.float32))
    feed, results = {"x": seeded("x", [1, 64], std=1)}, {}
    for level in 0, 4:
        graph = GraphBuilder("product", np.float32, 21, False, None)
        operands = graph.input("x", [1, 64]), graph.initializer("w", packed), graph.initializer("scales", scales)
        sizes = {"K": 64, "N": 8, "bits": 4, "block_size": 32, "accuracy_level": level}
        graph.output(graph.op("", "MatMulNBits", *operands, domain="com.microsoft", **sizes), "y", [1, 8])
        onnx.save(graph.model, path := tmp_path / "model.onnx")
        results[stored_precision(load_model(path))] = reference_outputs(path, [feed])[0]["y"]
    np.testing.assert_array_equal(results["int8"], results["fp32"])
