"""Checks the compiler on the files that onnxruntime's transformer optimiser and quantisers write.

    python -m benchmarks.correctness.onnxruntime_tools FOLDER [GLOB]...

Downloads Xenova's all-MiniLM-L6-v2 and whisper-tiny (Apache-2.0) into FOLDER. It also takes these exports, if present:

    optimum-cli export onnx -m distilbert/distilgpt2 --task text-generation-with-past FOLDER/gpt2
    optimum-cli export onnx -m openai/whisper-tiny --no-post-process FOLDER/whisper
    optimum-cli export onnx -m google-t5/t5-small --task text2text-generation FOLDER/t5
    optimum-cli export onnx -m microsoft/resnet-50 --task image-classification FOLDER/resnet
    python -m onnxruntime_genai.models.builder -m openai/whisper-tiny -p fp32 -e cpu -o FOLDER/genai-whisper

A GLOB picks names such as `minilm/optimised`. Exits with 1 unless all match.
"""

import argparse
import fnmatch
import logging
import math
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.correctness.trained_models import LENGTH, WHISPER_SIZES, compiler_outputs, feed, fetch
from runners.models.accuracy import check_accuracy, default_tolerance
from runners.models.onnx_file import load_model
from runners.models.reference import reference_outputs

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Model:
    """A file, and what the optimiser is told of it."""

    name: str
    file: str
    kind: str = ""
    heads: int = 0
    width: int = 0
    recipes: str = "*"  # a glob of those that suit it


MODELS = [
    Model("minilm", "minilm.onnx", "bert", 12, 384),
    Model("whisper-encoder", "whisper-encoder.onnx", "bart", 6, 384),
    Model("whisper-decoder", "whisper/decoder_with_past_model.onnx", "bart", 6, 384),
    Model("gpt2", "gpt2/model.onnx", "gpt2", 12, 768),
    Model("t5-encoder", "t5/encoder_model.onnx", "t5", 8, 512),
    Model("t5-decoder", "t5/decoder_model.onnx", "t5", 8, 512),
    Model("resnet", "resnet/model.onnx", recipes="s*"),
    Model("genai-whisper-encoder", "genai-whisper/encoder.onnx", recipes="unchanged"),
    Model("genai-whisper-decoder", "genai-whisper/decoder.onnx", recipes="unchanged"),
]
PAST = 7
SIZES = {"batch_size": 2, "num_channels": 3, "height": 224, "width": 224, "past_sequence_length": PAST}
SIZES["past_sequence_length + sequence_length"] = PAST + LENGTH
OWN_SIZES = {"whisper-encoder": WHISPER_SIZES, "whisper-decoder": {"decoder_sequence_length": 1}}


def optimise(model: Model, source: Path, out: Path, inputs: Tensors, **flags: bool) -> None:
    """Fold constants in a session first, as the optimiser itself does where PyTorch is installed."""
    if model.kind != "gpt2":  # whose fusions would then make a cycle
        save_session(model, source, source := out, inputs, "BASIC")
    is_half, options = flags.pop("fp16", False), FusionOptions(model.kind)
    vars(options).update(flags)
    result = optimize_model(str(source), model.kind, model.heads, model.width, options, opt_level=0)
    if is_half:
        result.convert_float_to_float16(keep_io_types=True)
    result.save_model_to_file(str(out))


def save_session(model: Model, source: Path, out: Path, inputs: Tensors, level: str = "EXTENDED") -> None:
    """Save a session's graph, by default at the highest level that does not depend on the processor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(out)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def dynamic(model: Model, source: Path, out: Path, inputs: Tensors) -> None:
    # Shape inference stops at a contrib operator. With 7 bits, onnxruntime's sums do not saturate on AVX2.
    options = {"DefaultTensorType": 1}
    quantization.quantize_dynamic(source, out, per_channel=True, reduce_range=True, extra_options=options)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs: Tensors) -> None:
        self._left = [inputs]

    def get_next(self) -> Tensors | None:
        return self._left.pop() if self._left else None


def static(model: Model, source: Path, out: Path, inputs: Tensors, form: str) -> None:
    """Quantise a transformer's products alone, since 8 bits cannot hold its masks."""
    quantization.quantize_static(
        source,
        out,
        Samples(inputs),
        quantization.QuantFormat[form],
        ["MatMul", "Gemm", "Conv"] if model.kind else None,
        per_channel=not model.kind,  # which needs opset 13
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def weight_only(model: Model, source: Path, out: Path, inputs: Tensors, form: str) -> None:
    operators = ("MatMul", "Gather") if form == "QOperator" else ("MatMul",)
    converted = onnx.version_converter.convert_version(onnx.load(source), 21)  # the quantiser only relabels the opset
    quantiser = MatMulNBitsQuantizer(
        converted, block_size=32, quant_format=quantization.QuantFormat[form], op_types_to_quantize=operators
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(out))


def bitsandbytes(model: Model, source: Path, out: Path, inputs: Tensors) -> None:
    quantiser = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantiser.process()
    quantiser.model.save_model_to_file(str(out))


RECIPES: dict[str, list[Callable[[Model, Path, Path, Tensors], None]]] = {
    "unchanged": [],
    "optimised": [optimise],
    "optimised-multi-head": [partial(optimise, use_multi_head_attention=True, enable_gelu_approximation=True)],
    "optimised-fp16": [partial(optimise, fp16=True)],
    "session": [save_session],
    "optimised-dynamic": [optimise, dynamic],
    "dynamic-session": [dynamic, save_session],
    "static-operators": [partial(static, form="QOperator")],
    "static-qdq": [partial(static, form="QDQ")],
    "int4": [partial(weight_only, form="QOperator")],
    "int4-qdq": [partial(weight_only, form="QDQ")],
    "bnb4": [bitsandbytes],
}


def distance(actual: list[Tensors], expected: list[Tensors]) -> float:
    found = check_accuracy(actual, expected, 1)
    return math.inf if found.error is None else found.error


def matches(model: Model, source: Path, recipe: str, scratch: Path) -> bool:
    """Rounding activations flips with the last bit, so there each runtime's distance from the original counts."""
    inputs, path = feed(source, **SIZES | OWN_SIZES.get(model.name, {})), source
    if "attention_mask" in inputs:
        inputs["attention_mask"][1, -9:] = 0
    for number, step in enumerate(RECIPES[recipe]):
        step(model, path, path := scratch / f"{number}.onnx", inputs)
    operators = sorted({node.op_type for node in load_model(path).graph.all_nodes() if node.domain})
    ours = [compiler_outputs(path, inputs)]
    if "dynamic" in recipe or "static" in recipe:
        exact = reference_outputs(source, [inputs])
        error, theirs = (distance(x, exact) for x in (ours, reference_outputs(path, [inputs])))
        text, limit = f"{error:.2e} from the original, and onnxruntime {theirs:.2e}", 1.25 * theirs
    else:
        # onnxruntime runs T5's position bias on a GPU alone, so the original stands in.
        expected = reference_outputs(source if "RelativePositionBias" in operators else path, [inputs])
        limit = default_tolerance("fp16" if "fp16" in recipe else "fp32", "cpu")
        error = distance(ours, expected)
        text = f"{error:.1e}"
    is_right = error <= limit < math.inf
    print(f"{model.name}/{recipe}: {text}{'' if is_right else ', WRONG'} [{' '.join(operators)}]", flush=True)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("patterns", nargs="*", metavar="GLOB", default=["*"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    fetch(arguments.folder)
    logging.disable(logging.WARNING)
    results = []
    for model, recipe in product(MODELS, RECIPES):
        source = arguments.folder / model.file
        is_wanted = any(fnmatch.fnmatch(f"{model.name}/{recipe}", pattern) for pattern in arguments.patterns)
        if is_wanted and source.exists() and fnmatch.fnmatch(recipe, model.recipes):
            with tempfile.TemporaryDirectory() as scratch:
                results.append(matches(model, source, recipe, Path(scratch)))
    if not results:
        parser.error(f"no file matches {' '.join(arguments.patterns)}")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
