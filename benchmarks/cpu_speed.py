"""The compiler's rate beside onnxruntime's with all its optimisations: python -m benchmarks.cpu_speed"""

import argparse
import statistics
from functools import partial

import numpy as np
import onnxruntime

import compiler
from benchmarks.edits import BERT, MOBILENET, RESNET
from benchmarks.race import race, table_row
from runners.caches import cache_root
from runners.zoo import ROWS, ZooRow


def measure(row: ZooRow, threads: int) -> tuple[str, float]:
    batch, model = row.batch("cpu"), row.model(cache_root() / "zoo")
    inputs = row.inputs(batch, seed=0)
    program = compiler.compile(model, precision=row.precision, input_shapes=row.input_shapes(batch), threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads slow its rival
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    # Both take and return NumPy arrays, so ours pays for its copies too.
    steps = {"ours": partial(program.run, inputs), "theirs": partial(session.run, None, inputs)}
    for ours, theirs in zip(program.run(inputs).values(), session.run(None, inputs), strict=True):
        if not np.linalg.norm(ours - theirs) < row.tolerance("cpu") * np.linalg.norm(theirs):
            raise SystemExit(f"{row.name}: the outputs differ")
    times = race(steps, rounds=15, calls=3)
    return table_row(row.name, batch, times["ours"], times["theirs"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    print(f"{threads} thread(s), onnxruntime {onnxruntime.__version__}\n")
    print("| Row | Batch | Pacebot, a second | onnxruntime | Ratio (quartiles) |\n|:--|--:|--:|--:|--:|")
    ratios = []
    for name in (RESNET, MOBILENET, BERT):
        line, ratio = measure(ROWS[name], threads)
        print(line, flush=True)
        ratios.append(ratio)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
