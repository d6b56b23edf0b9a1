"""Measures a warm process's peak memory, the compiler's beside onnxruntime's.

    python -m benchmarks.speed.cpu_memory [ROW]...

Each side loads the row in a fresh process and runs it three times. Ours loads from the cache. onnxruntime gets the
lower of its peaks in fp32 and in the row's own precision. By default, the rows are those of `full` that have no KV
cache and whose file is over 100 MB.
"""

import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.cpu_peers import files_of, has_cache, inputs_of, onnxruntime_step
from benchmarks.speed.cpu_speed import parse_rows
from runners.host.caches import cache_root
from runners.zoo import ROWS, SUITES, ZooRow
from tests.support.programs import compile_row

LARGE_BYTES = 100e6
RUNS = 3


def _peak(step: Callable[[], object]) -> float:
    """In MB. The peak that getrusage gives would include the parent's."""
    for _ in range(RUNS):
        step()
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6


def _compiler_peak(row: ZooRow, model: Path, threads: int) -> float:
    return _peak(partial(compile_row(row, model, threads=threads).run, inputs_of(row)))


def _onnxruntime_peak(row: ZooRow, model: Path, precision: str, threads: int) -> float:
    return _peak(onnxruntime_step(row, model, precision, threads))


def _fill_cache(row: ZooRow, model: Path, threads: int) -> None:
    compile_row(row, model, threads=threads)


def _file_bytes(row: ZooRow) -> int:
    return sum(file.stat().st_size for file in row.model(cache_root() / "zoo").parent.iterdir())


def main() -> None:
    arguments = parse_rows(__doc__)
    rows = [ROWS[name] for name in arguments.rows or SUITES["full"]]
    if not arguments.rows:
        rows = [row for row in rows if not has_cache(row) and _file_bytes(row) > LARGE_BYTES]
    print("| Row | File, MB | Pacebot, MB | onnxruntime | Ratio |\n|:--|--:|--:|--:|--:|")
    ratios = {}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:

        def fresh(function: Callable[..., Any], *given: object) -> Any:
            return processes.submit(function, *given).result()

        for row in rows:
            model = row.model(cache_root() / "zoo")
            fresh(_fill_cache, row, model, arguments.threads)
            ours = fresh(_compiler_peak, row, model, arguments.threads)
            files = fresh(files_of, row)
            theirs = min(fresh(_onnxruntime_peak, row, file, kind, arguments.threads) for kind, file in files.items())
            ratios[row.name] = ours / theirs
            sizes = " | ".join(f"{size:,.0f}" for size in (_file_bytes(row) / 1e6, ours, theirs))
            print(f"| `{row.name}` | {sizes} | {ours / theirs:.2f} |", flush=True)
    highest = max(ratios, key=ratios.__getitem__)
    print(f"\nThe highest is `{highest}`, at {ratios[highest]:.2f}.")


if __name__ == "__main__":
    main()
