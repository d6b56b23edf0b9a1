"""Checks the simulation of CUDA's instructions against the kernels that are known to be right on a card."""

import pytest

from tests.compiler.models import Checker
from tests.compiler.tiled_models import ATTENTION, PRODUCTS

pytestmark = pytest.mark.slow
precisions = pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])


@pytest.fixture
def cuda(tmp_path, simulated_cuda):
    return Checker(tmp_path, {"target": "cuda", "arch": "sm_80"})


@precisions
def test_products(cuda, precision):
    cuda(*PRODUCTS["ragged"], precision=precision)


@precisions
def test_attention(cuda, precision):
    cuda(*ATTENTION["masked"], precision=precision)


def test_a_copy_that_is_not_waited_for_gives_wrong_answers(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    monkeypatch.setattr("compiler.cuda.ptx.cp_async_commit", lambda: None)
    with pytest.raises(AssertionError, match="too far"):
        cuda(*ATTENTION["masked"], precision="fp16")
