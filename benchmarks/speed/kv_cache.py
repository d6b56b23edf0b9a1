"""Times one GroupQueryAttention layer on the CPU beside onnxruntime, as the tokens in a cache of fixed capacity grow.

    python -m benchmarks.speed.kv_cache [--threads N] [--arch ARCH]

Both runtimes write the cache in place. The layer has the heads of Llama-3.2-1B. Exits with 1 if their outputs differ.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import compiler
from benchmarks.speed.interleaved_timing import table_row, time_interleaved

HEADS, KV_HEADS, DEPTH, CAPACITY = 32, 8, 64, 4096
STEPS = {1: (16, 512, 2048, CAPACITY), 512: (512, 2048)}  # by the number of new tokens: the lengths with them
MODEL = f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    layer (float[1, tokens, {(HEADS + 2 * KV_HEADS) * DEPTH}] qkv, int32[1] last, int32 total,
           float[1, {KV_HEADS}, {CAPACITY}, {DEPTH}] past_key, float[1, {KV_HEADS}, {CAPACITY}, {DEPTH}] past_value)
    => (float[?, ?, ?] y, float[?, ?, ?, ?] key, float[?, ?, ?, ?] value) {{
        y, key, value = com.microsoft.GroupQueryAttention<num_heads={HEADS}, kv_num_heads={KV_HEADS}, do_rotary=1>
            (qkv, "", "", past_key, past_value, last, total, cos, sin)
    }}"""


def write_model(path: Path) -> None:
    model = onnx.parser.parse_model(MODEL)
    angles = np.arange(CAPACITY)[:, None] * 10000 ** -np.linspace(0, 1, DEPTH // 2, endpoint=False)
    for function in (np.cos, np.sin):
        table = function(angles).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(table, function.__name__))
    onnx.save(model, path)


def make_inputs(tokens: int, length: int) -> dict[str, np.ndarray]:
    rng, cache = np.random.default_rng(0), (1, KV_HEADS, CAPACITY, DEPTH)
    shapes = {"qkv": (1, tokens, (HEADS + 2 * KV_HEADS) * DEPTH), "past_key": cache, "past_value": cache}
    floats = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return floats | {"last": np.array([length - 1], np.int32), "total": np.array(length, np.int32)}


def bind_onnxruntime(
    session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray], result: np.ndarray
) -> Callable[[], None]:
    """Return a step whose presents are its pasts, and which writes the attention to `result`."""
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in (inputs | {"y": result}).items()}
    for name in inputs:
        binding.bind_ortvalue_input(name, values[name])
    for name, buffer in {"y": "y", "key": "past_key", "value": "past_value"}.items():
        binding.bind_ortvalue_output(name, values[buffer])
    return partial(session.run_with_iobinding, binding)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--arch", help="compile for this processor, such as x86-64-v3")
    arguments, errors = parser.parse_args(), []
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    print("| Length | New tokens | Ours, tokens/s | onnxruntime | Ratio (quartiles) |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder, "layer.onnx"))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        for tokens, lengths in STEPS.items():
            program = compiler.compile(path, dims={"tokens": tokens}, threads=arguments.threads, arch=arguments.arch)
            for length in lengths:
                inputs, expected = make_inputs(tokens, length), np.empty((1, tokens, HEADS * DEPTH), np.float32)
                steps = {"ours": program.bind(inputs), "theirs": bind_onnxruntime(session, inputs, expected)}
                times = time_interleaved(steps, rounds=9, calls=15 if tokens == 1 else 1, pause=0.05)
                print(table_row(str(length), tokens, times["ours"], times["theirs"])[0], flush=True)
                errors.append(np.linalg.norm(program.outputs()["y"] - expected) / np.linalg.norm(expected))
    print(f"The largest relative error is {np.max(errors):.1e}.")
    return 0 if np.max(errors) < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
