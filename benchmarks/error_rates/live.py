"""Confirms the replayed error rates with whole runs of `pacebot compare`.

    python -m benchmarks.error_rates.live PART [--busy] [--runs N]

no-ops     20 runs of three rows, all timed; every other edit is inside a kernel's file
5%, 10%    13 or 6 runs, each of one row of a 34-row plan that lost that much
2%         one run in which all 34 lost 2%, after two no-ops on the plan's small rows

`--busy` starts a busy neighbour on every core, and gives each no-op a budget of 100 s.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from benchmarks.support.counts import format_count
from benchmarks.support.workloads import KINDS, SMALL_MODELS, TABLE_ROWS, Workloads, full_table
from tests.support.clone import Clone, Run, scratch_clone
from tests.support.planted_changes import BERT, MOBILENET, RESNET, no_op

USUAL_RUNS = {"no-ops": 20, "5%": 2 * len(KINDS) + 1, "10%": len(KINDS), "2%": 1}
BUSY_BUDGET = "100s"
# On every core, bursts of arithmetic and of copying through memory, and rests, each up to a second long.
NEIGHBOUR = """
import multiprocessing, os, random, time
import numpy as np

def pester():
    matrix, memory = np.ones((256, 256)), np.ones(2**23)
    while os.getppid() == parent:
        work = random.choice([lambda: matrix @ matrix, memory.copy, lambda: time.sleep(0.01)])
        end = time.monotonic() + random.random()
        while time.monotonic() < end:
            work()

parent = os.getpid()
for _ in os.sched_getaffinity(0):
    multiprocessing.get_context("fork").Process(target=pester).start()
"""


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen(["env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


def show(title: str, run: Run) -> Run:
    rows = [f"{row['speed']} {row['rate_change'] or 0:+.1%} ({len(row['pairs'])})" for row in run.result["rows"]]
    print(f"{title}: {run.result['verdict']} in {run.seconds:.0f} s; {', '.join(rows)}", flush=True)
    return run


def tally(title: str, runs: list[Run]) -> None:
    red = sum(run.result["verdict"] in ("fail", "error") for run in runs)
    unsure = sum(any(row["speed"] == "unsure" for row in run.result["rows"]) for run in runs)
    seconds = statistics.median(run.seconds for run in runs)
    print(
        f"{title}: red {format_count(red, len(runs))}; unsure {format_count(unsure, len(runs))}; median {seconds:.0f} s"
    )


def no_ops(clone: Clone, keep: Path, count: int, busy: bool) -> None:
    runs, flags = [], [f"--row={name}" for name in (RESNET, MOBILENET, BERT)] + ["--budget", BUSY_BUDGET] * busy
    for number in range(count):
        edit, name = no_op(number), f"{'busy' if busy else 0}-quick-{number}.json"
        with busy_neighbour() if busy else nullcontext():
            run = clone.compare(clone.start, clone.commit(edit), *flags, keep=keep / name)
        runs.append(show(f"{number + 1} {edit.path}", run))
    for title, some in {"README edits": runs[::2], "Kernel edits": runs[1::2], "All": runs}.items():
        if some:
            tally(title, some)


def one_row_slowed(clone: Clone, keep: Path, count: int, busy: bool, percent: int) -> None:
    workloads, table, caught = Workloads(clone), full_table(), 0
    base, head = workloads.commit(table, 0), workloads.commit(table, percent / 100)
    for number, name in enumerate(list(table)[:count], 1):
        with busy_neighbour() if busy else nullcontext():
            file = keep / f"{'busy-' * busy}{percent}-{name}.json"
            run = clone.compare(base, head, "--shard", f"{number}/{TABLE_ROWS}", keep=file)
        caught += show(f"{percent}% on {name}", run).result["rows"][0]["speed"] == "slower"
    print(f"{percent}% caught: {format_count(caught, min(count, TABLE_ROWS))}")


def all_rows_slowed(clone: Clone, keep: Path, count: int, busy: bool) -> None:
    workloads, table, prefix = Workloads(clone), full_table(), "busy-" * busy
    base, head = workloads.commit(table, 0), workloads.commit(table, 0.02)
    small = [f"--row={kind}-*" for kind in SMALL_MODELS]
    with busy_neighbour() if busy else nullcontext():
        for number in range(2):
            run = clone.compare(base, base, *small, keep=keep / f"{prefix}0-small-{number}.json")
            show("0% on the small rows", run)
        for number in range(count):
            # The mean needs only the first look. Rows so near the threshold would then take many more.
            run = clone.compare(base, head, "--budget", "11m", keep=keep / f"{prefix}2-all-{number}.json")
            print(show("2% on all", run).result["geometric_mean"])


def main() -> None:
    parts = {
        "no-ops": no_ops,
        "5%": partial(one_row_slowed, percent=5),
        "10%": partial(one_row_slowed, percent=10),
        "2%": all_rows_slowed,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts, metavar="PART")
    parser.add_argument("--busy", action="store_true")
    parser.add_argument("--runs", type=int, metavar="N")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave the results here, for benchmarks.error_rates.samples"
    )
    options = parser.parse_args()
    with scratch_clone() as clone, tempfile.TemporaryDirectory() as discarded:
        count = options.runs or USUAL_RUNS[options.part]
        parts[options.part](clone, options.keep or Path(discarded), count, options.busy)


if __name__ == "__main__":
    main()
