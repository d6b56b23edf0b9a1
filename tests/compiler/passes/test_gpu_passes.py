"""Runs the GPU's passes on the CPU too, since they produce primitives that every target has."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from compiler import pipeline
from tests.compiler.models import Checker, arrays, kinds


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def with_gpu_passes(request, tmp_path, monkeypatch):
    """Return a `check` in which these passes behave as they do for CUDA."""
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    monkeypatch.setattr(import_module("compiler.passes.widen_pixels"), "FEWEST_PIXELS", 0)
    passes = [
        replace(each, run=lambda graph, target, run=each.run: run(graph, replace(target, name="cuda")))
        if each.name in ("choose_precision", "fuse_vector_products", "widen_pixels")
        else each
        for each in pipeline.PASSES
    ]
    monkeypatch.setattr(pipeline, "PASSES", passes)
    return Checker(tmp_path, {"target": request.param})


@pytest.mark.parametrize(("operator", "gates", "kernels"), [("LSTM<", 4, 5), ("GRU<linear_before_reset=1,", 3, 3)])
def test_a_recurrences_gates_do_their_own_products(with_gpu_passes, operator, gates, kernels):
    constants = {"w": (1, gates * 80, 8), "r": (1, gates * 80, 80), "b": (1, gates * 160)}
    body = f"y = {operator} hidden_size=80>(x, w, r, b, , h)"
    program = with_gpu_passes(body, {"x": (3, 1, 8), "h": (1, 1, 80)}, constants, limit=1e-3)
    kernels = 3 if with_gpu_passes.settings["target"] == "cuda" else kernels  # an LSTM's two share a launch
    assert [step.kind for step in program._executable.steps] == ["matrix product", *["reduction"] * kernels]


def test_one_rows_product_is_a_reduction_with_its_epilogue(with_gpu_passes):
    body = "p = MatMul(x, w) s = Add(p, r) y = Tanh(s)"
    assert kinds(with_gpu_passes(body, {"x": (1, 50), "r": (1, 33)}, {"w": (50, 33)}, limit=1e-5)) == ["reduction"]


@pytest.mark.parametrize(("pads", "width"), [([1, 1, 1, 1], 3), ([1, 5, 1, 1], 7), ([1, 0, 1, 1], 2)])
def test_narrow_pixels_are_widened_without_copies(with_gpu_passes, pads, width):
    body = f"""i = Transpose<perm=[0,3,1,2]>(x) c = Conv<pads={pads}>(i, w, b) s = Add(c, i)
        t = Add(s, places) y = Transpose<perm=[0,2,3,1]>(t)"""
    model = body, {"x": (2, 5, 12, 8)}, {"w": (8, 8, 3, width), "b": (8,), "places": (2, 8, 5, 12)}
    program = with_gpu_passes(*model)
    assert kinds(program) == ["convolution"]
    assert program.fingerprint != with_gpu_passes(*model, options={"widen_pixels": False}).fingerprint


def test_an_output_that_joins_scores_and_large_numbers_keeps_the_numbers(with_gpu_passes):
    inputs = {"x": (2, 8), "ids": np.array([[2049], [70001]])}
    body = "m = MatMul(x, w) i = Cast<to=1>(ids) y = Concat<axis=1>(m, i)"
    program = with_gpu_passes(body, inputs, {"w": (8, 8)}, precision="fp16")
    assert program.run(arrays(inputs))["y"][:, -1].tolist() == [2049, 70001]
