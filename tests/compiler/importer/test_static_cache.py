"""Checks TensorScatter and Attention over its result, and that writing a cache in place never changes an answer."""

import numpy as np
import pytest

import compiler
from compiler import api, pipeline
from compiler.cache import Cache
from compiler.codegen.schedule import schedule_for
from compiler.graph.evaluate import evaluate
from compiler.graph.primitives import CachedAttention
from runners.models.reference import reference_outputs
from tests.compiler.models import arrays, assert_close, write_model

INPUTS = arrays({"past": (2, 2, 8, 32), "new": (2, 2, 3, 32), "at": np.array([5, 1])})
WRITES = {  # each with its outputs, and the number of caches that must be copied
    "y = TensorScatter(past, new, at)": ("y", 0),
    "c = TensorScatter(past, new, at) y = TensorScatter(c, new)": ("y", 0),
    "c = TensorScatter(past, new, at) y = TensorScatter(c, new) z = Add(c, c)": ("y z", 1),
    "y = TensorScatter(past, new, at) z = Add(past, y)": ("y z", 1),
    "y = TensorScatter(past, new, at) z = TensorScatter(past, new)": ("y z", 2),
    "twice = Add(past, past) y = TensorScatter(twice, new, at)": ("y", 0),
    "twice = Add(past, past) y = TensorScatter(twice, new, at) z = Concat<axis=2>(twice, y)": ("y z", 3),
    "old = Slice(past, zero, three, two) y = TensorScatter(past, old, at)": ("y", 1),
    "y = TensorScatter(past, past)": ("y", 1),
    "y = TensorScatter(table, new, at)": ("y", 1),
}
CONSTANTS = {"zero": [0], "two": [2], "three": [3], "table": (2, 2, 8, 32)}


def copies(program):
    return sum(step.kind == "copy" for step in program._executable.steps)


def assert_repeats(program, inputs, expected, limit=1e-6):
    step = program.bind(inputs)
    for run in (step, step, lambda: program.profile(inputs), step):
        run()
        for name, actual in program.outputs().items():
            assert_close(actual, expected[name], limit)


@pytest.mark.parametrize("body", WRITES)
def test_a_cache_is_written_in_place_only_if_nothing_else_reads_it(check, tmp_path, body):
    outputs, count = WRITES[body]
    path = write_model(tmp_path, body, INPUTS, CONSTANTS, outputs, opset=24)
    (expected,) = reference_outputs(path, [INPUTS])
    for options in ({}, dict.fromkeys(pipeline.SWITCHES, False)):
        program = compiler.compile(path, **check.settings, options=options)
        assert_repeats(program, INPUTS, expected)
        assert copies(program) == count or check.settings["target"] != "cpu"  # a GPU fuses small kernels


def test_an_exposed_cache_keeps_its_own_contents(check, tmp_path):
    path = write_model(tmp_path, "c = TensorScatter(past, new, at) y = TensorScatter(c, new)", INPUTS, opset=24)
    (expected,) = reference_outputs(path, [INPUTS], ["c"])
    program = compiler.compile(path, **check.settings, options={"expose": ["past", "c"]})
    assert_repeats(program, INPUTS, expected | INPUTS)


def test_concurrent_gpu_kernels_wait_for_what_a_write_leaves_in_place(tmp_path):
    body = "twice = Add(past, past) c = TensorScatter(twice, new, at) d = TensorScatter(c, new) y = Neg(d)"
    path = write_model(tmp_path, body, INPUTS, opset=24)
    request = api.make_request(path, "rocm", "fp32", None, 1, 0, "gfx942", None, None, None)
    *_, (_, graph) = pipeline.stages(request, Cache())
    schedule = schedule_for(request.target)
    schedule.plan(graph)
    assert pipeline._overlap(schedule.launches, is_allowed=True).after == [(), (0,), (1,), (2,)]


def test_a_circular_write_wraps_around(check):
    check('y = TensorScatter<mode="circular">(past, new, at)', INPUTS | {"at": np.array([2**40 + 6, 7])}, opset=24)


@pytest.mark.parametrize("start", [6, -1, 2**31 - 1, 2**32])
def test_a_computed_position_outside_the_cache_is_an_error_and_harms_nothing(check, tmp_path, start):
    path = write_model(tmp_path, "to = Neg(at) y = TensorScatter(past, new, to)", INPUTS, opset=24)
    program = compiler.compile(path, **check.settings)
    program.bind(INPUTS | {"at": [-start, 0]})()
    with pytest.raises(ValueError, match="does not fit the KV cache, whose capacity is 8: the node 'y' takes 0 to 5"):
        program.outputs()
    ports = program._executable.inputs
    np.testing.assert_array_equal(program._read(ports["new"]), INPUTS["new"])
    np.testing.assert_array_equal(program._read(ports["past"])[1, :, 3:], INPUTS["past"][1, :, 3:])


@pytest.mark.parametrize(
    ("attributes", "mask", "op"),
    [
        ("is_causal=1", "", CachedAttention(32**-0.5)),
        ("is_causal=0", "", CachedAttention(32**-0.5, is_causal=False)),
        ("left_window_size=4, right_window_size=0", "", CachedAttention(32**-0.5, window=5)),
        pytest.param("is_causal=1", "mask", CachedAttention(32**-0.5), marks=pytest.mark.slow),
    ],
)
def test_attention_reads_nothing_past_its_lengths(check, tmp_path, attributes, mask, op):
    """The NumPy evaluation, which folds constants, must agree too. The first queries of a short sequence see no key."""
    inputs = arrays({"q": (3, 4, 5, 32), "k": (3, 2, 150, 32), "v": (3, 2, 150, 32), "n": np.array([150, 3, 131])})
    body = f'y = Attention<{attributes}>(q, k, v, {mask or chr(34) * 2}, "", "", n)'
    opset = 25 if "window" in attributes else 24
    path = write_model(tmp_path, body, inputs, {"mask": np.zeros((5, 150), np.float32)}, opset=opset)
    (expected,) = reference_outputs(path, [inputs])
    is_junk = np.arange(150)[:, None] >= inputs["n"].reshape(-1, 1, 1, 1)
    inputs |= {name: np.where(is_junk, np.nan, inputs[name]) for name in "kv"}
    program = compiler.compile(path, **check.settings)
    assert_repeats(program, inputs, expected, 2e-3 if check.settings["target"] == "cuda" else 1e-5)
    q, k, v, lengths = inputs.values()
    assert_close(evaluate(op, [q, k, v, lengths - 5, lengths], q.shape, q.dtype), expected["y"], 1e-5)
