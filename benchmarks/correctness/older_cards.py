"""Checks the zoo's accuracy with the kernels of older NVIDIA cards, on a newer one such as an H100.

    python -m benchmarks.correctness.older_cards [ROW]... [--arch NAME]... [--no-gpu]

Each row is compiled for each architecture, at its GPU batch size, and must fit in that card's shared memory. The PTX is
then assembled for the GPU that is present, and run there. That shows nothing of the older card's speed or machine code.
With --no-gpu it is assembled for the older card instead, nothing runs, and the last column gives the most bytes that a
kernel spills. One architecture is finished after another, on all cores. Exits with 1 if a row fails.
"""

import argparse
import os
import pickle
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from unittest.mock import patch

from filelock import FileLock

from bot.report.accuracy import describe_failure
from compiler.runtime.program import Program
from runners.host.caches import cache_root
from runners.models.accuracy import Accuracy, check_accuracy, input_sets_needed
from runners.models.reference import reference_outputs
from runners.zoo import ROWS, SUITES, ZooRow
from tests.support.nvidia_machine import SHARED_BYTES
from tests.support.programs import compile_row

ARCHITECTURES = ["sm_75", "sm_89", "sm_86", "sm_80"]  # T4, L4, A10G and A100


def compiled(row: ZooRow, model: Path, arch: str, card: str, scratch: Path) -> tuple[Program, int]:
    """The program for `arch` with the machine code of `card`, and the most that any kernel built here spills."""
    from compiler.cuda import build

    assemble, spills = build.assemble, [0]

    def for_card(text: str, _: str) -> tuple[bytes, str]:
        assert f"\n.target {arch}\n" in text
        cubin, report = assemble(text, card)
        spills.extend(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        return cubin, report

    with (
        patch.dict(os.environ, PACEBOT_CACHE=str(scratch)),  # these cubins must not reach the real cache
        patch.object(build, "assemble", for_card),
        patch("compiler.machine_code._build_in_parallel"),  # other processes would assemble for `arch`
    ):
        return compile_row(row, model, "cuda", arch=arch), max(spills)


def accuracy(row: ZooRow, model: Path, program: Program, scratch: Path) -> Accuracy:
    """The first architecture to ask computes the row's reference, and leaves it for the others."""
    inputs, saved = partial(row.inputs, row.batch("cuda")), scratch / f"{row.name}.reference"
    feeds = [inputs(0)]
    actual = [program.run(feeds[0])]
    feeds += map(inputs, range(1, input_sets_needed(actual[0])))
    actual += map(program.run, feeds[1:])
    with FileLock(f"{saved}.lock"):
        if not saved.exists():
            saved.write_bytes(pickle.dumps(reference_outputs(model, feeds)))
    return check_accuracy(actual, pickle.loads(saved.read_bytes()), row.tolerance("cuda"))


def measure(name: str, arch: str, card: str | None, scratch: Path) -> tuple[str, str]:
    """The cells of the row's line, and its verdict."""
    row = ROWS[name]
    model = row.model(cache_root() / "zoo")
    program, spilled = compiled(row, model, arch, card or arch, scratch)
    shared = max(step.grid.shared_bytes for step in program._executable.steps if step.grid)
    if shared > SHARED_BYTES[arch]:
        return f"{shared} | ", "too much shared memory"
    if not card:
        return f"{shared} | {spilled}", "ok"
    found = accuracy(row, model, program, scratch)
    error = "none" if found.error is None else f"{found.error:.1e}"
    return f"{shared} | {error} of {found.limit:.1e}", describe_failure(found) or "ok"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", default=SUITES["full"], help="default: the suite full")
    parser.add_argument("--arch", action="append", choices=ARCHITECTURES, help="default: all four")
    parser.add_argument("--no-gpu", action="store_true", help="only compile and assemble")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="rows at a time; the largest needs 12 GB")
    given, started, card = parser.parse_args(), time.perf_counter(), None
    if unknown := [name for name in given.rows if name not in ROWS]:
        parser.error(f"no zoo row is named {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    if not given.no_gpu:
        try:
            from compiler.cuda.runtime import describe

            present = describe(None, "fp32", 1, 0)
        except RuntimeError as error:
            parser.error(f"{error}. Pass --no-gpu to compile only")
        card = present.arch.removesuffix("a")
        print(f"On {present.gpu_name} ({card}).\n")

    architectures, passed = given.arch or ARCHITECTURES, Counter[str]()
    print(f"| Row | Kernels of | Shared bytes | {'Error' if card else 'Spills'} | Verdict |\n|:--|:--|--:|--:|:--|")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(given.jobs, max_tasks_per_child=1) as processes:
        jobs = {
            processes.submit(measure, name, arch, card, Path(scratch)): (name, arch)
            for arch in architectures
            for name in given.rows
        }
        for done in as_completed(jobs):
            (name, arch), error = jobs[done], done.exception()
            cells, verdict = (" | ", repr(error)[:300]) if error else done.result()
            print(f"| `{name}` | {arch} | {cells} | {verdict} |", flush=True)
            passed[arch] += verdict == "ok"
    counts = ", ".join(f"{passed[arch]} for {arch}" for arch in architectures)
    print(f"\nOf {len(given.rows)} rows, these passed, in {time.perf_counter() - started:.0f} s: {counts}.")
    return int(passed.total() < len(jobs))


if __name__ == "__main__":
    sys.exit(main())
