"""Marks for the tests that take the `gpu` fixture, whose `arch` is one to simulate, or None for the card."""

import pytest

CARD = pytest.param(None, id="card", marks=pytest.mark.gpu)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)
