"""Times any ONNX file on the CPU beside fully optimised onnxruntime, at several sizes and numbers of threads.

    python -m benchmarks.speed.any_model [FILE | OWNER/NAME/FILE] [--sizes BATCHxLENGTH...] [--threads N...] [--avx2]

The default is Xenova's dynamically quantised MiniLM, from Hugging Face. An input's first axis gets the batch, if it is
open, and its other open axes get the length. The last column is the relative difference between the two runtimes'
outputs. In a quantised model it can pass 0.1, as it can between onnxruntime's own levels of optimisation: the last bit
of a float flips a rounding, which flips others.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import compiler
from benchmarks.speed.cpu_avx2 import hold_to_avx2
from benchmarks.speed.cpu_peers import onnxruntime_session, warm_seconds
from benchmarks.speed.cpu_speed import BURST_SECONDS, MOST_ROUNDS, ROW_SECONDS, SETTLING_SECONDS
from benchmarks.speed.interleaved_timing import rounds_within, table_row, time_interleaved
from bot.cli.model.generation.hub import hub_files
from runners.models.inputs import generate_inputs
from runners.models.onnx_file import graph_inputs, load_model

MINILM = "Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"
SIZES = [(1, 16), (1, 128), (1, 512), (8, 128)]  # a query, a paragraph, a page, and a batch of paragraphs
SPAWN = get_context("spawn")  # a runtime reads the processor's features once, when its process loads it


def shapes_of(model: Path, batch: int, length: int) -> dict[str, list[int]]:
    return {
        name: [size if isinstance(size, int) else length if axis else batch for axis, size in enumerate(x.shape or ())]
        for name, x in graph_inputs(load_model(model)).items()
    }


def measure(model: Path, shapes: dict[str, list[int]], threads: int) -> tuple[str, float]:
    """Return a line of the table, and its ratio."""
    inputs = generate_inputs(model, shapes, seed=0)
    ours = partial(compiler.compile(model, input_shapes=shapes, threads=threads).run, inputs)
    theirs = partial(onnxruntime_session(model, threads).run, None, inputs)
    mine, expected = (np.concatenate([*map(np.ravel, each)], dtype=float) for each in (ours().values(), theirs()))
    difference = np.linalg.norm(mine - expected) / np.linalg.norm(expected)

    once = warm_seconds(ours)
    calls = max(1, round(BURST_SECONDS / once))
    rounds = rounds_within(ROW_SECONDS, once * (calls + 1), MOST_ROUNDS)
    times = time_interleaved({"ours": ours, "theirs": theirs}, rounds, calls, SETTLING_SECONDS * (threads > 1))
    first = next(iter(shapes.values()))
    line, ratio = table_row("x".join(map(str, first)), first[0], times["ours"], times["theirs"])
    return f"{line} {threads} | {difference:.1e} |", ratio


def size(text: str) -> tuple[int, int]:
    batch, length = map(int, text.split("x"))
    return batch, length


def report(model: Path, sizes: list[tuple[int, int]], thread_counts: list[int]) -> None:
    every, ratios = [shapes_of(model, *each) for each in sizes], []
    distinct = [shapes for position, shapes in enumerate(every) if shapes not in every[:position]]
    print("| First input | Batch | Pacebot, a second | onnxruntime | Ratio (quartiles) | Threads | Difference |")
    print(f"|:--|{'--:|' * 6}")
    for threads, shapes in product(thread_counts, distinct):
        line, ratio = measure(model, shapes, threads)
        print(line, flush=True)
        ratios.append(ratio)
    print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f}, and the lowest is {min(ratios):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default=MINILM)
    parser.add_argument("--sizes", nargs="+", type=size, default=SIZES, metavar="BATCHxLENGTH")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--avx2", action="store_true", help="hold both runtimes to AVX2")
    arguments = parser.parse_args()
    model = Path(arguments.model) if Path(arguments.model).is_file() else hub_files(arguments.model).model
    with tempfile.TemporaryDirectory(prefix="pacebot-speed-") as scratch, ProcessPoolExecutor(1, SPAWN) as process:
        if arguments.avx2:
            hold_to_avx2(Path(scratch))
        process.submit(report, model, arguments.sizes, arguments.threads).result()


if __name__ == "__main__":
    main()
