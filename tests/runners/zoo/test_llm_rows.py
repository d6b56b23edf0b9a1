"""Checks the rows that have a KV cache: that the cache works, and that a fault in it or in a scale shows."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from runners.models.accuracy import check_accuracy
from runners.models.reference import reference_outputs
from runners.zoo import ROWS, SUITES
from runners.zoo.fault_injection import with_corrupted_layer, with_wrong_position, with_wrong_scale
from runners.zoo.feeds import WHISPER, NextToken, Prompt
from runners.zoo.graph import GraphBuilder, seeded
from runners.zoo.llama_genai import quantise
from tests.support.tiny_llama import TINY, write_tiny_llama

LOOSEST_LIMIT = max(ROWS[name].tolerance(target) for name in SUITES["llm"] for target in ("cpu", "cuda"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return {weights: write_tiny_llama(folder / f"{weights}.onnx", weights == "int4") for weights in ("fp16", "int4")}


def run(model, inputs, inner=()):
    return reference_outputs(model, [inputs], inner)[0]


def error(actual, expected):
    return check_accuracy([actual], [expected], limit=0).error


@pytest.mark.parametrize("weights", ["fp16", "int4"])
def test_a_prompt_and_then_a_token_give_what_the_longer_prompt_does(models, weights):
    whole = Prompt(TINY).generate(9, np.random.default_rng(0))
    start = whole | {"input_ids": whole["input_ids"][:, :8], "attention_mask": np.ones((1, 8), np.int64)}
    presents = run(models[weights], start)
    pasts = {name: presents[name.replace("past_key_values", "present")] for name in whole if name.startswith("past")}
    stepped = run(models[weights], whole | pasts | {"input_ids": whole["input_ids"][:, 8:]})
    assert list(stepped)[:3] == ["logits", "present.0.key", "present.0.value"]
    assert error(stepped, run(models[weights], whole)) < 1e-5


def test_a_step_changes_only_each_sequences_next_position(models):
    inputs = NextToken(TINY, past=40, capacity=64).generate(3, np.random.default_rng(0))
    changed = run(models["fp16"], inputs)["present.1.key"] != inputs["past_key_values.1.key"]
    assert np.argwhere(changed.any(axis=(1, 3))).tolist() == [[0, 40], [1, 39], [2, 38]]


def test_the_int4_file_is_the_fp16_file_quantised(models):
    inputs = Prompt(TINY).generate(16, np.random.default_rng(0))
    assert 0.02 < error(run(models["int4"], inputs), run(models["fp16"], inputs)) < 0.3


def test_weights_are_quantised_as_by_onnxruntime():
    values, graph = seeded("weight", [48, 128], std=1), GraphBuilder("product", np.float32, 21, False, None)
    graph.output(graph.op("", "MatMul", graph.input("x", [1, 128]), graph.weight("", "w", values.T)), "y", [1, 48])
    quantiser = MatMulNBitsQuantizer(graph.model, block_size=32, is_symmetric=True)
    quantiser.process()
    theirs = [numpy_helper.to_array(tensor) for tensor in quantiser.model.model.graph.initializer]
    for ours, expected in zip(quantise(values, values.dtype), theirs, strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("depth", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("fault", [with_wrong_position, with_wrong_scale, with_corrupted_layer])
def test_a_fault_shows_after_a_long_past(models, fault, depth):
    inputs = NextToken(TINY, past=2048, capacity=2112).generate(1, np.random.default_rng(0))
    with fault(models["int4"], depth) as copy:
        assert error(run(copy, inputs), run(models["int4"], inputs)) > 2 * LOOSEST_LIMIT


def test_a_batch_counts_tokens():
    for name in SUITES["llm"]:
        row = ROWS[name]
        assert np.prod(row.input_shapes(row.cpu_batch)["input_ids"]) == row.cpu_batch == row.gpu_batch


@pytest.mark.zoo
def test_the_cached_whisper_decoder_gives_the_uncached_ones_logits(tmp_path):
    whole, cached, past = ROWS["whisper-tiny-decoder"], ROWS["whisper-tiny-decoder-cached"], 224
    sources = {
        f"{name}.{layer}.{kind}": f"/layers.{layer}/{attention}/{kind[0]}_proj/Transpose_output_0"
        for name, attention in [("past_key_values", "self_attn"), ("cross", "encoder_attn")]
        for layer in range(WHISPER.layers)
        for kind in ("key", "value")
    }
    text = whole.inputs(1, seed=0)
    expected = run(whole.model(tmp_path), text, list(sources.values()))
    inputs = cached.inputs(1, seed=0) | {name: expected[source] for name, source in sources.items()}
    actual = run(cached.model(tmp_path), inputs | {"input_ids": text["input_ids"][:, past : past + 1]})
    assert error(actual, {"logits": expected["logits"][:, past : past + 1]}) < 1e-5
