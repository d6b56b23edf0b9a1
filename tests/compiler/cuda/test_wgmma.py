"""Runs the WGMMA kernel's packed weights, second products and row statistics on a card: the simulator has no WGMMA."""

import numpy as np
import pytest

import compiler
from compiler.cuda import statistics_fusion, tiles
from compiler.gpu import product_fusion, serpentine
from tests.compiler.cuda.test_kernels import force_tile
from tests.compiler.gated_models import feed_forward
from tests.compiler.models import Checker, arrays, assert_close, write_model
from tests.compiler.normalised_models import SPELLINGS, normalised_block
from tests.compiler.packed_models import n_bits

pytestmark = pytest.mark.gpu
PROJECTION_BLOCK = (
    """r = Relu(x) a = Conv<pads=[1,1,1,1], strides=[2,2]>(r, w1) t = Relu(a) b = Conv(t, w2, b2)
    c = Conv<strides=[2,2]>(r, w3, b3) s = Add(b, c) y = Relu(s)""",
    {"x": (9, 144, 77, 75)},
    {"w1": (48, 144, 3, 3), "w2": (200, 48, 1, 1), "b2": (200,), "w3": (200, 144, 1, 1), "b3": (200,)},
)


@pytest.fixture
def cuda(tmp_path, monkeypatch):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    return Checker(tmp_path, {"target": "cuda", "precision": "fp16"})


def has_halves(tile):
    return tile.columns % 64 == 0


@pytest.mark.parametrize("tile", [*filter(has_halves, tiles.WGMMA_TILES)], ids=str)
def test_every_tile_with_a_gate(cuda, monkeypatch, tile):
    monkeypatch.setattr(tiles, "rank_wgmma", force_tile(tile))
    assert len(cuda(*feed_forward(4100, 136, 1320))._executable.steps) == 3


@pytest.mark.parametrize("tile", [tile for tile in tiles.UNPACKING_TILES if tile.columns >= 128], ids=str)
def test_every_unpacking_tile_with_a_gate(cuda, monkeypatch, tile):
    monkeypatch.setattr(tiles, "rank_wgmma", force_tile(tile))
    assert len(cuda(*feed_forward(4100, 136, 1320, {}))._executable.steps) == 3


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    ("depth", "formats"),
    [
        (45, {"block": 16}),
        (1100, {"block": 128, "zeros": "packed"}),
        (300, {"bits": 8, "block": 16, "zeros": "packed"}),
        (640, {"zeros": "float"}),
    ],
)
def test_every_packed_format(cuda, precision, depth, formats):
    node, constants = n_bits(depth, 83, bias=True, **formats)
    cuda(node, {"x": (70, depth)}, constants, precision=precision)


@pytest.mark.parametrize("tile", tiles.TWO_PRODUCT_TILES, ids=str)
def test_every_tile_with_a_projection_shortcut(cuda, monkeypatch, tile):
    monkeypatch.setattr(tiles, "rank_wgmma", force_tile(tile))
    assert {"b", "c"} <= set(cuda(*PROJECTION_BLOCK)._executable.steps[-1].nodes)


def test_a_projection_shortcut_in_int8_equals_two_kernels(cuda, monkeypatch, tmp_path):
    body, inputs, constants = PROJECTION_BLOCK
    path, inputs = write_model(tmp_path, body, arrays(inputs), constants), arrays(inputs)
    np.savez(samples := tmp_path / "samples.npz", **inputs)
    fused = compiler.compile(path, target="cuda", precision="int8", calibration=samples)
    monkeypatch.setattr(product_fusion, "MIN_SHORTCUT_RESULTS", 1 << 40)
    apart = compiler.compile(path, target="cuda", precision="int8", calibration=samples, options={"tune": False})
    assert len(apart._executable.steps) == len(fused._executable.steps) + 1
    assert_close(fused.run(inputs)["y"], apart.run(inputs)["y"], 1e-6)
    assert_close(fused.run(inputs)["y"], compiler.compile(path).run(inputs)["y"], 0.03)


@pytest.mark.parametrize("tile", tiles.WGMMA_TILES, ids=str)
def test_every_tile_backward_and_with_stationary_weights(cuda, monkeypatch, tile):
    monkeypatch.setattr(serpentine, "MIN_BYTES", 0)
    chosen, force = [], force_tile(tile)
    monkeypatch.setattr(tiles, "rank_wgmma", lambda *given: chosen.extend(force(*given)) or chosen[-1:])
    body = "a = Conv<pads=[1,1,1,1]>(x, w1) r = Relu(a) b = Conv(r, w2) t = Relu(b) y = Conv<strides=[1,2]>(t, w3)"
    filters = {"w1": (64, 16, 3, 3), "w2": (2 * tile.columns, 64, 1, 1), "w3": (24, 2 * tile.columns, 1, 1)}
    cuda(body, {"x": (11, 16, 117, 113)}, filters)
    assert chosen[1].is_stationary


@pytest.mark.parametrize("formats", [None, {}], ids=["dense", "packed"])
def test_a_small_models_prompt_with_every_candidate(cuda, formats):
    """Its tiles are so few that split-K pays, which a gate cannot use."""
    cuda(*feed_forward(128, 576, 1536, formats))


@pytest.mark.parametrize(
    ("tile", "splits"),
    [*((tile, 1) for tile in tiles.WGMMA_TILES), *((tile, 2) for tile in tiles.SPLIT_K_TILES)],
    ids=str,
)
def test_every_tile_with_row_statistics(cuda, monkeypatch, tile, splits):
    monkeypatch.setattr(tiles, "rank_wgmma", force_tile(tile, splits))
    monkeypatch.setattr(statistics_fusion, "MAX_SHARE", 1 << 30)
    rows = (3, 41) if splits > 1 else (3, 9001)
    assert len(cuda(*normalised_block(rows=rows, width=352, hidden=264))._executable.steps) == 4


def test_many_rows_finish_their_statistics_in_a_kernel(cuda):
    steps = cuda(*normalised_block(rows=(3, 9001), width=352, hidden=264))._executable.steps
    assert [step.kind for step in steps] == ["copy", "matrix product", "reduction", *["matrix product"] * 2]


@pytest.mark.parametrize(("precision", "spelling"), [("bf16", "layer"), ("fp16", "rms")])
def test_row_statistics_in_each_precision(cuda, precision, spelling):
    program = cuda(*normalised_block(SPELLINGS[spelling], (500,), 416, 200), precision=precision)
    assert [step.kind for step in program._executable.steps if step.kind != "copy"] == ["matrix product"] * 3
