"""Tests `compile_decoder` against onnxruntime, on models in each form that is published."""

from itertools import islice

import numpy as np
import pytest

import compiler
from compiler.runtime.executable import Region
from tests.compiler.models import assert_close
from tests.support.decoders import VOCABULARY, Reference, write_decoder

CAPACITY, CHUNK = 40, 8
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, CAPACITY).tolist()
SOFTCAP = [
    (f"scores{n} = Add(scaled{n},", f"t{n} = Tanh(scaled{n}) c{n} = Div(t{n}, half) scores{n} = Add(c{n},")
    for n in "01"
]


def compiled(path, **settings):
    return compiler.compile_decoder(path, **{"capacity": CAPACITY, "chunk": CHUNK} | settings)


def assert_matches(decoder, path, limit=1e-5):
    """Feeds runs that are shorter than a chunk, whole chunks, ragged, single tokens, and that end at the capacity."""
    expected = Reference(path).feed(TOKENS)
    for ends in ([7, 8, 9, 26, 29, 40], [40], [1, 15]):
        decoder.reset()
        for end in ends:
            assert_close(decoder.feed(TOKENS[decoder.length : end]), expected[end - 1], limit)


@pytest.mark.parametrize("form", ["genai", "optimum"])
def test_a_decoder_matches_onnxruntime_however_its_tokens_arrive(check, tmp_path, form):
    path = write_decoder(tmp_path / "model.onnx", form)
    assert_matches(compiled(path, **check.settings), path, 1e-5 if check.settings["target"] == "cpu" else 1e-2)


@pytest.mark.parametrize(
    ("form", "edits", "constants"),
    [
        ("merged", [], {}),
        ("merged", [(", int64[batch, tokens] position_ids", ""), ("(places, position_ids)", "(places, rows)")], {}),
        pytest.param("optimum", SOFTCAP, {"window": 11}, marks=pytest.mark.slow),
        (
            "optimum",
            [
                ("Gather(places,", "Gather(cut,"),
                ("mask = Where", "end = Unsqueeze(total, zero) cut = Slice(places, zero, end) mask = Where"),
            ],
            {"zero": [0]},
        ),
    ],
    ids=["merged", "no position_ids", "window and softcap", "a table cut to the length"],
)
def test_other_growing_caches_match_onnxruntime(tmp_path, form, edits, constants):
    path = write_decoder(tmp_path / "model.onnx", form, edits, **constants)
    assert_matches(compiled(path), path)


def test_a_file_that_was_traced_for_one_token_takes_its_prompt_that_way(tmp_path):
    traced = write_decoder(tmp_path / "traced.onnx", "optimum", [("[batch, tokens]", "[batch, 1]")])
    assert_matches(compiled(traced), write_decoder(tmp_path / "model.onnx", "optimum"))


def test_a_second_rotary_table_limits_the_capacity(tmp_path):
    choice = "long = Greater(total, window) cosines = Where(long, sin, cos) total32 ="
    path = write_decoder(
        tmp_path / "model.onnx", "genai", [("total32 =", choice), (" cos, sin)", " cosines, sin)")], window=40
    )
    assert_matches(compiled(path), path)
    with pytest.raises(ValueError, match="past 40 tokens"):
        compiled(path, capacity=41)


def test_generation_is_greedy_and_stops_at_the_capacity(tmp_path):
    path = write_decoder(tmp_path / "model.onnx", "genai")
    decoder = compiled(path)
    tokens = decoder.generate(TOKENS[:10])
    assert [*islice(tokens, 31)] == Reference(path).greedy(TOKENS[:10], 31)
    with pytest.raises(ValueError, match="would have 41 tokens, but the cache holds 40"):
        next(tokens)


def test_bad_tokens_leave_the_sequence_as_it_was(tmp_path):
    path = write_decoder(tmp_path / "model.onnx", "genai")
    decoder = compiled(path)
    decoder.feed(TOKENS[:3])
    for tokens, message in [
        ([], "no tokens"),
        ([1, -1], "no token -1"),
        ([48], "0 to 47"),
        ([0.5], "integers"),
        ([[1]], "flat"),
        (TOKENS, "holds 40"),
    ]:
        with pytest.raises(ValueError, match=message):
            decoder.feed(tokens)
    assert_close(decoder.feed(np.array(TOKENS[3:5])), Reference(path).feed(TOKENS[:5])[-1], 1e-5)


@pytest.mark.parametrize(
    "settings",
    [{}, pytest.param({"target": "cuda", "arch": "sm_90a", "precision": "fp16"}, marks=pytest.mark.slow)],
    ids=["cpu", "hopper"],
)
def test_the_entry_points_share_their_weights_and_never_copy_the_cache(tmp_path, settings):
    path = write_decoder(tmp_path / "model.onnx", "genai")
    both, one = (compiled(path, chunk=chunk, **settings)._step._executable for chunk in (CHUNK, 1))
    assert both.weights[Region.WEIGHTS].size <= 1.05 * one.weights[Region.WEIGHTS].size
    assert ([*both.inputs], [*both.outputs]) == (["input_ids", "attention_mask"], ["logits"])


@pytest.mark.parametrize(
    ("form", "edits", "message"),
    [
        ("optimum", [("Gather(places, position_ids)", "Gather(places, rows)")], "depends on the length"),
        (
            "optimum",
            [("mask = Where(seen, nothing,", "slope = Cast<to=1>(age) mask = Where(seen, slope,")],
            "other than for plain causal",
        ),
        (
            "optimum",
            [("recent = Less(age, window)", "odd = Mod(age, third) recent = Equal(odd, first)")],
            "other than for plain causal",
        ),
        (
            "optimum",
            [
                (
                    'Unsqueeze("present.0.key", two) ke0 = Expand(ku0, twice)',
                    'Unsqueeze("present.0.key", one) ke0 = Expand(ku0, tiled)',
                )
            ],
            "other than for plain causal",
        ),
        (
            "optimum",
            [("weights1 = Where(nan1, nothing, soft1)", "weights1 = Sqrt(soft1)")],
            "other than for plain causal",
        ),
        (
            "optimum",
            [('("past_key_values.1.key", kh1)', '(kh1, "past_key_values.1.key")')],
            "does not grow by appending",
        ),
        (
            "genai",
            [("x0 = Gather(words, input_ids)", "w = Gather(words, input_ids) f = Cast<to=1>(total) x0 = Div(w, f)")],
            "depends on the length",
        ),
        ("genai", [("g (", "g (float[1] pixels, ")], "takes the input 'pixels'"),
    ],
    ids=[
        "positions from a shape",
        "alibi",
        "strided mask",
        "tiled heads",
        "no softmax",
        "prepends",
        "scaled by length",
        "image",
    ],
)
def test_a_model_that_a_fixed_cache_would_change_is_refused(tmp_path, form, edits, message):
    with pytest.raises(NotImplementedError, match=message):
        compiled(write_decoder(tmp_path / "model.onnx", form, edits, tiled=[2, 1, 1, 1]), chunk=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"capacity": 1}, "capacity is 1"),
        ({"capacity": 2**40}, "from 2 to"),
        ({"chunk": 0}, "chunk is 0"),
        ({"precision": "int8"}, "quantised file"),
        ({"capacity": 65}, "no position 64"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        compiled(write_decoder(tmp_path / "model.onnx", "optimum"), **settings)
