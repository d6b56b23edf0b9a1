"""Checks in the simulator that a map is computed straight into a KV cache, but only where that is right."""

import numpy as np
import pytest

import compiler
from runners.models.reference import reference_outputs
from tests.compiler.importer.test_group_query_attention import Layer
from tests.compiler.models import Checker

CUDA = {"target": "cuda", "arch": "sm_80"}


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("layer", "precision"),
    [
        pytest.param(Layer([300, 7], is_packed=True, pairs=16, dtype=np.float16), "fp16", id="decode"),
        slow(Layer([300, 7], is_packed=True, pairs=16), "fp16", id="float32 cache"),
        slow(Layer([290], tokens=37, is_packed=True, pairs=16), "fp32", id="chunk"),
        slow(Layer([40], 9, heads=(2, 1), pairs=16, attributes="rotary_interleaved=1"), "fp32", id="interleaved"),
    ],
)
def test_both_rotations_and_both_writes_are_one_launch(simulated_cuda, tmp_path, layer, precision):
    path = layer.write(tmp_path)
    program = compiler.compile(path, precision=precision, **CUDA)
    layer.assert_matches(program.run(layer.inputs(junk=np.nan)), *reference_outputs(path, [layer.inputs()]), 2e-3)
    kinds = [step.kind for step in program._executable.steps]
    assert kinds[kinds.index("gather") + 1 : kinds.index("attention")] == ["elementwise operation"]


@pytest.mark.slow
def test_padding_past_the_capacity_is_dropped(simulated_cuda, tmp_path):
    """onnxruntime refuses such a chunk, so the CPU is the reference. A stray row would land in the next head."""
    layer = Layer([320, 9], 37, pairs=16, optional={"query_seqlens": np.int32([5, 9])})
    path = layer.write(tmp_path)
    layer.assert_matches(*(compiler.compile(path, **settings).run(layer.inputs()) for settings in (CUDA, {})), 2e-3)


UPDATES = {  # how the update [2, 3, 4, 8] comes from x, the other outputs, and the launches
    "transposed": ("m = Neg(x) u = Transpose<perm=[1,0,3,2]>(m)", (3, 2, 8, 4), "", 1),
    "finer axes": ("m = Neg(x) u = Reshape(m, shape)", (2, 3, 4, 2, 2, 2), "", 1),
    "coarser axes": ("m = Neg(x) u = Reshape(m, shape)", (2, 12, 8), "", 2),
    "tokens of two axes": ("m = Neg(x) u = Reshape(m, shape)", (2, 3, 2, 2, 8), "", 2),
    "broadcast": ("m = Neg(x) u = Expand(m, shape)", (2, 1, 4, 8), "", 2),
    "a slice": ("m = Neg(x) u = Slice(m, zeros, shape)", (2, 3, 5, 8), "", 2),
    "also an output": ("u = Neg(x)", (2, 3, 4, 8), "u", 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", UPDATES)
def test_only_a_private_update_of_whole_axes_is_fused(simulated_cuda, tmp_path, name):
    body, shape, others, launches = UPDATES[name]
    inputs = {"x": shape, "past": (2, 3, 9, 8), "at": np.array([5, 1])}
    constants = {"shape": [2, 3, 4, 8], "zeros": [0] * 4}
    program = Checker(tmp_path, CUDA)(f"{body} y = TensorScatter(past, u, at)", inputs, constants, f"y {others}", 24)
    steps = [step for step in program._executable.steps if {"m", "u"} & {*step.nodes} or step.kind == "cache write"]
    assert len(steps) == launches
