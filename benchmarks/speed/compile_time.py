"""Measures how long the compiler takes to compile.

    python -m benchmarks.speed.compile_time PART

growth  BERT's layers, 12 and then 120 of them, thin and at full width
zoo     every row, or those named after it, twice, from an empty cache. Exits with 1 unless the second is served from it
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import compiler
from runners.host.caches import cache_root
from runners.models.calibration import write_calibration
from runners.models.onnx_file import load_model
from runners.zoo import ROWS, SUITES, bert


def timed(model: Path, **arguments: object) -> tuple[float, bool]:
    """In a fresh process that has already imported onnx: the seconds, and whether the cache served it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_compile, model, arguments).result()


def _compile(model: Path, arguments: dict) -> tuple[float, bool]:
    started = time.perf_counter()
    compiler.compile(model, **arguments)
    return time.perf_counter() - started, "compiler.pipeline" not in sys.modules


def growth(scratch: Path) -> None:
    """Layers share their kernels, which take a fixed time, so a first, untimed model fills the cache with those."""
    row = ROWS["bert-mrpc-onnx"]
    recipe = replace(row.recipe, is_large=True)
    for width in (96, 768):
        seconds = []
        for layers in (2, 12, 120):
            sizes = replace(bert._BASE_128, layers=layers, width=width, inner_width=4 * width)
            with patch.object(bert, "_BASE_128", sizes):
                model = recipe.build(scratch / f"{width}-{layers}")
            seconds.append(timed(model, input_shapes=row.input_shapes(1))[0])
            print(f"Width {width}, {len(load_model(model).graph):,} nodes: {seconds[-1]:.1f} s", flush=True)
        print(f"Ten times the layers take {seconds[2] / seconds[1]:.1f} times as long")


def zoo(scratch: Path, models: Path, names: list[str]) -> bool:
    firsts, seconds = [], []
    for row in map(ROWS.__getitem__, names):
        batch, samples = row.batch("cpu"), scratch / "calibration.npz"
        if row.precision == "int8":
            write_calibration(samples, partial(row.inputs, batch), batch)
        arguments = {"precision": row.precision, "input_shapes": row.input_shapes(batch)}
        calibration = samples if row.precision == "int8" else None
        for times in (firsts, seconds):
            times.append(timed(row.model(models), calibration=calibration, **arguments))
        print(f"{row.name}: {firsts[-1][0]:.1f} s, then {seconds[-1][0]:.2f} s", flush=True)
    served = sum(is_cached for _, is_cached in seconds)
    totals = [sum(taken for taken, _ in times) for times in (firsts, seconds)]
    print(f"In all {totals[0]:.0f} s, then {totals[1]:.0f} s, with {served} of {len(names)} from the cache")
    return served == len(names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["growth", "zoo"])
    parser.add_argument("rows", nargs="*", metavar="ROW", default=SUITES["full"])
    arguments, models = parser.parse_args(), cache_root() / "zoo"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PACEBOT_CACHE"] = scratch
        if arguments.part == "zoo":
            return 0 if zoo(Path(scratch), models, arguments.rows) else 1
        growth(Path(scratch))
        return 0


if __name__ == "__main__":
    sys.exit(main())
