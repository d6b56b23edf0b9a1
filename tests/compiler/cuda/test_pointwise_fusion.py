"""Checks which products take over their neighbours on Hopper, and runs them on a card: the simulator has no WGMMA."""

import re

import numpy as np
import pytest

import compiler
from bot.cli.doctor.families import FUSED_ON_HOPPER
from compiler.cuda import build, pointwise_fusion, tiles
from compiler.cuda.fragments import permuted_column
from runners.host.machine import Target
from tests.compiler.cuda.test_kernels import force_tile
from tests.compiler.models import Checker, arrays, assert_close, kinds, write_model
from tests.compiler.normalised_models import normalised_block

START = "r = Relu(x) a = Conv(r, w0, b0) h = Relu(a) e = Conv(h, w1, b1)"
END = "n = Conv(t, w2, b2) z = Relu(n) u = Conv<pads=[1,1,1,1]>(z, w3) v = Add(u, s) y = Relu(v)"
BLOCKS = {
    "residual": f"{START} p = Add(e, r) s = Relu(p) t = Identity(s) {END}",
    "pre-activation": f"{START} s = Add(e, r) g = Mul(gain, s) o = Add(g, shift) t = Relu(o) {END}",
}
MLP = "h = MatMul(x, w1) g = Add(h, b1) t = Tanh(g) n = MatMul(t, w2) y = Add(n, x)"


def block(name, image=(3, 61, 59), width=256, narrow=56):
    """Ends in a 3 x 3 convolution, so that the pair in the middle is the only one."""
    filters = {"w0": (48, width), "w1": (width, 48), "w2": (narrow, width)}
    constants = {key: (*shape, 1, 1) for key, shape in filters.items()} | {"w3": (width, narrow, 3, 3)}
    constants |= {"b0": (48,), "b1": (width,), "b2": (narrow,), "gain": (width, 1, 1), "shift": (width, 1, 1)}
    body = BLOCKS[name]
    return body, {"x": (image[0], width, *image[1:])}, {key: x for key, x in constants.items() if key in body}


def mlp(rows=40001, width=96, hidden=384):
    return MLP, {"x": (rows, width)}, {"w1": (width, hidden), "b1": (hidden,), "w2": (hidden, width)}


def pre_activation(image=(9, 47, 45), channels=200, filters=136, activation="t = Relu(o)"):
    """The layer reads a part of a wider tensor, as in DenseNet."""
    body = f"""a = Conv(x, w0) j = Concat<axis=1>(a, x) g = Mul(j, gain) o = Add(shift, g) {activation}
        n = Conv(t, w1, b1) r = Relu(n) k = Concat<axis=1>(j, r) y = Conv<pads=[1,1,1,1]>(k, w2)"""
    shapes = {"w0": (channels - 8, 8, 1, 1), "w1": (filters, channels, 1, 1), "w2": (8, channels + filters, 3, 3)}
    shapes |= {"b1": (filters,), "gain": (channels, 1, 1), "shift": (channels, 1, 1)}
    return body, {"x": (image[0], 8, *image[1:])}, shapes


def is_fused(program, first="e", second="n"):
    return any({first, second} <= set(step.nodes) for step in program._executable.steps)


@pytest.fixture(autouse=True)
def own_cache(cache_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(pointwise_fusion, "MIN_BYTES", 0)
    monkeypatch.setattr(pointwise_fusion, "MIN_ROWS", 0)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Compiles a model without building its kernels."""
    monkeypatch.setattr("compiler.machine_code.build_cores", list)
    monkeypatch.setattr("compiler.cuda.schedule.TargetSchedule.build", lambda _, kernel: repr(kernel).encode())

    def run(body, inputs, constants, outputs="y", arch="sm_90a", precision="fp16"):
        path = write_model(tmp_path, body, arrays(inputs), constants, outputs)
        return compiler.compile(path, target="cuda", arch=arch, precision=precision)

    return run


def only_this_tile(monkeypatch, tile, splits=1):
    rank, force = tiles.rank_wgmma, force_tile(tile, splits)

    def choose(forms, processors):
        return (force if forms[0].next_columns or forms[0].has_prologue else rank)(forms, processors)[:1]

    monkeypatch.setattr(tiles, "rank_wgmma", choose)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_bottlenecks_widest_tensor_is_not_read_back(plan, at_any_size, name):
    program = plan(*block(name))
    assert is_fused(program)
    assert [x for step in program._executable.steps for x in step.outputs if x in "sz" and "e" in step.nodes] == [
        "s",
        "z",
    ]


def test_only_a_tensor_that_outgrows_the_cache_is_fused_and_only_on_hopper(plan):
    assert is_fused(plan(*mlp(50000)), "h")
    assert not is_fused(plan(*mlp(40000)), "h")
    assert not is_fused(plan(*mlp(50000), arch="sm_80"), "h")


@pytest.mark.parametrize("sizes", [{"hidden": 352}, {"width": 200}, {"width": 160, "hidden": 128}], ids=str)
def test_widths_that_the_kernel_does_not_suit_are_not_fused(plan, at_any_size, sizes):
    assert not is_fused(plan(*mlp(500, **sizes)), "h")


def test_a_product_whose_residual_comes_later_does_not_move_forward(plan, at_any_size):
    _, inputs, constants = mlp(500)
    body = "h = MatMul(x, w1) t = Add(h, b1) m = ReduceMax<axes=[-1]>(t) n = MatMul(t, w2) y = Add(n, m)"
    program = plan(body, inputs, constants)
    assert is_fused(program, "n", "y") and not is_fused(program, "h")


def test_a_map_that_others_read_too_keeps_its_kernel(plan, at_any_size):
    assert not is_fused(plan(*block("pre-activation"), outputs="y t"))


def test_a_map_before_a_pointwise_layer_becomes_its_prologue(plan):
    program = plan(*pre_activation())
    assert is_fused(program, "t") and "elementwise operation" not in kinds(program)


@pytest.mark.parametrize(
    ("change", "outputs"),
    [({}, "y t"), ({"channels": 204}, "y"), ({"filters": 520}, "y"), ({"activation": "t = Softmax<axis=1>(o)"}, "y")],
    ids=["read twice", "part of a chunk", "wide", "not elementwise"],
)
def test_maps_that_are_no_prologue(plan, change, outputs):
    assert not is_fused(plan(*pre_activation(**change), outputs=outputs), "t")


@pytest.mark.parametrize("family", FUSED_ON_HOPPER, ids=lambda family: family.name)
def test_doctor_reaches_both_kernels(plan, family):
    assert len(plan(family.nodes, family.inputs, family.weights, precision="fp32").kernels) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("family", FUSED_ON_HOPPER, ids=lambda family: family.name)
def test_doctors_models_are_within_its_limit(tmp_path, family):
    Checker(tmp_path, {"target": "cuda"})(family.nodes, family.inputs, family.weights, limit=family.limit(Target.CUDA))


def test_a_constant_that_varies_over_the_image_is_no_prologue(plan):
    body, inputs, constants = pre_activation()
    assert not is_fused(plan(body, inputs, constants | {"shift": (200, 47, 1)}), "t")


@pytest.mark.parametrize(("itemsize", "lanes"), [(4, 4), (4, 1), (2, 8), (2, 2), (2, 1), (1, 8), (1, 2)])
def test_the_depth_is_in_the_order_in_which_threads_hold_the_results(itemsize, lanes):
    """Thread t's i-th result is the i-th of its elements of A, which has 4 bytes of every 16, by the PTX manual."""
    positions = np.arange(64)
    results, operands = (positions.reshape(-1, 4, run).swapaxes(0, 1).reshape(4, -1) for run in (2, 4 // itemsize))
    np.testing.assert_array_equal(permuted_column(operands, lanes, 4 // itemsize), permuted_column(results, lanes))


@pytest.mark.parametrize("precision", ["fp16", pytest.param("fp32", marks=pytest.mark.slow)])
def test_the_kernels_neither_spill_nor_serialise_their_products(tmp_path, monkeypatch, at_any_size, precision):
    reports, assemble = [], build.assemble
    monkeypatch.setattr(build, "assemble", lambda *given: reports.append(assemble(*given)) or reports[-1])
    body, inputs, constants = mlp(500)
    body = body.replace("y =", "s =") + " e = Relu(s) p = MatMul(e, w1) y = ReduceSum(p) z = ReduceSum(s)"
    path = write_model(tmp_path, body, arrays(inputs), constants, "y z")
    program = compiler.compile(path, target="cuda", arch="sm_90a", precision=precision)
    assert is_fused(program, "h") and is_fused(program, "e", "p")
    report = "".join(text for _, text in reports)
    assert set(re.findall(r"(\d+) bytes spill stores", report)) == {"0"} and "serialized" not in report


@pytest.fixture
def cuda(tmp_path, at_any_size):
    return Checker(tmp_path, {"target": "cuda", "precision": "fp16"})


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("tile", tiles.BACK_TO_BACK_TILES, ids=str)
def test_every_back_to_back_tile(cuda, monkeypatch, tile, precision):
    only_this_tile(monkeypatch, tile)
    assert is_fused(cuda(*block("residual", image=(11, 61, 59)), precision=precision))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_pre_activation_block(cuda, precision):
    assert is_fused(cuda(*block("pre-activation"), precision=precision))


@pytest.mark.gpu
def test_a_strided_projection_shortcut(cuda):
    body = """r = Relu(x) a = Conv<pads=[1,1,1,1], strides=[2,2]>(r, w0) h = Relu(a) e = Conv(h, w1)
        c = Conv<strides=[2,2]>(r, w4) p = Add(e, c) s = Relu(p) n = Conv(s, w2) y = Relu(n) z = GlobalAveragePool(s)"""
    filters = {"w0": (48, 72, 3, 3), "w1": (256, 48, 1, 1), "w4": (256, 72, 1, 1), "w2": (120, 256, 1, 1)}
    program = cuda(body, {"x": (9, 72, 77, 75)}, filters, outputs="y z")
    assert is_fused(program) and is_fused(program, "c")


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [{}, {"width": 8, "hidden": 64}, {"width": 186, "hidden": 512}], ids=str)
def test_an_mlp(cuda, sizes):
    assert is_fused(cuda(*mlp(**sizes)), "h")


@pytest.mark.gpu
def test_an_mlp_after_a_deferred_normalisation(cuda):
    assert is_fused(cuda(*normalised_block(rows=(3, 9001), width=96, hidden=384)), "h", "d")


@pytest.mark.gpu
@pytest.mark.parametrize("name", BLOCKS)
def test_int8_equals_two_kernels(at_any_size, monkeypatch, tmp_path, name):
    body, inputs, constants = block(name)
    path, inputs = write_model(tmp_path, body, arrays(inputs), constants), arrays(inputs)
    np.savez(samples := tmp_path / "samples.npz", **inputs)
    fused = compiler.compile(path, target="cuda", precision="int8", calibration=samples)
    monkeypatch.setattr(pointwise_fusion, "MIN_BYTES", 1 << 40)
    apart = compiler.compile(path, target="cuda", precision="int8", calibration=samples, options={"tune": False})
    assert len(fused.kernels) < len(apart.kernels)
    assert_close(fused.run(inputs)["y"], apart.run(inputs)["y"], 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("tile", "splits"), [*((x, 1) for x in tiles.PROLOGUE_TILES), *((x, 2) for x in tiles.SPLIT_K_TILES)], ids=str
)
def test_every_prologue_tile(cuda, monkeypatch, tile, splits, precision):
    only_this_tile(monkeypatch, tile, splits)
    assert is_fused(cuda(*pre_activation((1, 9, 15) if splits > 1 else (19, 47, 45)), precision=precision), "t")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_prologue_that_is_infinite_at_zero_does_not_see_the_padding(cuda, precision):
    body = "a = MatMul(x, w0) s = Sigmoid(a) t = Log(s) n = MatMul(t, w1) y = Add(n, s)"
    assert is_fused(cuda(body, {"x": (300, 40)}, {"w0": (40, 40), "w1": (40, 40)}, precision=precision), "t")


@pytest.mark.gpu
def test_a_float32_prologue_sees_the_digits_that_tf32_lacks(cuda):
    x = arrays({"x": (300, 64)})["x"] + 1000
    constants = {"mean": np.float32(1000), "w": (64, 64)}
    assert is_fused(cuda("t = Sub(x, mean) n = MatMul(t, w) y = Relu(n)", {"x": x}, constants, precision="fp32"), "t")


PROLOGUES = {
    "of a slice": ("s = Slice(x, first, stop, last) t = Mul(s, gain) n = MatMul(t, w)", (3, 70, 96), (64,), (64, 24)),
    "read twice": ("s = Sigmoid(x) t = Mul(x, s) n = MatMul(t, w)", (2, 64), (), (64, 7)),
    "with a mask": ("m = Greater(gain, zero) t = Where(m, x, gain) n = MatMul(t, w)", (130, 72), (72,), (72, 500)),
    "of a line": (
        "p = Transpose<perm=[0,2,1]>(x) t = PRelu(p, gain) n = Conv(t, w)",
        (5, 99, 32),
        (32, 1),
        (40, 32, 1),
    ),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROLOGUES)
def test_other_prologues(cuda, name):
    body, shape, gain, weights = PROLOGUES[name]
    constants = {"first": [16], "stop": [80], "last": [-1], "zero": np.float32(0), "gain": gain, "w": weights}
    used = {key: value for key, value in constants.items() if key in body}
    assert is_fused(cuda(f"{body} y = Relu(n)", {"x": shape}, used, precision="fp32"), "t")
