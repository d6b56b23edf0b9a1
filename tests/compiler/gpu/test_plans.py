"""Checks the GPU back ends' shared planning, as far as that needs no GPU."""

import random
from itertools import pairwise

import numpy as np
import pytest

import compiler
from compiler.codegen.maps import map_kernel
from compiler.codegen.operands import Workers
from compiler.codegen.schedule import Launch
from compiler.dtypes import UINT8
from compiler.gpu import serpentine
from compiler.gpu.runtime import with_magic_multiplier
from compiler.gpu.thread_per_job import ThreadPerJob
from compiler.graph.formula import Formula
from compiler.graph.primitives import Map
from compiler.graph.view import View
from tests.compiler.gpu.targets import CARD, slow
from tests.compiler.models import arrays, attention, kinds, write_model


def test_the_magic_multiplier_divides_exactly():
    rng = random.Random(0)
    for size in [
        1,
        2,
        3,
        7,
        112,
        2**16,
        2**30 + 1,
        2**31 - 1,
        *(rng.randrange(1, 2 ** rng.randrange(1, 31)) for _ in range(300)),
    ]:
        factor, shift = with_magic_multiplier(size) >> 32, (size - 1).bit_length()
        last = (2**31 - 1) // size * size
        for dividend in 0, size - 1, size, last - 1, last, 2**31 - 1:
            assert ((dividend * factor >> 32) + dividend) % 2**32 >> shift == dividend // size


def test_a_layer_that_quantises_its_input_first_is_still_a_convolution(tmp_path, linker):
    inputs = arrays({"x": (2, 24, 13, 15)})
    np.savez(samples := tmp_path / "samples.npz", x=inputs["x"][None])
    model = write_model(tmp_path, "y = Conv(x, w)", inputs, {"w": (72, 24, 3, 3)})
    program = compiler.compile(model, target="rocm", arch="gfx942", precision="int8", calibration=samples)
    assert program._executable.steps[0].kind == "elementwise operation"
    assert kinds(program) == ["convolution"]


def test_kernels_walk_through_a_large_tensor_in_turn_forward_and_backward():
    workers, launches = Workers(8, False, 1, 1), []
    for size in serpentine.MIN_BYTES, 1024:
        for source, target in pairwise([View.dense((size,), UINT8) for _ in range(5)]):
            body = map_kernel(Map(Formula.copy(UINT8), (size,)), [source], target, workers)
            launches.append(Launch(ThreadPerJob.of(body, 128), "copy", None))
    directions = [launch.kernel.direction.number for launch in serpentine.alternate_directions(launches)]
    assert directions == [0, 1, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("arch", [slow("sm_80"), slow("gfx942"), CARD])
def test_kernels_that_walk_backward_give_the_same_answer(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    monkeypatch.setattr(serpentine, "MIN_BYTES", 0)
    body, inputs, constants = attention(queries=70, keys=70)
    body = "n = Softmax<axis=1>(q) " + body.replace("(q)", "(n)").replace("y = ", "r = ") + "y = Softmax(r)"
    gpu(body, inputs, constants, precision="fp16")
