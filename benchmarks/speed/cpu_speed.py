"""Times the compiler on a CPU beside onnxruntime and OpenVINO.

    python -m benchmarks.speed.cpu_speed [ROW]...

Each row has a process of its own, in which the runtimes take turns. All take and return NumPy arrays, so ours pays for
its copies too. A row with a KV cache is the exception: its cache stays in place, as in generation, its rate is in
tokens, and its only peer is onnxruntime. OpenVINO is left out unless it is installed: pip install --no-deps openvino
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path

import numpy as np

from benchmarks.speed.cpu_peers import (
    Step,
    fastest_onnxruntime,
    files_of,
    has_cache,
    inputs_of,
    openvino_step,
    warm_seconds,
)
from benchmarks.speed.interleaved_timing import rate, table_row, time_interleaved
from runners.host.caches import cache_root
from runners.models.accuracy import default_tolerance
from runners.zoo import ROWS, SUITES, ZooRow
from tests.support.programs import compile_row

ROW_SECONDS = 1.5  # of timing for each runtime, unless the fewest rounds take longer
BURST_SECONDS = 0.02
FEWEST_ROUNDS, MOST_ROUNDS = 3, 25
SETTLING_SECONDS = 0.08  # onnxruntime's idle threads spin for about 0.05, which would slow the next runtime
# Both sides err, and one input may err more than the many that a limit is for. This only shows that they do one job.
MARGIN = 4

Times = tuple[list[float], list[float]]  # ours and a peer's, for each round


@dataclass(frozen=True)
class Measured:
    precision: str  # onnxruntime's
    times: dict[str, Times]


def measure(name: str, threads: int) -> Measured:
    row = ROWS[name]
    program, inputs = compile_row(row, row.model(cache_root() / "zoo"), threads=threads), inputs_of(row)
    ours = program.bind(inputs) if has_cache(row) else partial(program.run, inputs)
    times: dict[str, Times] = {}
    once = warm_seconds(ours)
    against = partial(_time_runtimes, row, ours, [*program.outputs().values()], once, threads)
    with tempfile.TemporaryDirectory(prefix="pacebot-speed-") as scratch:
        files = files_of(row, Path(scratch))
        precision, step = fastest_onnxruntime(row, files, threads)
        peers = {"onnxruntime": step}
        del step
        if row.recipe.is_large:  # three copies of its weights may not fit in memory
            times |= against(peers)
            peers.clear()
        if find_spec("openvino") and not has_cache(row):
            peers["OpenVINO"] = openvino_step(row, files["fp32"], threads)
        return Measured(precision, times | (against(peers) if peers else {}))


def _time_runtimes(
    row: ZooRow,
    ours: Callable[[], object],
    outputs: Sequence[np.ndarray],
    once: float,
    threads: int,
    peers: dict[str, Step],
) -> dict[str, Times]:
    """`once` is about how long a call takes."""
    # The peer of an int4 row rounds its activations to int8.
    limit = default_tolerance("int8", "cpu") if row.name.endswith("_int4") else MARGIN * row.tolerance("cpu")
    for peer, step in peers.items():
        for mine, theirs in zip(outputs, step(), strict=True):
            wide = np.asarray(theirs, np.float64)
            if not np.linalg.norm(mine - wide) < limit * np.linalg.norm(wide):
                raise ValueError(f"{row.name}: the outputs of {peer} differ from ours")
    calls, warm_ups = max(1, round(BURST_SECONDS / once)), int(once < 10 * BURST_SECONDS)
    rounds = min(max(round(ROW_SECONDS / (once * (calls + warm_ups))), FEWEST_ROUNDS), MOST_ROUNDS)
    times = time_interleaved({"ours": ours, **peers}, rounds, calls, SETTLING_SECONDS * (threads > 1), warm_ups)
    return {peer: (times["ours"], times[peer]) for peer in peers}


def parse_rows(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no zoo row is named {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    return arguments


def main() -> None:
    from benchmarks.speed.cpu_peak import peak_gigaflops  # these import numba and onnx, which a row's process need not
    from tests.support.operation_count import gigaflops

    arguments = parse_rows(__doc__)
    peak, peers = 0.0, ["onnxruntime", *["OpenVINO"] * bool(find_spec("openvino"))]
    headings = ["Row", "Batch", "Pacebot, a second", "onnxruntime", "Ratio (quartiles)", "onnxruntime ran"]
    headings += [*["OpenVINO", "Ratio"] * (len(peers) - 1), "Share of peak"]
    lines: list[tuple[str, float]] = []  # each with our GFLOP/s
    ratios: dict[str, dict[str, float]] = {peer: {} for peer in peers}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
        for name in arguments.rows or SUITES["full"]:
            found, batch = process.submit(measure, name, arguments.threads).result(), ROWS[name].batch("cpu")
            line, ratios["onnxruntime"][name] = table_row(name, batch, *found.times["onnxruntime"])
            cells = [found.precision]
            for peer in peers[1:]:
                if peer not in found.times:
                    cells += ["-", "-"]
                    continue
                ratios[peer][name] = table_row(name, batch, *found.times[peer])[1]
                cells += [rate(batch, found.times[peer][1]), f"{ratios[peer][name]:.2f}"]
            work = gigaflops(ROWS[name]) * batch / statistics.median(found.times["onnxruntime"][0])
            lines.append((f"{line} {' | '.join(cells)} |", work))
            print(lines[-1][0], file=sys.stderr, flush=True)
            peak = max(peak, peak_gigaflops() * arguments.threads)  # after every row: a shared host has slow spells
    versions = ", ".join(f"{peer} {metadata.version(peer)}" for peer in peers)
    print(f"{arguments.threads} thread(s), {versions}. The peak is {peak:.0f} GFLOP/s in float32.")
    print("A share of it counts the model's arithmetic, so Winograd's method and narrow types can pass 100%.\n")
    print(f"| {' | '.join(headings)} |\n|:--|{'--:|' * (len(headings) - 1)}")
    for line, work in lines:
        print(f"{line} {work / peak:.0%} |")
    for peer, by_row in filter(itemgetter(1), ratios.items()):
        mean, lowest = statistics.geometric_mean(by_row.values()), min(by_row, key=by_row.__getitem__)
        print(f"\nAgainst {peer}: a geometric mean of {mean:.2f}. The lowest is `{lowest}`, at {by_row[lowest]:.2f}.")


if __name__ == "__main__":
    main()
