"""Checks the GEMV kernel's split of its panels, and its integer products at the edges of their ranges."""

import numpy as np
import pytest

import compiler
from compiler.cpu.gemv import STREAMS, ZEN_STREAMS, uncached_weights
from compiler.cpu.runtime import describe
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import MatMul
from tests.compiler.models import arrays, assert_close, write_model
from tests.compiler.packed_models import by_formula, n_bits

LIMITS = {"fp32": 5e-7, "fp16": 1e-4}
DEPTH = 96
NEEDS = {"x86-64-v3": "avx2", "x86-64-v4": "avx512bw"}


@pytest.fixture(params=[None, *(pytest.param(name, marks=pytest.mark.slow) for name in NEEDS)])
def arch(request):
    if request.param and not describe(None, "fp32", 1, 0).has(NEEDS[request.param]):
        pytest.skip(f"this processor lacks {NEEDS[request.param]}")
    return request.param


def product(folder, bits, precision, rows, constants=None, zeros=None, block=32, columns=40, **settings):
    """Return the compiled product, and the same by its formula."""
    node, random = n_bits(DEPTH, columns, bits, block, zeros)
    constants = random | (constants or {})
    path = write_model(folder, node, arrays({"x": (rows, DEPTH)}), constants)
    program = compiler.compile(path, precision=precision, **settings)
    return lambda x: program.run({"x": x})["y"], lambda x: by_formula(x, constants, bits, block)


@pytest.mark.parametrize(("columns", "streams"), [(1, STREAMS), (1219, STREAMS), (1283, ZEN_STREAMS)])
def test_one_row_times_float_weights(cpu, monkeypatch, columns, streams):
    """Neither the threads nor their streams get equal shares of the panels, and the last slice is short."""
    monkeypatch.setattr("compiler.cpu.gemv.LAST_LEVEL_BYTES", 0)
    for name in "STREAMS", "ZEN_STREAMS":  # whichever this processor takes
        monkeypatch.setattr(f"compiler.cpu.gemv.{name}", streams)
    cpu("p = MatMul(x, w) y = Add(p, b)", {"x": (1, 1, 37)}, {"w": (37, columns), "b": (columns,)}, threads=2)


@pytest.mark.parametrize(("columns", "expected"), [(8, []), (1024, [(1024, 1024)] * 4)])
def test_only_the_weights_that_leave_the_cache_are_streamed(columns, expected):
    x, recurrent, *others = (Value.of(np.zeros((1024, n), np.float32)) for n in (1024, 512, *[columns] * 4))
    nodes = [Node(MatMul(), [x, w], Value(w.shape, x.dtype), frozenset()) for w in (recurrent, recurrent, *others)]
    assert [matrix.shape for matrix in uncached_weights(Graph({}, {}, nodes))] == expected


@pytest.mark.parametrize("in_integers", [True, False])
def test_many_rows_in_either_kernel(tmp_path, monkeypatch, in_integers):
    monkeypatch.setattr("compiler.cpu.schedule.suits_integers", lambda *_: in_integers)
    ours, exact = product(tmp_path, 4, "fp16", rows=67, columns=299 + in_integers, threads=2)
    x = arrays({"x": (67, DEPTH)})["x"]
    assert_close(ours(x), exact(x), LIMITS["fp16"])


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("bits", [4, 8])
class TestDigits:
    def test_the_largest_sums_do_not_overflow(self, tmp_path, arch, bits, precision):
        """Every level is the lowest or the highest, and each group's activations are equal."""
        levels = np.broadcast_to(np.arange(40, dtype=np.uint8)[:, None, None] % 2 * 255, (40, 3, 4 * bits))
        ours, exact = product(tmp_path, bits, precision, 2, {"y_w": levels}, arch=arch)
        for value in (1, 2 - 2**-23, 2 - 2**-6, 2 - 2**-6 - 2**-23, 1 + 2**-7 + 2**-15):
            x = np.full((2, DEPTH), value, np.float32) * np.float32([[1], [-1]])
            assert_close(ours(x), exact(x), LIMITS[precision])

    def test_each_row_keeps_its_precision_at_any_magnitude(self, tmp_path, arch, bits, precision):
        ours, exact = product(tmp_path, bits, precision, 2, arch=arch)
        for magnitudes in ([1e-30, 1e30], [0, 1]):
            x = arrays({"x": (2, DEPTH)})["x"] * np.float32(magnitudes)[:, None]
            for actual, expected in zip(ours(x), exact(x), strict=True):
                assert_close(actual, expected, LIMITS[precision])

    def test_whole_numbers_are_exact(self, tmp_path, arch, bits, precision):
        ours, exact = product(tmp_path, bits, precision, 2, {"y_s": np.ones((40, 3), np.float32)}, arch=arch)
        x = np.random.default_rng(0).integers(-999, 999, (2, DEPTH)).astype(np.float32)
        np.testing.assert_array_equal(ours(x), exact(x))

    @pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
    def test_a_value_that_is_not_finite_propagates(self, tmp_path, arch, bits, precision, value):
        ours, exact = product(tmp_path, bits, precision, 2, arch=arch)
        x = arrays({"x": (2, DEPTH)})["x"]
        x[1, 41] = value
        with np.errstate(invalid="ignore"):
            assert_close(ours(x), exact(x), LIMITS[precision])


@pytest.mark.slow
@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 16, "float"), (4, 256, None), (8, 32, "float")])
def test_blocks_and_zero_points(tmp_path, arch, precision, bits, block, zeros):
    ours, exact = product(tmp_path, bits, precision, 2, zeros=zeros, block=block, arch=arch)
    x = arrays({"x": (2, DEPTH)})["x"]
    assert_close(ours(x), exact(x), LIMITS[precision])
