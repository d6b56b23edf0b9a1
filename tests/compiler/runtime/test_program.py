"""Checks the `Program` that `compile` returns: its inputs, outputs, profile and fingerprint."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import compiler
from tests.compiler.models import arrays, write_model

BODY = "product = MatMul(x, w) active = Relu(product) y = Softmax(active)"
INPUTS = arrays({"x": (6, 16)})


@pytest.fixture
def build(check, tmp_path):
    path = write_model(tmp_path, BODY, INPUTS, {"w": (16, 32)})
    return lambda **options: compiler.compile(path, **check.settings, options=options)


def test_a_bound_step_keeps_its_inputs_and_outputs_are_copies(build):
    program, x = build(), INPUTS["x"].copy()
    with pytest.raises(RuntimeError, match="no outputs yet"):
        program.outputs()
    expected = program.run(INPUTS)["y"]
    assert not np.array_equal(program.run({"x": -x})["y"], expected)
    step = program.bind({"x": x})
    x[:] = 0
    step(), step()
    np.testing.assert_array_equal(program.outputs()["y"], expected)


@pytest.fixture
def doubler(tmp_path):
    """Has large outputs: `y`, which a later kernel reads, one that is joined from parts, and two of one tensor."""
    body = "y = Add(x, x) n = Neg(y) joined = Concat<axis=0>(n, x) a = Abs(x) same = Identity(a) echo = Identity(x)"
    x = arrays({"x": (257, 259)})["x"]
    return compiler.compile(write_model(tmp_path, body, {"x": x}, outputs="y joined a same echo"), threads=2), x


def assert_doubled(outputs, x):
    expected = {"y": 2 * x, "joined": np.concatenate([-2 * x, x]), "a": abs(x), "same": abs(x), "echo": x}
    np.testing.assert_equal(outputs, expected)


def test_no_later_run_changes_a_large_output(doubler):
    program, x = doubler
    first, corner = program.run({"x": x}), program.run({"x": x + 1})["y"][5:].T[3:]
    step = program.bind({"x": x + 2})
    assert_doubled(program.outputs(), x + 1)
    step()
    assert_doubled(program.outputs(), x + 2)
    assert_doubled(program.run({"x": x + 3}), x + 3)
    copies = program.outputs()
    program.run({"x": x + 4})
    assert_doubled(copies, x + 3)
    assert_doubled(first, x)
    np.testing.assert_array_equal(corner, 2 * (x + 1)[5:].T[3:])


def test_a_large_output_reuses_the_memory_of_one_that_was_dropped(doubler):
    program, x = doubler
    y = program.run({"x": x})["y"]
    address = y.ctypes.data
    assert y.flags.writeable and y.ctypes.data % 4096 == 0 and program.run({"x": x})["y"].ctypes.data != address
    del y
    assert program.run({"x": x})["y"].ctypes.data == address


def test_the_proof_survives_the_cache_and_covers_the_weights_which_the_fingerprint_omits(build, check, tmp_path):
    built, cached = build(), build()
    model = onnx.load(write_model(tmp_path, BODY, INPUTS, {"w": (16, 32)}))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones((16, 32), np.float32), "w"))
    onnx.save(model, tmp_path / "other.onnx")
    other = compiler.compile(tmp_path / "other.onnx", **check.settings)
    assert built.proof == cached.proof != other.proof
    assert built.fingerprint == other.fingerprint


def test_inputs_may_have_any_strides(build):
    program, x = build(), INPUTS["x"]
    expected = program.run(INPUTS)["y"]
    for same in (np.asfortranarray(x), x[::-1].copy()[::-1], np.repeat(x, 2, 1)[:, ::2], x.astype(">f4"), x.tolist()):
        np.testing.assert_array_equal(program.run({"x": same})["y"], expected)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [({}, r"takes the inputs \['x'\]"), ({"x": np.ones((16, 6))}, "compiled for"), ({"x": [["a"] * 16] * 6}, "takes")],
)
def test_wrong_inputs_are_refused(build, inputs, words):
    with pytest.raises(ValueError, match=words):
        build().run(inputs)


def test_the_profile_and_the_kernels_speak_of_the_models_nodes(build):
    program = build()
    profile = program.profile(INPUTS)
    assert list(profile) == list(program.kernels) == ["product + active", "y"]
    assert all(seconds > 0 for seconds in profile.values())
    assert program.kernels["product + active"]["outputs"] == ["active"]


def test_the_fingerprint_follows_the_code_and_not_the_cache(build, tmp_path, monkeypatch):
    first = build(tune=False)  # with another cache, tuning may choose other code
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path / "another"))
    unfused = build(tune=False, fuse_epilogues=False, fuse_reductions=False)
    assert build(tune=False).fingerprint == first.fingerprint != unfused.fingerprint
    assert unfused.kernels["y"]["code"] == first.kernels["y"]["code"]


def test_an_inner_value_can_be_exposed(build):
    outputs = build(expose=["product"]).run(INPUTS)
    weights = np.exp(np.maximum(outputs["product"], 0))
    assert outputs["product"].min() < 0
    np.testing.assert_allclose(outputs["y"], weights / weights.sum(1, keepdims=True), rtol=1e-4)


FAR_APART = """
import ctypes, mmap, sys, numpy, compiler
program, libc = compiler.compile(sys.argv[1]), ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
reserve = lambda size: libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
start = reserve(2**38)
while reserve(4096) > start:
    pass
for hole in range(start, start + 2**38, 2**32):
    libc.munmap(ctypes.c_size_t(hole), 4096)
print(program.run({"x": numpy.zeros(64, "float32")})["y"].sum())
"""


def test_kernels_load_when_the_free_pages_are_far_apart(tmp_path):
    """The address space is that fragmented in a process that has started CUDA."""
    path = write_model(tmp_path, "y = Sigmoid(x)", arrays({"x": (64,)}))
    assert subprocess.check_output([sys.executable, "-c", FAR_APART, path], text=True) == "32.0\n"
