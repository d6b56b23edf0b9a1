"""Checks the GEMV kernel and what it takes over from its neighbours, in the simulator or on a card."""

from importlib import import_module

import numpy as np
import pytest

from compiler.gpu import gemv_plan, schedule
from tests.compiler.gated_models import feed_forward, layer
from tests.compiler.gpu.targets import CARD, slow
from tests.compiler.models import LIMITS, arrays

PRODUCT, PACKED = "matrix product", "packed matrix product"


@pytest.fixture(autouse=True)
def small_weights_too(monkeypatch):
    monkeypatch.setattr(import_module("compiler.passes.fuse_vector_products"), "MIN_GEMV_WEIGHTS", 0)


def steps(program):
    return [step.kind for step in program._executable.steps]


def row(*shape):
    return arrays({"x": shape})["x"].astype(np.float16)


@pytest.mark.parametrize(
    ("arch", "formats"),
    [
        ("sm_80", None),
        ("gfx942", {}),
        *(slow(arch, formats) for arch in ("sm_75", "gfx906", "gfx1100", "gfx1201") for formats in (None, {})),
        *(pytest.param(None, formats, marks=pytest.mark.gpu) for formats in (None, {}, {"bits": 8, "zeros": "packed"})),
    ],
)
def test_a_feed_forward_block_is_two_kernels(gpu, formats):
    program = gpu(*feed_forward(1, 136, 72, formats), precision="fp16")
    assert steps(program) == [PRODUCT if formats is None else PACKED] * 2
    assert {"n", "g", "u", "h"} <= set(program._executable.steps[0].nodes)


@pytest.mark.parametrize("arch", [slow("sm_80"), slow("gfx942"), CARD])
@pytest.mark.parametrize("formats", [None, {}], ids=["dense", "packed"])
@pytest.mark.parametrize(("depth", "columns"), [(9000, 41), (9000, 2048), (2056, 128256)])
def test_the_tiles_of_a_language_model(gpu, arch, monkeypatch, tmp_path, formats, depth, columns):
    """The simulator takes each through fewer columns. The last tile and the last step are ragged."""
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    choose = gemv_plan.choose_gemv_tile
    monkeypatch.setattr(schedule, "choose_gemv_tile", lambda weights, _, *others: choose(weights, columns, *others))
    node, constants = layer("y", "x", depth, 141 if arch else 4141, 0, formats)
    gpu(node, {"x": row(1, depth)}, constants, precision="fp16")


@pytest.mark.parametrize("arch", [slow("sm_80"), CARD])
@pytest.mark.parametrize(
    ("before", "shape", "outputs", "first"),
    [
        ("n = Softmax(x)", (1, 1, 48), "y", []),
        ("a, b = Split<axis=1>(x) n = Mul(a, b)", (1, 96), "y", []),
        ("n = Softmax(x)", (1, 48), "y n", ["normalisation"]),  # the row has another reader
        ("s = Softmax(x) n, rest = Split<axis=1>(s)", (1, 96), "y", ["normalisation"]),  # the product reads a part
        ("s = Softmax(x) n = Flatten<axis=0>(s)", (2, 24), "y", ["normalisation"]),  # the map has two rows
    ],
)
def test_only_a_map_of_the_one_row_is_a_prologue(gpu, before, shape, outputs, first):
    node, constants = layer("y", "n", 48, 20, 0, None)
    program = gpu(f"{before} {node}", {"x": row(*shape)}, constants, outputs, precision="fp16")
    assert steps(program) == [*first, PRODUCT]


@pytest.mark.parametrize("arch", [slow("sm_80"), CARD])
def test_a_row_that_is_not_whole_groups_is_padded(gpu):
    node, constants = layer("y", "n", 45, 7, 0, None)
    gpu(f"n = Softmax(x) {node}", {"x": row(1, 45)}, constants, limit=LIMITS["fp16"])


@pytest.mark.parametrize("arch", [slow("sm_80"), CARD])
@pytest.mark.parametrize("formats", [None, {}], ids=["dense", "packed"])
def test_a_row_that_is_too_long_for_shared_memory_takes_another_kernel(gpu, formats):
    node, constants = layer("y", "n", 25600, 16, 0, formats)
    assert len(steps(gpu(f"n = Relu(x) {node}", {"x": row(1, 25600)}, constants, precision="fp16"))) > 1


@pytest.mark.parametrize("arch", [slow("sm_80"), slow("gfx906"), CARD])
def test_an_infinite_weight_in_the_last_run_stays_infinite(gpu):
    node, constants = layer("y", "x", 520, 8, 0, None)
    constants["y_w"][-1, 0] = np.inf
    gpu(node, {"x": row(1, 520)}, constants, precision="fp16")
