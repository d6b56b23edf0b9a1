"""Checks the compiler's decoder against onnxruntime on a trained language model.

    python -m benchmarks.correctness.generation ORIGINAL [OTHER ...] [--target cuda]

Each argument is the folder of one conversion of the same model, and ORIGINAL is in float32. To make them:

    model=HuggingFaceTB/SmolLM2-135M-Instruct
    python -m onnxruntime_genai.models.builder -m $model -o fp32 -p fp32 -e cpu --extra_options hf_token=false
    python -m onnxruntime_genai.models.builder -m $model -o int4 -p int4 -e cpu --extra_options hf_token=false
    optimum-cli export onnx -m $model --task text-generation-with-past optimum

A float32 file must give onnxruntime's 64 greedy tokens for each prompt. A quantised file is fed the original's tokens,
and its logits must be as close to the original's as onnxruntime's are. Exits with 1 unless all are.
"""

import argparse
import sys
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

import compiler
from bot.cli.model.generation.model_files import local_files
from bot.cli.model.generation.text_format import TextFormat
from compiler.importer.decoders.signature import Signature
from compiler.importer.onnx_file import open_model
from compiler.runtime.decoder import Decoder
from tests.support.decoders import Reference

TOKENS, CAPACITY = 64, 512
SLACK = 1.01  # two sums of the same products differ in their last bits
PROMPTS = (
    "Explain in a few paragraphs why the sky is blue.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Continue this story. "
    + " ".join(f"On day {day} the keeper lit the lamp and counted the ships." for day in range(9)),
)


def reference_for(path: Path) -> tuple[Reference, bool]:
    """Returns the model on onnxruntime, and whether it is quantised."""
    graph = open_model(path).graph
    is_quantised = any(
        node.op_type in ("MatMulNBits", "MatMulInteger", "DequantizeLinear") for node in graph.all_nodes()
    )
    return Reference(path, next(iter(Signature.of(graph).heads.values()))[1]), is_quantised


def same_tokens(decoder: Decoder, reference: Reference, prompts: list[list[int]]) -> bool:
    counts = []
    for prompt in prompts:
        decoder.reset()
        ours, theirs = islice(decoder.generate(prompt), TOKENS), reference.greedy(prompt, TOKENS)
        counts.append(sum(a == b for a, b in zip(ours, theirs, strict=True)))
        print(
            f"  after a prompt of {len(prompt)} tokens: {counts[-1]} of {TOKENS} tokens are onnxruntime's", flush=True
        )
    return min(counts) == TOKENS


def forced_logits(model: Decoder | Reference, texts: list[tuple[list[int], list[int]]]) -> np.ndarray:
    """Returns the logits before each token of each answer, whatever the model would have chosen itself."""
    rows = []
    for prompt, answer in texts:
        model.reset()
        rows += [np.atleast_2d(model.feed(tokens))[-1] for tokens in (prompt, *([token] for token in answer[:-1]))]
    return np.array(rows, np.float64)


def distances(label: str, logits: np.ndarray, exact: np.ndarray) -> np.ndarray:
    error, expected = np.linalg.norm(logits - exact) / np.linalg.norm(exact), log_softmax(exact, 1)
    divergence = (np.exp(expected) * (expected - log_softmax(logits, 1))).sum(1).mean()
    agreement = (logits.argmax(1) == exact.argmax(1)).mean()
    print(
        f"  {label}: RMS error {error:.4f}, KL divergence {divergence:.4f}, same top token {agreement:.1%}", flush=True
    )
    return np.array([error, divergence])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--target", default="cpu")
    arguments = parser.parse_args()
    files = [*map(local_files, arguments.folders)]
    prompts = [TextFormat.of(files[0]).encode(prompt, is_raw=False) for prompt in PROMPTS]
    original = reference_for(files[0].model)[0]
    texts = [(prompt, original.greedy(prompt, TOKENS)) for prompt in prompts]
    exact, results = forced_logits(original, texts), []
    del original
    for path in (each.model for each in files):
        print(path, flush=True)
        decoder = compiler.compile_decoder(path, capacity=CAPACITY, target=arguments.target)
        reference, is_quantised = reference_for(path)
        if is_quantised:
            ours = distances("Pacebot", forced_logits(decoder, texts), exact)
            results.append((ours <= SLACK * distances("onnxruntime", forced_logits(reference, texts), exact)).all())
        else:
            results.append(same_tokens(decoder, reference, prompts))
        del decoder, reference
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
