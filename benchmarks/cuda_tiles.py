"""Times every `wgmma` tile on every layer of the zoo, on a Hopper GPU: python -m benchmarks.cuda_tiles [JSON]

Prints, for each row, the time of the layers with the tiles that the compiler chooses and with the best ones.
The JSON has each layer's shape and times, for fitting compiler/cuda/tiles.py.
"""

import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import compiler
from benchmarks.edits import BERT, MOBILENET, RESNET
from compiler.cuda import schedule, tiles
from compiler.program import Program
from runners.caches import cache_root
from runners.zoo import ROWS

NAMES = (RESNET, "torchvision-resnet50_fp16", MOBILENET, BERT, "bert_base_cased_fp16")


def compile_with(name: str, model: Path, tile: int, caches: Path) -> tuple[Program, dict[str, Any]]:
    """The row with one tile throughout and, if it was not cached, what was asked of the chooser for each layer."""
    os.environ["PACEBOT_CACHE"] = str(caches / str(tile))
    row, layers, choose, plan = ROWS[name], {}, tiles.choose_wgmma, schedule.TargetSchedule._wgmma

    def forced(self: Any, node: Any, *others: Any) -> Any:
        def record(*question: Any) -> Any:
            label = " + ".join(origin.name for origin in sorted(node.origins))
            layers[label] = {"question": question, "chosen": tiles.WGMMA_TILES.index(choose(*question))}
            return tiles.WGMMA_TILES[tile]

        with patch.object(tiles, "choose_wgmma", record):
            return plan(self, node, *others)

    with patch.object(schedule.TargetSchedule, "_wgmma", forced):
        shapes = row.input_shapes(row.batch("cuda"))
        return compiler.compile(
            model, target="cuda", arch="sm_90a", precision=row.precision, input_shapes=shapes
        ), layers


def prepare(name: str, model: Path, tile: int, caches: Path) -> dict[str, Any]:
    return compile_with(name, model, tile, caches)[1]


def main(caches: Path) -> dict[str, Any]:
    models = {name: ROWS[name].model(cache_root() / "zoo") for name in NAMES}
    numbers = range(len(tiles.WGMMA_TILES))
    with ProcessPoolExecutor() as pool:
        jobs = {
            (name, n): pool.submit(prepare, name, model, n, caches) for name, model in models.items() for n in numbers
        }
    rows = {name: jobs[name, 0].result() for name in models}
    for name, layers in rows.items():
        inputs = ROWS[name].inputs(ROWS[name].batch("cuda"), seed=0)
        programs = [compile_with(name, models[name], n, caches)[0] for n in numbers]
        rounds = [[program.profile(inputs) for program in programs] for _ in range(7)]
        for label, layer in layers.items():
            layer["microseconds"] = [statistics.median(each[n][label] for each in rounds) * 1e6 for n in numbers]
        chosen = sum(layer["microseconds"][layer["chosen"]] for layer in layers.values())
        best = sum(min(layer["microseconds"]) for layer in layers.values())
        print(f"{name}: {chosen:.0f} us with the chosen tiles, {best:.0f} us with the best", flush=True)
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measured = main(Path(folder))
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(json.dumps(measured))
