"""Checks the kernels for Turing, Ampere and Ada, in the simulator and with NVIDIA's assembler."""

import numpy as np
import pytest

from compiler.cuda import tiles, turing
from tests.compiler.models import LIMITS, Checker, arrays, attention, kinds
from tests.compiler.tiled_models import ATTENTION, PRODUCTS, product, whole_numbers

slow = pytest.mark.slow


@pytest.fixture
def t4(tmp_path, simulated_cuda):
    return Checker(tmp_path, {"target": "cuda", "arch": "sm_75"})


def instructions(program):
    """Return the shapes and types of the `mma.sync` instructions in a simulated program."""
    words = b" ".join(program._executable.code.values()).replace(b"(", b" ").decode().split()
    return {word.removeprefix("@wave.mma.") for word in words if word.startswith("@wave.mma.")}


@pytest.mark.parametrize("name", [name if name == "padded" else pytest.param(name, marks=slow) for name in PRODUCTS])
def test_products_in_float16(t4, name):
    assert instructions(t4(*PRODUCTS[name], precision="fp16")) == {"m16n8k8.f32.f16.f16.f32"}


@slow
@pytest.mark.parametrize("tile", turing.TILES, ids=str)
def test_every_tile(t4, monkeypatch, tmp_path, tile):
    """It takes four steps, so each stage is filled again."""
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    monkeypatch.setattr(tiles, "choose_mma", lambda *_: tile)
    t4(*product(130, 200, 136), precision="fp16")


@pytest.mark.parametrize("name", [name if name == "causal" else pytest.param(name, marks=slow) for name in ATTENTION])
def test_attention_in_float16(t4, name):
    program = t4(*ATTENTION[name], precision="fp16")
    assert (kinds(program), instructions(program)) == (["attention"], {"m16n8k8.f32.f16.f16.f32"})


@slow
def test_attention_with_two_groups_of_queries_in_a_warp(t4, monkeypatch):
    monkeypatch.setattr("compiler.cuda.schedule.attention_heights", lambda *_: [128])
    t4(*attention(batch=1, heads=1, queries=140, keys=150), precision="fp16")


@slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", [PRODUCTS["ragged"], PRODUCTS["grouped"], ATTENTION["deepest"]])
def test_other_floats_are_multiplied_in_float32(t4, model, precision):
    assert instructions(t4(*model, precision=precision, limit=LIMITS[precision])) == set()


@slow
@pytest.mark.parametrize("scale", [1e20, 1e-20])
def test_bfloat16_keeps_its_range(t4, scale):
    t4("y = MatMul(x, w)", {"x": arrays({"x": (20, 40)})["x"] * np.float32(scale)}, {"w": (40, 24)}, precision="bf16")


@slow
def test_the_models_own_integer_products_are_exact(t4):
    t4(*whole_numbers())


@pytest.mark.parametrize(
    "name", [name if name == "ragged" else pytest.param(name, marks=slow) for name in PRODUCTS if name != "batched"]
)
@pytest.mark.parametrize(("arch", "shape"), [("sm_75", "m8n8k16"), pytest.param("sm_89", "m16n8k32", marks=slow)])
def test_int8_multiplies_bytes_exactly(tmp_path, simulated_cuda, name, arch, shape):
    """The portable kernel multiplies the same integers as floats, so only the last rounding may differ."""
    body, inputs, constants = PRODUCTS[name]
    inputs = {name: np.abs(x) for name, x in arrays(inputs).items()}
    np.savez(samples := tmp_path / "samples.npz", **inputs)
    check = Checker(tmp_path, {"target": "cuda", "arch": arch, "precision": "int8", "calibration": samples})
    program, portable = (
        check(body, inputs, constants, limit=2e-2, options={"matrix_instructions": on}) for on in (True, False)
    )
    assert instructions(program) == {f"{shape}.s32.u8.s8.s32"}
    np.testing.assert_allclose(program.outputs()["y"], portable.outputs()["y"], rtol=1e-6, atol=1e-6)
