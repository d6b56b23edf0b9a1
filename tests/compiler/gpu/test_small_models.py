"""Checks what shortens a chain of small kernels, such as a recommender's or a policy's at batch 1."""

import numpy as np
import pytest

from tests.compiler.gpu.targets import CARD, slow
from tests.compiler.models import LIMITS, kinds

pytestmark = pytest.mark.parametrize("arch", ["sm_80", slow("gfx942"), slow("gfx1100"), CARD])
EXACT = LIMITS["fp32"]  # which a product in TF32 would miss


@pytest.mark.parametrize(
    ("left", "right", "extra"),
    [
        ((1, 9, 128), (1, 9, 128), (9, 9)),
        ((2, 1, 5, 37), (1, 3, 7, 37), (5, 1)),
        ((1, 1, 600), (1, 1, 600), (1,)),
        ((2, 3, 2), (2, 4, 2), (4,)),
    ],
)
def test_a_small_product_of_rows_is_a_reduction_with_its_epilogue(gpu, left, right, extra):
    order = [*range(len(right) - 2), len(right) - 1, len(right) - 2]
    body = f"t = Transpose<perm={order}>(b) p = MatMul(a, t) y = Sub(p, c)"
    assert kinds(gpu(body, {"a": left, "b": right, "c": extra}, limit=EXACT)) == ["matrix product"]


@pytest.mark.parametrize("tables", [2, 7])
def test_a_recommender_copies_nothing_in_a_launch_of_its_own(gpu, tables):
    lookups = " ".join(f"e{i} = Gather(table{i}, id{i})" for i in range(tables))
    vectors = ", ".join(f"e{i}" for i in range(tables))
    body = f"""b = MatMul(x, w0) d = Relu(b) {lookups} j = Concat<axis=1>(d, {vectors})
        f = Reshape(j, features) t = Transpose(f) z = MatMul(f, t) flat = Flatten<axis=0>(z)
        pairs = Gather<axis=1>(flat, lower) k = Concat<axis=1>(d, pairs) y = MatMul(k, w1)"""
    lower = np.flatnonzero(np.tri(tables + 1, k=-1))
    inputs = {"x": (1, 256)} | {f"id{i}": np.array([i]) for i in range(tables)}
    constants = {"w0": (256, 16), "w1": (16 + len(lower), 5), "features": [-1, 16], "lower": lower}
    program = gpu(body, inputs, constants | {f"table{i}": (9 + i, 16) for i in range(tables)}, limit=EXACT)
    assert [step.kind for step in program._executable.steps] == ["reduction", "matrix product", "gather", "reduction"]


@pytest.mark.parametrize(("depth", "columns"), [(13, 3), (256, 33), (479, 5)])
def test_a_layer_normalises_its_own_input(gpu, depth, columns):
    body = "s = Sub(x, mean) c = Clip(s, low, high) p = MatMul(c, w) b = Add(p, bias) y = Tanh(b)"
    constants = {"mean": (depth,), "low": np.float32(-1), "high": np.float32(1), "w": (depth, columns)}
    program = gpu(body, {"x": (1, depth)}, constants | {"bias": (columns,)}, limit=EXACT)
    assert list(program.kernels) == ["s + c + p + b + y"]


@pytest.mark.parametrize(("last", "outputs"), [("y = Add(p, c)", "y"), ("y = Tanh(p)", "c y")])
def test_an_input_that_is_needed_again_keeps_its_kernel(gpu, last, outputs):
    program = gpu(f"c = Abs(x) p = MatMul(c, w) {last}", {"x": (1, 24)}, {"w": (24, 24)}, outputs, limit=EXACT)
    assert kinds(program) == ["elementwise operation", "reduction"]


def test_parallel_chains_advance_side_by_side(gpu):
    """As in PyTorch's export of `EmbeddingBag`, each table's lookup is followed by its own sum."""
    bags = " ".join(f"e{i} = Gather(table, ids{i}) s{i} = ReduceSum(e{i}, first)" for i in range(5))
    inputs = {f"ids{i}": np.arange(i, 2 * i + 2) for i in range(5)}
    program = gpu(f"{bags} y = Concat<axis=1>(s0, s1, s2, s3, s4)", inputs, {"table": (12, 16), "first": [0]})
    assert [step.nodes for step in program._executable.steps] == [tuple(f"{x}{i}" for i in range(5)) for x in "es"]
