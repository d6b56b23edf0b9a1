"""Checks onnxruntime's RotaryEmbedding against onnxruntime."""

import numpy as np
import pytest

import compiler
from tests.compiler.models import arrays, write_model

POSITIONS = [[0, 1, 2], [9, 4, 7]]
ANGLES = np.arange(10, dtype=np.float32)[:, None] * np.linspace(0.1, 1, 8, dtype=np.float32)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
BODY = "y = com.microsoft.RotaryEmbedding<{}>(x, p, cos, sin)"


@pytest.mark.parametrize(
    ("attributes", "shape", "positions"),
    [
        ("interleaved=1", (2, 3, 32), [4]),
        ("num_heads=2, rotary_embedding_dim=16", (2, 2, 3, 20), POSITIONS),
    ],
)
def test_rotary_embedding(check, attributes, shape, positions):
    check(BODY.format(attributes), {"x": shape, "p": positions}, TABLES)


def test_the_rotation_is_one_kernel(check):
    program = check(BODY.format("interleaved=0"), {"x": (2, 3, 32)}, TABLES | {"p": POSITIONS})
    assert len(program._executable.steps) == 1


@pytest.mark.parametrize("first", [-1, 8])
def test_a_position_outside_the_tables_is_an_error(tmp_path, first):
    inputs = arrays({"x": (2, 3, 32), "p": [first]})
    program = compiler.compile(write_model(tmp_path, BODY.format("interleaved=1"), inputs, TABLES))
    with pytest.raises(ValueError, match="0 to 9"):
        program.run(inputs)
