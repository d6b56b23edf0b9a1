"""Runs whole language models in the simulator, with both sizes of wave."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import compiler
from bot.cli.main import app
from runners.models.accuracy import check_accuracy
from runners.models.reference import reference_outputs
from runners.zoo.feeds import NextToken, Prompt
from tests.compiler.models import LIMITS
from tests.support.amd_machine import MI250, install
from tests.support.decoders import VOCABULARY, Reference, write_decoder
from tests.support.tiny_llama import TINY, write_tiny_llama

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])]
FEEDS = {"prefill": (Prompt(TINY), 19), "decode": (NextToken(TINY, past=40, capacity=64), 3)}


@pytest.mark.parametrize("weights", ["fp16", "int4"])
@pytest.mark.parametrize("step", FEEDS)
def test_a_small_copy_of_the_zoos_llama_matches_onnxruntime(simulated, tmp_path, arch, step, weights):
    feed, batch = FEEDS[step]
    path = write_tiny_llama(tmp_path / "model.onnx", weights == "int4")
    inputs = feed.generate(batch, np.random.default_rng(0))
    shapes = {name: array.shape for name, array in inputs.items()}
    program = compiler.compile(path, target="rocm", arch=arch, precision="fp16", input_shapes=shapes)
    assert check_accuracy([program.run(inputs)], reference_outputs(path, [inputs]), 1).error < LIMITS["fp16"]


def test_model_generate_writes_what_onnxruntime_would(simulated, tmp_path, monkeypatch, arch):
    install(monkeypatch, tmp_path / "root", MI250)
    path = write_decoder(tmp_path / "model.onnx", "genai")
    words = {"type": "WordLevel", "vocab": {f"w{number}": number for number in range(VOCABULARY)}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    flags = ["--target=rocm", f"--arch={arch}", "--prompt=w5 w7 w1", "--raw", "--max-tokens=5", "--capacity=40"]
    done = CliRunner().invoke(app, ["model", "generate", str(path), *flags], catch_exceptions=False)
    assert done.stdout.split() == [f"w{token}" for token in Reference(path).greedy([5, 7, 1], 5)]
