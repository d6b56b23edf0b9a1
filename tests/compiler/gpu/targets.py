"""Marks for the tests that take the `gpu` fixture, whose `arch` is one to simulate, or None for the card."""

import pytest

CARD = pytest.param(None, id="card", marks=pytest.mark.gpu)
GPU_TARGETS = [  # of the `check` fixture
    pytest.param({"target": "cuda"}, id="cuda", marks=pytest.mark.gpu),
    pytest.param({"target": "rocm", "arch": "gfx942"}, id="gfx942", marks=pytest.mark.zoo),
    pytest.param({"target": "rocm", "arch": "gfx1201"}, id="gfx1201", marks=pytest.mark.zoo),
]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)
