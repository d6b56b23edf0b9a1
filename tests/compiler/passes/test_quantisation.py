"""Checks QDQ fusion, int8's zero points, and the split of a GPU's long integer sums."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import compiler
from compiler.cpu.dot_products import DotProducts
from compiler.inspection import listings
from compiler.passes import PASSES, Pass
from compiler.passes.split_integer_sums import split_integer_sums
from tests.compiler.models import arrays, integers, write_model


def test_a_gpus_long_sums_are_split_into_the_same_answer(tmp_path, monkeypatch):
    """It runs the GPU's pass on the CPU."""
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    split = Pass("split", lambda graph, target: split_integer_sums(graph, replace(target, name="cuda")))
    monkeypatch.setattr("compiler.pipeline.PASSES", [split, *PASSES])
    inputs = {
        "a": integers((3, 600), np.uint8),
        "b": integers((600, 5), np.uint8),
        "x": integers((1, 90, 4, 4), np.uint8),
    }
    body = "p = MatMulInteger(a, b) y = ConvInteger(x, w)"
    path = write_model(tmp_path, body, inputs, {"w": integers((6, 90, 3, 3), np.uint8)}, outputs="p y")
    *_, (_, lines) = listings(model=path, options={"multiply_bytes": False})
    assert [sum(f"= {op}(" in line for line in lines) for op in ("MatMul", "Conv")] == [3, 2]
    np.testing.assert_equal(
        [*compiler.compile(path).run(inputs).values()], ReferenceEvaluator(str(path)).run(None, inputs)
    )


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_qdq_file_multiplies_integers(check, is_fused):
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) f = DequantizeLinear<axis=0>(w, scales)
        c = Conv<pads=[1,1,1,1]>(d, f, bias) y = Relu(c)"""
    constants = {"s": np.float32(0.03), "z": np.uint8(120), "w": integers((24, 16, 3, 3), np.int8), "bias": (24,)}
    constants["scales"] = np.linspace(0.001, 0.002, 24, dtype=np.float32)
    check(body, {"x": (2, 16, 9, 9)}, constants, options={"fuse_dequantisation": is_fused})
    *_, (_, lines) = listings(model=next(check.folder.glob("*.onnx")), options={"fuse_dequantisation": is_fused})
    (convolution,) = (line for line in lines if "= Conv(" in line)
    assert f"constant {'int16' if is_fused else 'float32'}[24, 16, 3, 3]" in convolution


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("op", "shape"), [("MatMul", (6, 6)), ("Gemm<transB=1>", (6, 6)), ("Conv", (6, 6, 1, 1))])
def test_weights_with_a_scale_for_each_position_of_either_axis(check, op, shape, axis):
    body = f"q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) f = DequantizeLinear<axis={axis}>(w, t) y = {op}(d, f)"
    constants = {"s": np.float32(0.02), "w": integers(shape, np.int8), "t": np.arange(1, 7, dtype=np.float32)}
    check(body, {"x": (4, *shape[1:])}, constants)


def test_a_qdq_product_too_long_for_int32_stays_in_floats(cpu):
    body = "d = DequantizeLinear(x, s) f = DequantizeLinear(w, s) y = MatMul(d, f)"
    x = np.full((1, 40_000), 255, np.uint8)
    cpu(body, {"x": x}, {"s": np.float32(0.01), "w": x.T.copy()}, limit=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Conv<pads=[3,0,2,1], strides=[2,2]>", (20, 6, 7, 7)),
        ("Conv<pads=[1,1,1,1], group=2>", (8, 3, 3, 3)),
        ("ConvTranspose<pads=[3,0,1,4], strides=[2,2]>", (6, 5, 4, 4)),
        ("ConvTranspose<pads=[3,0,1,4]>", (6, 5, 2, 2)),
        ("MatMul", (14, 9)),
    ],
)
def test_bytes_with_a_zero_point_give_the_same_bits_as_16_bit_integers(tmp_path, monkeypatch, node, weights):
    inputs = {"x": arrays({"x": (2, 6, 15, 14)})["x"] + 1}
    np.savez(tmp_path / "samples.npz", **inputs)
    model, beyond = write_model(tmp_path, f"y = {node}(x, w)", inputs, {"w": weights}), {"x": inputs["x"] * 2}
    settings = {"model": model, "precision": "int8", "calibration": tmp_path / "samples.npz"}
    in_bytes = compiler.compile(**settings, threads=2).run(beyond)
    monkeypatch.setattr("compiler.passes.quantisation.dot_products", lambda _: DotProducts())
    np.testing.assert_equal(compiler.compile(**settings, threads=1).run(beyond), in_bytes)
