"""Checks the compiler against onnxruntime on models that others trained and exported.

    python -m benchmarks.correctness.trained_models FOLDER

Downloads Xenova's all-MiniLM-L6-v2 and whisper-tiny (Apache-2.0) from Hugging Face into FOLDER, and also checks each
file that torch_exports.py or tensorflow_exports.py left there. Exits with 1 unless all match.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import requests

import compiler
from bot.report.accuracy import describe_failure
from runners.models.accuracy import check_accuracy, default_tolerance
from runners.models.inputs import generate_inputs
from runners.models.onnx_file import load_model
from runners.models.reference import reference_outputs
from runners.models.shapes import input_shapes

DOWNLOADS = {
    "minilm": ("all-MiniLM-L6-v2", "model"),
    "minilm-quantised": ("all-MiniLM-L6-v2", "model_quantized"),
    "whisper-encoder": ("whisper-tiny", "encoder_model"),
    "whisper-decoder": ("whisper-tiny", "decoder_model_merged"),
}
BATCH, LENGTH = 3, 40  # neither is what the exporters traced
WHISPER_SIZES = {"feature_size": 80, "encoder_sequence_length": 3000}
LIMIT = default_tolerance("fp32", "cpu")


def fetch(folder: Path) -> None:
    for name, (repository, file) in DOWNLOADS.items():
        if not (path := folder / f"{name}.onnx").exists():
            reply = requests.get(
                f"https://huggingface.co/Xenova/{repository}/resolve/main/onnx/{file}.onnx", timeout=300
            )
            reply.raise_for_status()
            path.write_bytes(reply.content)


def feed(path: Path, **sizes: int) -> dict[str, np.ndarray]:
    """As Pacebot generates it. `sizes` are by the names of symbolic dimensions."""
    given = {
        value.name: [
            size if isinstance(size, int) else sizes.get(str(size), LENGTH if axis else BATCH)
            for axis, size in enumerate(value.shape)
        ]
        for value in load_model(path).graph.inputs
    }
    return generate_inputs(path, input_shapes(path, BATCH, given), seed=0)


def compiler_outputs(path: Path, inputs: dict[str, np.ndarray], fixed: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    shapes, constants = {name: x.shape for name, x in inputs.items()}, {name: inputs[name] for name in fixed}
    program = compiler.compile(path, input_shapes=shapes, constants=constants)
    return program.run({name: x for name, x in inputs.items() if name not in fixed})


def matches(label: str, path: Path, inputs: dict[str, np.ndarray], fixed: tuple[str, ...] = ()) -> bool:
    found = check_accuracy([compiler_outputs(path, inputs, fixed)], reference_outputs(path, [inputs]), LIMIT)
    print(f"{label}: {describe_failure(found) or f'{found.error:.1e}'}", flush=True)
    return found.passed


def decoder_matches(path: Path, is_cached: bool) -> bool:
    """Its `If` chooses between a first step and a later one."""
    lengths = {"encoder_sequence_length / 2": 1500, "encoder_sequence_length_out": 1500}
    inputs = feed(path, decoder_sequence_length=1 if is_cached else LENGTH, **lengths)
    inputs["use_cache_branch"] = np.array([is_cached])
    return matches(f"{path.stem}, {'later' if is_cached else 'first'} step", path, inputs, ("use_cache_branch",))


def quantised_matches(path: Path, original: Path) -> bool:
    """Rounding flips with the last bit, so two runtimes differ from each other as much as from the original."""
    inputs = feed(original)
    exact, session = reference_outputs(original, [inputs]), onnxruntime.InferenceSession(path)
    theirs = dict(zip(exact[0], session.run(list(exact[0]), inputs), strict=True))
    our_error, their_error = (
        check_accuracy([each], exact, 1).error for each in (compiler_outputs(path, inputs), theirs)
    )
    print(f"{path.stem}: {our_error:.2e} from the original, and onnxruntime {their_error:.2e}", flush=True)
    return our_error <= 2 * their_error


def main(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    fetch(folder)
    minilm, quantised, encoder, decoder = (folder / f"{name}.onnx" for name in DOWNLOADS)
    results = [quantised_matches(quantised, minilm), matches(encoder.stem, encoder, feed(encoder, **WHISPER_SIZES))]
    results += [decoder_matches(decoder, is_cached) for is_cached in (False, True)]
    others = sorted(set(folder.glob("*.onnx")) - {quantised, encoder, decoder})
    results += [matches(path.stem, path, feed(path)) for path in others]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
