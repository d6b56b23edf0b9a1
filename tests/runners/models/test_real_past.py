"""Tests that a decoder's generated past holds the model's own keys and values."""

import numpy as np
import pytest

from runners.models.inputs import generate_inputs
from runners.models.shapes import input_shapes
from tests.support.decoders import CONTEXT, write_decoder


def past_values(path, length, seed=0):
    shapes = input_shapes(path, 2, {}, dims={"tokens": 1, "past_tokens": length})
    arrays = generate_inputs(path, shapes, seed)
    assert {name: array.shape for name, array in arrays.items()} == shapes
    return arrays["past_key_values.0.value"]


@pytest.mark.parametrize("form", ["genai", "optimum", "merged"])
def test_a_past_follows_the_weights(tmp_path, form):
    write_decoder(path := tmp_path / "model.onnx", form, wv0=np.ones((64, 32), np.float32))
    past = past_values(path, 12)
    np.testing.assert_allclose(past, np.broadcast_to(past[:, :1, :, :1], past.shape), atol=1e-5)
    assert not np.allclose(past[0], past[1])
    assert np.array_equal(past, past_values(path, 12))
    assert not np.allclose(past, past_values(path, 12, seed=1))


def test_a_past_is_random_if_the_model_cannot_run_the_prompt(tmp_path):
    write_decoder(path := tmp_path / "model.onnx", "optimum")
    assert past_values(path, CONTEXT + 8).std() == pytest.approx(1, abs=0.1)
