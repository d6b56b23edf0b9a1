"""Checks that int8 activations stay in 8 bits between layers."""

import numpy as np
import pytest

import compiler
from compiler.inspection import listings
from tests.compiler.gpu.targets import CARD, slow
from tests.compiler.models import arrays, assert_close, write_model

FILTERS = {f"w{i}": (16, 16, 1, 1) for i in range(4)} | {"b": (16,), "places": (2, 16, 9, 7)}
POOLED = (
    "a = Conv(x, w0, b) r = Relu(a) p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(r) y = Conv(p, w1)"
)
RESIDUAL = "a = Conv(x, w0, b) r = {}(a) c = Conv(r, w1, b) s = Add(c, r) t = Relu(s) y = Conv(t, w2)"


def quantised(folder, body, outputs="y"):
    """Return the inputs, and the arguments of `compile`."""
    inputs = arrays({"x": (2, 16, 9, 7)})
    np.savez(samples := folder / "samples.npz", **inputs)
    model = write_model(folder, body, inputs, FILTERS, outputs)
    return inputs, {"model": model, "precision": "int8", "calibration": samples}


def stored_floats(settings):
    *_, (_, lines) = listings(**settings, target="cuda", arch="sm_80")
    return sum("float32" in line.partition(" = ")[0] and "copy" not in line for line in lines if " = " in line)


@pytest.mark.parametrize(
    ("body", "outputs", "count"),
    [
        (POOLED, "y", 1),
        (POOLED, "y p", 3),
        (RESIDUAL.format("Relu"), "y", 1),
        (RESIDUAL.format("Relu"), "y r", 2),
        ("a = Conv(x, w0, b) r = Relu(a) y = Conv(r, w1) z = Add(r, places)", "y z", 3),  # no residual
        (RESIDUAL.format("Tanh"), "y", 2),  # a signed residual keeps its digits
    ],
)
def test_which_floats_reach_memory(tmp_path, body, outputs, count):
    assert stored_floats(quantised(tmp_path, body, outputs)[1]) == count


@pytest.mark.parametrize(
    ("arch", "is_cpu"), [(None, True), slow("sm_80", False), pytest.param(None, False, marks=CARD.marks)]
)
@pytest.mark.parametrize(("body", "limit"), [(POOLED, 0), (RESIDUAL.format("Relu"), 0.015)], ids=["pool", "residual"])
def test_the_answer_with_the_pass_off(cpu, gpu, monkeypatch, is_cpu, body, limit):
    monkeypatch.setattr("compiler.cpu.dot_products.LOW_LEVEL", 256)  # or AVX2 keeps a pool's high levels in int16
    (inputs, settings), target = quantised(gpu.folder, body), (cpu if is_cpu else gpu).settings
    on, off = (compiler.compile(**settings, **target, options={"keep_quantised": x}) for x in (True, False))
    assert on.fingerprint != off.fingerprint
    assert_close(on.run(inputs)["y"], off.run(inputs)["y"], limit)
    assert_close(on.run(inputs)["y"], compiler.compile(settings["model"]).run(inputs)["y"], 0.03)
