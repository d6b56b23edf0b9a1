"""Compares GroupQueryAttention with onnxruntime. The cases share their sizes where they can, and so their kernels."""

import platform
import random
from dataclasses import dataclass, field

import numpy as np
import pytest

import compiler
from runners.models.reference import reference_outputs
from tests.compiler.models import LIMITS, assert_close, write_model

INPUTS = "q k v past_key past_value last total cos sin position_ids bias sink k_scale _ _ _ query_seqlens"
OUTPUTS = "y present_key present_value"
ANGLES = np.arange(400)[:, None] * 0.7 ** np.arange(16)


@dataclass
class Layer:
    """One node. `lengths` count each sequence's tokens, with the new ones."""

    lengths: list
    tokens: int = 1
    past: int | None = 320
    heads: tuple = (4, 2)
    depth: int = 32
    pairs: int = 0  # of the rotary embedding
    is_packed: bool = False
    dtype: type = np.float32
    attributes: str = ""
    optional: dict = field(default_factory=dict)  # more inputs

    def inputs(self, junk=0.0):
        rng, batch, (heads, kv_heads) = np.random.default_rng(0), len(self.lengths), self.heads
        counts = {"q": heads + 2 * kv_heads} if self.is_packed else {"q": heads, "k": kv_heads, "v": kv_heads}
        found = {name: rng.standard_normal((batch, self.tokens, n * self.depth)) for name, n in counts.items()}
        if self.past is not None:
            before = np.array(self.lengths) - self.optional.get("query_seqlens", self.tokens)
            is_present = np.arange(self.past)[:, None] < before.reshape(-1, 1, 1, 1)
            for name in ("past_key", "past_value"):
                found[name] = np.where(is_present, rng.standard_normal((batch, kv_heads, self.past, self.depth)), junk)
        found = {name: array.astype(self.dtype) for name, array in found.items()}
        return found | {"last": np.array(self.lengths, np.int32) - 1} | self.optional

    def write(self, folder):
        constants = {} if "total" in self.optional else {"total": np.int32(max(*self.lengths, self.tokens))}
        if self.pairs:
            constants |= {f.__name__: f(ANGLES[:, : self.pairs]).astype(self.dtype) for f in (np.cos, np.sin)}
        given = self.inputs() | constants
        listed = ", ".join(name if name in given else '""' for name in INPUTS.split()).rstrip('", ')
        settings = f"num_heads={self.heads[0]}, kv_num_heads={self.heads[1]}, do_rotary={int(self.pairs > 0)}"
        settings += self.attributes and f", {self.attributes}"
        node = f"{OUTPUTS.replace(' ', ', ')} = com.microsoft.GroupQueryAttention<{settings}>({listed})"
        return write_model(folder, node, self.inputs(), constants, OUTPUTS, opset=21)

    def assert_matches(self, actual, expected, limit):
        """Compare all but the padding, which is unspecified."""
        counts = self.optional.get("query_seqlens", np.minimum(self.lengths, self.tokens))
        for name in OUTPUTS.split():
            assert actual[name].shape == expected[name].shape
            for sequence, size in enumerate(counts if name == "y" else self.lengths):
                assert_close(*(x[name][sequence, ..., :size, :] for x in (actual, expected)), limit)


def limit_of(check, layer):
    return 2e-3 if layer.dtype == np.float16 or check.settings["target"] == "cuda" else 1e-5


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


CASES = {
    "single tokens": Layer([1, 129, 320]),
    "packed and rotary": Layer([300, 7], is_packed=True, pairs=16),
    "first prompts": Layer([140, 3, 129], tokens=140),
    "later chunk": Layer([290], tokens=37),
    "full past": Layer([41, 12], past=40),
    "window": Layer([300, 7], attributes="local_window_size=20"),
    "window in a prompt": Layer([200, 150], tokens=200, attributes="local_window_size=20"),
    "not causal": Layer([37, 5], tokens=37, attributes="causal=0"),
}
SLOW_CASES = {  # each compiles kernels of its own
    "interleaved, on part of a head": Layer([300, 7], is_packed=True, pairs=8, attributes="rotary_interleaved=1"),
    "rotary prompts": Layer([140, 3, 129], tokens=140, is_packed=True, pairs=16),
    "rotary chunk": Layer([290], tokens=37, is_packed=True, pairs=16),
    "padded chunks": Layer([290, 9, 50], 37, pairs=16, optional={"query_seqlens": np.array([37, 9, 0], np.int32)}),
    "full past and a chunk": Layer([77], tokens=37, past=40),
    "empty past": Layer([37, 5], tokens=37, past=0),
    "no past": Layer([37, 5], tokens=37, past=None),
    "softcap, scale and an odd depth": Layer([290], 37, depth=24, heads=(3, 1), attributes="softcap=2.0, scale=0.5"),
    "float16 and no groups": Layer([300, 7], heads=(2, 2), dtype=np.float16),
    "given positions": Layer([300, 7], pairs=16, optional={"position_ids": np.array([[3], [399]])}),
    "given positions of a prompt": Layer([3, 2], 3, pairs=16, optional={"position_ids": np.array([[5, 1, 9]] * 2)}),
    "given positions of a padded prompt": Layer(
        [3, 2],
        3,
        pairs=16,
        optional={"position_ids": np.array([[5, 1, 9]] * 2), "query_seqlens": np.array([3, 2], np.int32)},
    ),
    "bias": Layer([290], 37, attributes="softcap=2.0, local_window_size=50", optional={"bias": noise(1, 4, 37, 290)}),
    "sinks": Layer([300, 7], optional={"sink": noise(4) + 3}),
    "smooth softmax": Layer([37, 5], 37, attributes="smooth_softmax=1"),
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW_CASES)])
def test_it_matches_onnxruntime_whatever_lies_past_each_length(check, tmp_path, case):
    layer = (CASES | SLOW_CASES)[case]
    path = layer.write(tmp_path)
    (expected,) = reference_outputs(path, [layer.inputs()])
    program = compiler.compile(path, **check.settings, threads=2)
    step = program.bind(layer.inputs(junk=np.nan))
    for _ in range(2):  # the second starts from the cache that the first wrote
        step()
        layer.assert_matches(program.outputs(), expected, limit_of(check, layer))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_sizes_on_each_vector_width(tmp_path, seed):
    rng = random.Random(seed)
    tokens, kv_heads = rng.choice([1, 1, 2, 7, 49, 130]), rng.choice([1, 2, 3])
    past = tokens + rng.choice([0, 1, 127, 300])
    is_first = tokens > 1 and rng.random() < 0.5
    layer = Layer(
        [rng.randint(1, tokens if is_first else past) for _ in range(3)]
        if is_first or tokens == 1
        else [rng.randint(tokens, past)],
        tokens,
        past,
        heads=(kv_heads * rng.choice([1, 3, 7, 50]), kv_heads),
        depth=rng.choice([8, 40, 64, 80, 96, 256]),
        is_packed=rng.random() < 0.5,
        dtype=rng.choice([np.float32, np.float16]),
        attributes=f"local_window_size={rng.choice([-1, 1, 130])}",
    )
    path, arch = layer.write(tmp_path), rng.choice([None, "x86-64-v3"]) if platform.machine() == "x86_64" else None
    actual = compiler.compile(path, threads=rng.choice([1, 3]), arch=arch).run(layer.inputs(junk=np.nan))
    layer.assert_matches(
        actual, reference_outputs(path, [layer.inputs()])[0], LIMITS["fp16" if layer.dtype == np.float16 else "fp32"]
    )


def test_one_program_serves_every_position_and_refuses_a_length_past_the_capacity(check, tmp_path):
    def layer(*lengths):
        return Layer([*lengths], optional={"total": np.array(max(lengths), np.int32)})

    path = layer(1, 1).write(tmp_path)
    program = compiler.compile(path, **check.settings)
    assert program.kernels["y"]["kind"] == "attention"
    assert sorted(program.kernels["y"]["outputs"]) == sorted(OUTPUTS.split())
    assert "copy" not in {step.kind for step in program._executable.steps}
    for each in (layer(1, 1), layer(128, 257), layer(320, 16)):
        (expected,) = reference_outputs(path, [each.inputs()])
        each.assert_matches(program.run(each.inputs(junk=np.inf)), expected, limit_of(check, each))
    for faulty in ({"last": [5, 320]}, {"last": [-1, 5]}, {"total": np.int32(321)}):
        with pytest.raises(ValueError, match=r"does not fit the KV cache, whose capacity is 320.*the node 'y'"):
            program.bind(layer(6, 6).inputs() | faulty)
    with pytest.raises(ValueError, match="a sequence is longer than total_sequence_length"):
        program.run(layer(6, 6).inputs() | {"total": np.int32(1)})


@pytest.mark.parametrize(
    ("layer", "error", "words"),
    [
        (Layer([5], heads=(3, 2)), ValueError, "3 heads cannot share 2 kv heads"),
        (Layer([5], attributes="causal=0, local_window_size=4"), ValueError, "its window is 4"),
        (Layer([5], optional={"last": np.zeros(2, np.int32)}), ValueError, "one length for each of 1 sequences"),
        (Layer([5], optional={"past_value": noise(1, 2, 9, 32)}), ValueError, "its pasts"),
        (Layer([5], 5, past=0, optional={"total": np.int32(5)}), NotImplementedError, "depends on the input 'total'"),
        (Layer([5], optional={"k_scale": noise(1)}), NotImplementedError, "a quantised cache"),
        (Layer([5], attributes="sliding_window_cache=1"), NotImplementedError, "a cache that evicts"),
    ],
)
def test_a_faulty_or_unsupported_node_is_refused(tmp_path, layer, error, words):
    with pytest.raises(error, match=words):
        compiler.compile(layer.write(tmp_path))
