"""Times the CPU's products with packed weights beside onnxruntime's MatMulNBits.

    python -m benchmarks.speed.packed_products [--threads N] [--arch x86-64-v3]

The model is a chain of layers that is far larger than any cache. onnxruntime runs it twice: multiplying in float32, and
with `accuracy_level=4`, which rounds the activations to int8. It ignores `--arch`. The compiler runs at fp32.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import compiler
from benchmarks.speed.interleaved_timing import time_interleaved
from tests.compiler.models import arrays, write_model
from tests.compiler.packed_models import n_bits

WIDTH, INNER_WIDTH, LAYERS = 2048, 8192, 12
CASES = [(4, None, 1), (4, "packed", 1), (8, None, 1), (4, None, 2), (4, None, 3), (4, None, 32), (4, None, 256)]


def chain(bits: int, zeros: str | None) -> tuple[str, dict]:
    nodes, constants = [], dict[str, np.ndarray]()
    for layer in range(LAYERS):
        sizes = (INNER_WIDTH, WIDTH) if layer % 2 else (WIDTH, INNER_WIDTH)
        node, own = n_bits(*sizes, bits, zeros=zeros, name=f"x{layer + 1}", x=f"x{layer}", seed=layer)
        nodes.append(node)
        constants |= {name: array / 2**bits * 4 if name.endswith("_s") else array for name, array in own.items()}
    return " ".join(nodes), constants


def onnxruntime_run(model: Path, threads: int) -> Callable[..., object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--arch")
    arguments = parser.parse_args()
    print("| Bits | Zero points | Tokens | ms | Weights, GB/s | GFLOP/s | Ratio to float32 peer | To int8 peer |")
    print("|--:|:--|--:|--:|--:|--:|--:|--:|")
    for bits, zeros, tokens in CASES:
        (body, constants), inputs = chain(bits, zeros), arrays({"x0": (tokens, WIDTH)})
        with tempfile.TemporaryDirectory(prefix="pacebot-packed-") as folder:
            exact, rounded = (
                write_model(Path(folder), text, inputs, constants, f"x{LAYERS}")
                for text in (body, body.replace("<", "<accuracy_level=4, "))
            )
            runs = {
                "ours": compiler.compile(exact, threads=arguments.threads, arch=arguments.arch).run,
                "float32": onnxruntime_run(exact, arguments.threads),
                "int8": onnxruntime_run(rounded, arguments.threads),
            }
        steps = {name: partial(run, inputs) for name, run in runs.items()}
        times = time_interleaved(steps, rounds=5, calls=3 if tokens < 32 else 1, pause=0.1)
        ours, *theirs = map(statistics.median, times.values())
        size, work = sum(array.nbytes for array in constants.values()), 2 * tokens * WIDTH * INNER_WIDTH * LAYERS
        figures = [ours * 1e3, size / ours / 1e9, work / ours / 1e9, *(each / ours for each in theirs)]
        print(f"| {bits} | {zeros or 'none'} | {tokens} | {' | '.join(f'{x:.2f}' for x in figures)} |", flush=True)


if __name__ == "__main__":
    main()
