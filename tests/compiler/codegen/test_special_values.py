"""Checks that fast convolutions match direct ones next to a NaN, an infinity or a huge value, and on whole numbers."""

import numpy as np
import pytest

import compiler
from runners.models.reference import reference_outputs
from tests.compiler.gpu.targets import GPU_TARGETS
from tests.compiler.models import arrays, write_model

LAYERS = {  # the node, its image and its weights
    "winograd": ("Conv<pads=[1,1,1,1]>", (2, 32, 14, 14), (72, 32, 3, 3)),
    "winograd along a line": ("Conv<pads=[0,3,0,3]>", (1, 64, 9, 17), (64, 64, 1, 7)),
    "winograd on a stem": ("Conv<pads=[3,3,3,3], strides=[2,2]>", (1, 3, 48, 48), (64, 3, 7, 7)),
    "winograd with unread pixels": ("Conv<strides=[2,2]>", (1, 4, 52, 52), (64, 4, 7, 7)),
    "merged groups": ("Conv<group=8>", (1, 32, 5, 5), (32, 4, 1, 1)),
    "small groups": ("Conv<group=8, pads=[1,1,1,1]>", (1, 32, 16, 16), (32, 4, 3, 3)),
    "merged groups in winograd": ("Conv<group=8, pads=[1,1,1,1]>", (1, 160, 16, 16), (32, 20, 3, 3)),
    "one filter to a group": ("Conv<group=32, pads=[1,1,1,1]>", (1, 128, 16, 16), (32, 4, 3, 3)),
    "groups narrower than a step": ("Conv<group=2, strides=[2,2]>", (1, 48, 9, 9), (64, 24, 3, 3)),
    "a depthwise multiplier": ("Conv<group=8, dilations=[2]>", (2, 8, 19), (16, 1, 3)),
    "blocks of pixels": ("Conv<pads=[3,3,3,3], strides=[2,2]>", (1, 3, 20, 20), (16, 3, 7, 7)),
    "phases of a stride": ("ConvTranspose<strides=[2,2]>", (1, 8, 6, 6), (8, 4, 3, 3)),
    "phases that winograd would mix": ("ConvTranspose<strides=[2,2]>", (1, 32, 16, 16), (32, 16, 5, 5)),
    "a dilated transpose": ("ConvTranspose<group=8, dilations=[2,2]>", (1, 8, 6, 6), (8, 1, 2, 2)),
}
WIDENED = "Conv<pads=[1,1,1,1]>", (1, 4, 256, 256), (4, 4, 3, 3)


def assert_poison_stays_local(check, layer, poisons, tolerance=1e-2, **settings):
    node, image, weights = layer
    x = arrays({"x": image})["x"]
    constants = {"w": weights, "c": np.float32(0.5)}
    path = write_model(check.folder, f"sums = {node}(x, w) y = Add(sums, c)", {"x": x}, constants)
    program, rng = compiler.compile(path, **check.settings, **settings), np.random.default_rng(0)
    for poison in poisons:
        poisoned = x.copy()
        poisoned.flat[[0, x.size - 1, rng.integers(x.size)]] = poison
        expected = reference_outputs(path, [{"x": poisoned}])[0]["y"]
        assert np.isfinite(expected).mean() > 0.5
        np.testing.assert_allclose(program.run({"x": poisoned})["y"], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_value_reaches_only_the_outputs_that_depend_on_it(check, layer):
    assert_poison_stays_local(check, LAYERS[layer], [np.nan, -np.inf, 1e30])


def test_a_value_does_not_spread_through_a_transposed_convolution_of_computed_weights(check):
    inputs = arrays({"x": (2, 4, 5, 5), "w": (4, 3, 3, 3)})
    inputs["x"][1, 2, 2, 2] = np.nan
    check("y = ConvTranspose<group=2, strides=[2,2]>(x, w)", inputs)


@pytest.mark.parametrize("check", GPU_TARGETS, indirect=True)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("options", [{}, {"tf32": False}, {"matrix_instructions": False}], ids=str)
@pytest.mark.parametrize("layer", [WIDENED, LAYERS["merged groups"], LAYERS["blocks of pixels"]], ids=str)
def test_a_value_does_not_spread_in_any_kernel_of_a_gpu(check, layer, options, precision):
    assert_poison_stays_local(check, layer, [np.nan, np.inf], precision=precision, options=options)


@pytest.mark.parametrize(
    "test",
    [
        "y = Greater(count, zero)",
        "y = Equal(count, two)",
        "y = Floor(count)",
        "wider = Conv<pads=[1,1,1,1]>(count, ones) pooled = MaxPool<kernel_shape=[2,2]>(wider) y = Cast<to=6>(pooled)",
    ],
)
def test_sums_of_whole_numbers_are_exact_where_the_model_tests_them(check, test):
    mask = (np.random.default_rng(0).random((1, 32, 16, 16)) < 0.005).astype(np.float32)
    constants = {"ones": np.ones((32, 32, 3, 3), np.float32), "zero": np.float32(0), "two": np.float32(2)}
    check(f"count = Conv<pads=[1,1,1,1]>(x, ones) {test}", {"x": mask}, constants, limit=1e-12)


def test_sparse_filters_give_exact_zeros(cpu):
    mask = (np.random.default_rng(0).random((1, 32, 16, 16)) < 0.02).astype(np.float32)
    diagonal = np.eye(32, dtype=np.float32)[:, :, None, None] * np.ones((3, 3), np.float32)
    cpu("count = Conv<pads=[1,1,1,1]>(x, w) y = Sqrt(count)", {"x": mask}, {"w": diagonal}, limit=1e-7)


@pytest.mark.parametrize(
    "mean",
    [
        "mean = AveragePool<kernel_shape=[11,11], pads=[1,1,1,1]>(x)",
        "mean = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
        "count = Conv(x, ones) mean = Mul(count, share)",
    ],
)
def test_the_mean_of_a_full_mask_is_one(check, mean):
    constants = {"ones": np.ones((1, 1, 5, 5), np.float32), "share": np.float32(1 / 25), "one": np.float32(1)}
    check(f"{mean} y = Equal(mean, one)", {"x": np.ones((1, 1, 14, 14), np.float32)}, constants)


@pytest.mark.parametrize("test", ["Sqrt", "Sign", "Ceil"])
def test_equal_products_cancel_where_the_model_tests_their_difference(cpu, test):
    x = arrays({"x": (64,)})["x"]
    cpu(f"a = Mul(x, x) b = Mul(z, z) gap = Sub(a, b) y = {test}(gap)", {"x": x, "z": x})


def test_a_window_of_zeros_gives_zero(cpu):
    x = arrays({"x": (1, 32, 16, 16)})["x"] * (np.arange(16) < 5)
    y = cpu("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": x}, {"w": (32, 32, 3, 3)}).run({"x": x})["y"]
    assert y[..., :6].all() and not y[..., 6:].any()


@pytest.mark.parametrize(
    "after", ["y = LeakyRelu(sums)", "logits = Conv(sums, trained) y = ArgMax<axis=1>(logits)", "y = Selu(sums)"]
)
def test_winograd_stays_where_its_rounding_is_ordinary(tmp_path, after):
    inputs, constants = arrays({"x": (1, 32, 16, 16)}), {"w": (32, 32, 3, 3), "trained": (8, 32, 1, 1)}
    path = write_model(tmp_path, f"sums = Conv<pads=[1,1,1,1]>(x, w) {after}", inputs, constants)
    assert compiler.compile(path).fingerprint != compiler.compile(path, options={"winograd": False}).fingerprint
