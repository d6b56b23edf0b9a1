"""Builds the zoo's kernels for AMD GPUs, and checks each code object. It needs lld, and no GPU.

    python -m benchmarks.correctness.rocm_builds [ROW]... [--arch NAME]...

Each row is read once, at its GPU batch size, and planned for each architecture. Weights are not written, and the large
matrices are not packed: no kernel depends on their values. The kernels go into the compiler's cache, so a run that was
stopped goes on where it was. Exits with 1 if a kernel uses scratch memory, or lacks its matrix instructions.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from compiler.api import make_request
from compiler.cache import Cache
from compiler.codegen.kernel import arguments
from compiler.codegen.schedule import schedule_for
from compiler.graph.graph import Graph
from compiler.graph.primitives import MatMul
from compiler.machine_code import machine_code
from compiler.pipeline import stages
from compiler.rocm.matrix_instructions import MatrixInstruction
from compiler.rocm.runtime import describe
from runners.host.caches import cache_root
from runners.models.calibration import write_calibration
from runners.zoo import ROWS, SUITES
from runners.zoo.row import ZooRow
from tests.support.code_objects import checked

ARCHITECTURES = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
LARGE_MATRIX = 1 << 20


def optimised(row: ZooRow, arch: str) -> Graph:
    """The passes are the same for every AMD architecture."""
    batch, model = row.batch("rocm"), row.model(cache_root() / "zoo")
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder, "calibration.npz") if row.precision == "int8" else None
        if samples:
            write_calibration(samples, partial(row.inputs, batch), batch)
        request = make_request(model, "rocm", row.precision, row.input_shapes(batch), 1, 0, arch, None, samples, None)
        *_, (_, graph) = stages(request, Cache())
    for node in graph.nodes:
        right = node.inputs[-1]
        if isinstance(node.op, MatMul) and right.data is not None and right.size > LARGE_MATRIX:
            blank = np.zeros(right.shape[::-1], right.dtype).T  # already in the packed order, and never touched
            node.inputs[-1] = replace(right, data=blank)
    return graph


def build(graph: Graph, arch: str, precision: str) -> tuple[dict[str, bytes], list[str]]:
    """The code objects, and their faults."""
    schedule = schedule_for(describe(arch, precision, 1, 0))
    schedule.plan(graph)
    code, faults = machine_code([launch.kernel for launch in schedule.launches], schedule.target, Cache()), []
    for launch in {repr(launch.kernel): launch for launch in schedule.launches}.values():
        kernel = launch.kernel
        found = checked(code[repr(kernel)], arch, kernel.grid, len([*arguments(kernel)]))
        if found.scratch_bytes:
            faults.append(f"a {launch.kind} uses {found.scratch_bytes} bytes of scratch memory on {arch}")
        if isinstance(getattr(kernel, "multiplier", None), MatrixInstruction) and not found.matrix_types:
            faults.append(f"a {launch.kind} has no matrix instruction on {arch}")
    return code, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", default=SUITES["full"])
    parser.add_argument("--arch", action="append")
    given, started = parser.parse_args(), time.perf_counter()
    distinct: dict[str, set[str]] = {arch: set() for arch in given.arch or ARCHITECTURES}
    faulty = 0
    for row in map(ROWS.__getitem__, given.rows):
        graph, counts, faults = optimised(row, next(iter(distinct))), [], []
        for arch, seen in distinct.items():
            code, found = build(graph, arch, row.precision)
            seen.update(code)
            counts.append(f"{len(code)} for {arch}")
            faults += found
        faulty += bool(faults)
        print(f"{row.name}: {', '.join(counts)}", *faults, sep="\n  ", flush=True)
    totals = ", ".join(f"{len(seen)} for {arch}" for arch, seen in distinct.items())
    print(f"{len(given.rows)} rows, {faulty} with faults, in {time.perf_counter() - started:.0f} s. Kernels: {totals}")
    return int(faulty > 0)


if __name__ == "__main__":
    sys.exit(main())
