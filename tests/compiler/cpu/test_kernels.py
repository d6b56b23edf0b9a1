"""Checks the kernels that the CPU chooses by shape: Winograd, depthwise, fused separable, attention, VNNI and BF16."""

import platform
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import compiler
from compiler.cpu.architectures import X86_LEVELS
from compiler.cpu.attention import BlockedAttention
from compiler.cpu.build import optimised_module, target_machine
from compiler.cpu.dot_products import ANY_BYTE, DotProducts, dot_products
from compiler.cpu.grouped import Grouped
from compiler.cpu.runtime import describe
from compiler.cpu.winograd import Winograd
from compiler.dtypes import BFLOAT16, UINT8
from compiler.runtime.executable import Region
from tests.compiler.models import arrays, attention, kinds, write_model
from tests.support.planted_changes import SLOWDOWNS, WRONG_KERNEL, no_op

HOST = describe(None, "fp32", 1, 0)
AVX2 = {"arch": "x86-64-v3"} if platform.machine() == "x86_64" else {}

WINOGRAD = {  # attributes, image, weights, the outputs of a patch, settings
    "ragged patches": ("pads=[1,1,1,1]", (3, 64, 27, 30), (64, 64, 3, 3), (4, 4), {}),
    "panels for two threads": ("pads=[1,1,1,1]", (1, 64, 15, 16), (128, 64, 3, 3), (4, 4), {"threads": 2}),
    "ragged channels": ("pads=[0,2,3,1]", (2, 37, 22, 19), (55, 37, 3, 3), (4, 4), {"threads": 2}),
    "AVX2": ("", (2, 37, 22, 25), (43, 37, 3, 3), (4, 4), AVX2),
    "few pixels": ("pads=[1,1,1,1]", (1, 128, 7, 7), (64, 128, 3, 3), (2, 2), {}),
    "5x5": ("pads=[2,2,2,2]", (1, 48, 17, 19), (64, 48, 5, 5), (2, 2), {}),
    "1x7": ("pads=[0,3,0,3]", (2, 96, 17, 17), (64, 96, 1, 7), (1, 2), {}),
    "7x1 in fp16": ("pads=[3,0,3,0]", (2, 96, 17, 17), (64, 96, 7, 1), (4, 1), {"precision": "fp16"}),
    "merged groups": ("group=8, pads=[1,1,1,1]", (2, 160, 15, 16), (32, 20, 3, 3), (4, 4), {"threads": 2}),
    "ragged groups": ("group=7, pads=[1,1,1,1]", (1, 168, 20, 20), (168, 24, 3, 3), (4, 4), {}),
    "5x5 in fp16": ("pads=[2,2,2,2]", (1, 48, 20, 24), (64, 48, 5, 5), (4, 4), {"precision": "fp16"}),
    "a stem": ("pads=[3,3,3,3], strides=[2,2]", (2, 3, 47, 60), (64, 3, 7, 7), (3, 3), {"threads": 2}),
    "a stem in AVX2": ("pads=[2,2,3,3], strides=[2,2]", (1, 3, 48, 59), (64, 3, 7, 7), (3, 3), AVX2),
    "phases of ragged channels": ("strides=[2,2]", (1, 21, 82, 81), (128, 21, 3, 3), (5, 5), {}),
    "a stride on one axis": ("pads=[1,2,1,2], strides=[1,2]", (1, 32, 24, 47), (64, 32, 3, 5), (4, 4), {}),
}


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograd(cpu, planned, name):
    attributes, image, weights, patch, settings = WINOGRAD[name]
    body = f"c = Conv{f'<{attributes}>' if attributes else ''}(x, w, b) y = Relu(c)"
    cpu(body, {"x": image}, {"w": weights, "b": weights[:1]}, **settings)
    assert [(kernel.down.outputs, kernel.across.outputs) for kernel in planned if isinstance(kernel, Winograd)] == [
        patch
    ]


@pytest.mark.skipif(not AVX2, reason="these tiles are x86's")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("rows", "vectors"), [(1, 8), (2, 4), (3, 2)])
def test_the_fewer_the_rows_the_wider_the_tile(cpu, planned, rows, vectors, precision):
    cpu("y = MatMul(a, b)", {"a": (rows, 601)}, {"b": (601, 379)}, precision=precision, threads=2, **AVX2)
    assert planned[-1].tile.vectors == vectors


@pytest.mark.skipif(not HOST.has("avx512f"), reason="needs AVX-512")
@pytest.mark.parametrize(("rows", "tile"), [(16, (8, 3)), (17, (6, 4)), (40, (6, 4))])
def test_few_rows_get_a_tile_that_they_fill(cpu, planned, rows, tile):
    cpu("y = MatMul(a, b)", {"a": (rows, 601)}, {"b": (601, 379)}, threads=2)
    assert (planned[-1].tile.height, planned[-1].tile.vectors) == tile


def test_winograd_reads_a_float16_image(cpu, planned):
    weights = (arrays({"w": (64, 64, 3, 3)})["w"] / 24).astype(np.float16)
    image = arrays({"x": (1, 18, 18, 64)})["x"].astype(np.float16)
    cpu("t = Transpose<perm=[0,3,1,2]>(x) y = Conv<pads=[1,1,1,1]>(t, w)", {"x": image}, {"w": weights}, limit=2e-3)
    assert [kernel.image.start.dtype for kernel in planned if isinstance(kernel, Winograd)] == [np.float16]


def test_winograd_reads_a_slice_of_channels_and_adds_a_residual(cpu, planned):
    body = "a = Conv(x, w1) s, r = Split<axis=1>(a) c = Conv<pads=[1,1,1,1]>(s, w2) y = Add(c, r)"
    cpu(body, {"x": (2, 8, 18, 18)}, {"w1": (128, 8, 1, 1), "w2": (64, 64, 3, 3)})
    assert any(isinstance(kernel, Winograd) for kernel in planned)


@pytest.mark.parametrize(
    ("attributes", "weights", "settings"),
    [
        ("pads=[1,1,1,1], strides=[2,2]", (64, 64, 3, 3), {"threads": 2}),
        ("pads=[4,0,1,5], strides=[1,2], dilations=[2,3], group=2", (40, 32, 3, 2), AVX2),
    ],
)
def test_taps_in_the_padding_need_no_padded_image(cpu, planned, attributes, weights, settings):
    cpu(f"y = Conv<{attributes}>(x, w)", {"x": (3, 64, 13, 18)}, {"w": weights}, **settings)
    assert planned[-2].padding


@pytest.mark.parametrize(
    ("attributes", "image", "window", "settings"),
    [
        ("pads=[2,2,2,2]", (2, 42, 11, 11), (5, 5), {"threads": 2}),
        ("pads=[2,3,3,3], strides=[2,2]", (1, 21, 21, 37), (7, 7), AVX2),
        ("pads=[4,4,5,6], strides=[3,1]", (2, 16, 3, 2), (2, 3), {}),
    ],
)
def test_depthwise_strips(cpu, attributes, image, window, settings):
    cpu(f"y = Conv<group={image[1]}, {attributes}>(x, w)", {"x": image}, {"w": (image[1], 1, *window)}, **settings)


@pytest.mark.parametrize(
    ("attributes", "image", "weights", "settings"),
    [
        ("group=7, pads=[1,1,1,1]", (2, 21, 9, 19), (21, 3, 3, 3), {"threads": 2}),
        ("group=3, pads=[0,2,1,1], strides=[2,2]", (1, 39, 12, 7), (36, 13, 2, 4), AVX2),
        ("group=4, pads=[1,1,1,1]", (1, 4, 5, 5), (8, 1, 3, 3), AVX2),
    ],
    ids=["several groups in a vector", "several vectors in a group", "a depth multiplier"],
)
def test_small_groups(cpu, planned, attributes, image, weights, settings):
    cpu(f"c = Conv<{attributes}>(x, w, b) y = Relu(c)", {"x": image}, {"w": weights, "b": weights[:1]}, **settings)
    assert any(isinstance(getattr(kernel, "body", None), Grouped) for kernel in planned)


@pytest.mark.parametrize("settings", [{"threads": 3}, {"precision": "fp16", **AVX2}], ids=str)
def test_slabs_of_panels_with_several_passes_and_blocks(cpu, planned, settings):
    cpu("y = MatMul(a, b)", {"a": (301, 530)}, {"b": (530, 309)}, **settings)
    gemm = planned[-1]
    assert gemm.slab_panels.number > 1 or gemm.tile.width == 64
    assert gemm.runs_per_pass.number < gemm.run_count.number


SEPARABLE = (
    """d = Conv<group=44, pads=[1,1,1,1], strides=[2,2]>(x, w1, b) r = Relu(d) p = Conv(r, w2)
    e = Sigmoid(p) q = Conv(e, w3) y = Add(p, q)""",
    {"x": (3, 44, 45, 53)},
    {"w1": (44, 1, 3, 3), "b": (44,), "w2": (70, 44, 1, 1), "w3": (70, 70, 1, 1)},
)


@pytest.mark.parametrize("settings", [{}, {"threads": 2}, {"threads": 7}, AVX2], ids=str)
def test_a_pointwise_convolution_is_fused_with_its_producer(cpu, settings):
    kernels = cpu(*SEPARABLE, **settings).kernels
    assert [kernels[label]["kind"] for label in ("d + r + p", "e + q + y")] == ["separable convolution", "convolution"]


@pytest.mark.parametrize("zero", [0, pytest.param(128, marks=pytest.mark.slow)])
def test_quantising_a_wide_image_is_fused_into_a_pointwise_convolution(cpu, planned, zero):
    body = """t = Transpose<perm=[0,3,1,2]>(x) q = QuantizeLinear(t, step, zero) d = DequantizeLinear(q, step, zero)
    w = DequantizeLinear(levels, step) y = Conv(d, w)"""
    levels = np.random.default_rng(0).integers(-127, 128, (19, 37, 1, 1), np.int8)
    cpu(body, {"x": (1, 25, 301, 37)}, {"step": np.float32(2**-5), "zero": np.uint8(zero), "levels": levels}, threads=2)
    assert any(getattr(kernel, "fusion", None) and kernel.a.dtype.kind in "iu" for kernel in planned)


@pytest.mark.skipif(not AVX2, reason="SSE is x86's")
def test_vectors_of_four_lanes_as_on_arm(cpu, planned, monkeypatch):
    monkeypatch.setitem(X86_LEVELS, "x86-64-v2", "+sse4.2")
    cpu(*SEPARABLE, arch="x86-64-v2")
    cpu(*attention(depth=20), arch="x86-64-v2")
    cpu("y = Conv(x, w)", {"x": (1, 37, 22, 25)}, {"w": (43, 37, 3, 3)}, arch="x86-64-v2")
    assert {BlockedAttention, Winograd} <= set(map(type, planned))


def test_threads_serve_runs_whether_they_spin_or_sleep(cpu):
    alone, together = cpu(*SEPARABLE), cpu(*SEPARABLE, threads=2)
    for number, pause in enumerate([0, 0, 0.0003, 0.001, 0.02] * 4):
        inputs = {"x": arrays(SEPARABLE[1])["x"] + number}
        expected = alone.run(inputs)["y"]
        assert sum(together.profile(inputs).values()) > 0
        time.sleep(pause)
        np.testing.assert_array_equal(together.run(inputs)["y"], expected)


@pytest.mark.parametrize(("rows", "is_mapped"), [(5000, True), (20, False)])
def test_large_tables_are_mapped(cpu, monkeypatch, rows, is_mapped):
    monkeypatch.setattr("compiler.cpu.schedule.MAPPED_BYTES", 100_000)
    program = cpu("e = Gather(t, i) y = MatMul(e, w)", {"i": np.array([3, rows - 1])}, {"t": (rows, 32), "w": (32, 32)})
    mapped = [region for region, data in program._runtime._weights.items() if isinstance(data, np.memmap)]
    assert mapped == [Region.COLD_WEIGHTS] * is_mapped


def test_a_layer_that_is_also_an_output_is_not_fused(cpu):
    assert "depthwise convolution" in kinds(cpu(*SEPARABLE, outputs="r y"))


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ({"heads": 3, "batch": 1, "queries": 101, "keys": 101, "mask": "causal"}, {"threads": 2}),
        ({"queries": 53, "keys": 77, "depth": 24}, AVX2),
        ({"queries": 1, "keys": 3, "depth": 16, "mask": "none"}, {}),
    ],
    ids=str,
)
def test_attention_is_one_kernel(cpu, planned, shape, settings):
    cpu(*attention(**shape), **settings)
    assert [type(kernel) for kernel in planned] == [BlockedAttention]


def test_attention_takes_scores_far_apart_and_keeps_a_nan_to_its_query(cpu):
    body, shapes, constants = attention(heads=3, batch=1, queries=101, keys=101, mask="causal")
    inputs = arrays(shapes)
    inputs["q"][0, :50] *= 40  # so that most weights underflow
    inputs["mask"][70, 5] = np.nan
    cpu(body, inputs, constants, threads=2)


@pytest.mark.parametrize("hidden", [-np.inf, -3.4e38])
def test_attention_skips_the_keys_that_a_constant_mask_hides(cpu, planned, hidden):
    body, inputs, constants = attention(queries=150, keys=170)
    del inputs["mask"]
    cpu(body, inputs, constants | {"mask": np.where(np.tri(150, 170, 3), 0, hidden).astype(np.float32)}, threads=2)
    assert planned[-1].block_limits.view.buffer.data.tolist() == [27, 51, 75, 99, 123, 147, 153]


@pytest.mark.skipif(dot_products(HOST).fast_weights != ANY_BYTE, reason="needs VNNI or sdot")
def test_vnni_gives_the_same_bits_as_16_bit_integers(tmp_path, planned, monkeypatch):
    body = """a = Relu(x) c = Conv<pads=[1,1,1,1]>(a, w1) r = Relu(c) d = Conv<pads=[1,0,1,2], strides=[2,2]>(r, w2)
        s = Relu(d) f = Flatten(s) y = MatMul(f, w3)"""
    inputs = arrays({"x": (3, 5, 9, 9)})
    path = write_model(tmp_path, body, inputs, {"w1": (67, 5, 3, 3), "w2": (9, 67, 3, 3), "w3": (225, 30)})
    np.savez(tmp_path / "samples.npz", **inputs)
    settings = {"precision": "int8", "calibration": tmp_path / "samples.npz"}
    in_bytes = compiler.compile(path, threads=2, **settings).run(inputs)["y"]
    monkeypatch.setattr("compiler.passes.quantisation.dot_products", lambda _: DotProducts())
    np.testing.assert_array_equal(compiler.compile(path, **settings).run(inputs)["y"], in_bytes)
    assert sum(kernel.a.dtype == UINT8 for kernel in planned if hasattr(kernel, "a")) == 3


@pytest.mark.skipif(not HOST.has("avx512bf16"), reason="needs AVX-512 with BF16")
@pytest.mark.parametrize("depth", [1100, 71])
def test_bfloat16_is_multiplied_in_pairs_if_the_depth_is_even(cpu, planned, depth):
    cpu("y = MatMul(a, b)", {"a": (2, 23, depth)}, {"b": (depth, 70)}, precision="bf16", threads=2)
    assert (planned[-1].a.dtype == BFLOAT16) == (depth % 2 == 0)


@pytest.mark.skipif(not HOST.has("avx512bf16"), reason="needs AVX-512 with BF16")
@pytest.mark.parametrize(("last", "copies"), [("Neg(q)", 1), ("Add(q, h)", 2)])
def test_what_only_bfloat16_products_read_needs_no_copy(cpu, last, copies):
    body = f"p = MatMul(x, w1) h = Tanh(p) q = MatMul(h, w2) y = {last}"
    program = cpu(body, {"x": (9, 32)}, {"w1": (32, 70), "w2": (70, 70)}, precision="bf16")
    assert sum(step.kind == "copy" for step in program._executable.steps) == copies


@pytest.mark.skipif(not HOST.has("avx512bf16"), reason="needs AVX-512 with BF16")
@pytest.mark.parametrize(("queries", "keys", "depth", "is_causal"), [(29, 131, 96, False), (53, 53, 32, True)])
def test_bfloat16_attention_takes_an_odd_number_of_keys(cpu, planned, queries, keys, depth, is_causal):
    inputs = {"q": (2, 3, queries, depth), "k": (2, 3, keys, depth), "v": (2, 3, keys, depth)}
    mask = np.triu(np.full((queries, keys), -np.inf if is_causal else 0, np.float32), 1)
    body = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) d = Div(s, n) m = Add(d, mask) p = Softmax(m) "
    constants = {"n": np.float32(depth**0.5), "mask": mask}
    cpu(body + "y = MatMul(p, v)", inputs, constants, precision="bf16", threads=2)
    assert [each.packed_keys.dtype for each in planned if isinstance(each, BlockedAttention)] == [BFLOAT16]


@pytest.mark.parametrize("edit", [no_op(1), no_op(3), WRONG_KERNEL, *(slowdown.edit for slowdown in SLOWDOWNS)])
def test_the_benchmarks_edits_still_apply(edit):
    assert edit.old in (Path(compiler.__file__).parent.parent / edit.path).read_text()


def test_without_winograd_sums_of_whole_numbers_are_exact(cpu):
    mask = (np.random.default_rng(0).random((1, 1, 28, 28)) < 0.1).astype(np.float32).repeat(64, axis=1)
    model = "y = Conv<pads=[1,1,1,1]>(x, w)", {"x": mask}, {"w": np.ones((64, 64, 3, 3), np.float32)}
    usual, exact = (cpu(*model, options={"winograd": on}).run({"x": mask})["y"] for on in (True, False))
    assert np.array_equal(exact, np.rint(usual))
    assert not np.array_equal(exact, usual)


@pytest.mark.parametrize("thread", ["target=late", "target=spin, daemon=True"])
def test_threads_neither_fail_nor_hang_when_the_process_ends(tmp_path, thread):
    path = write_model(tmp_path, "y = Relu(x)", arrays({"x": (4,)}))
    script = f"""if True:
        import threading, compiler
        step = compiler.compile({str(path)!r}, threads=2).bind({{"x": [1.0] * 4}})
        def late():
            threading.main_thread().join()
            step()
        def spin():
            while True:
                step()
        threading.Thread({thread}).start()
        step() if "late" in {thread!r} else threading.Event().wait(0.1)
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_library_call_that_a_row_shares_is_hoisted_out_of_its_loop(cpu, planned):
    cpu("y = LogSoftmax(x)", {"x": (3, 4096)}, {})
    (kernel,) = planned
    blocks = str(optimised_module(kernel, HOST, target_machine(HOST))).split("\n\n")
    calling = [block for block in blocks if "call float @log1pf" in block]
    assert calling
    assert not [block for block in calling if "store <" in block]
