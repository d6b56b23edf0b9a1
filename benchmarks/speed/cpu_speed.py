"""Times the compiler on a CPU beside onnxruntime and OpenVINO, and compares each row with the faster of the two.

    python -m benchmarks.speed.cpu_speed [--avx2] [--prepare] [ROW or SUITE]...

Each row has a process of its own, in which the runtimes take turns. All take and return NumPy arrays, so ours pays for
its copies too. A row with a KV cache runs only if it is named: its cache stays in place, as in generation, its rate is
in tokens, and its only peer is onnxruntime. It needs OpenVINO: pip install --no-deps openvino
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.speed.cpu_peers import PEERS, fastest_mode, files_of, has_cache, inputs_of, warm_seconds
from benchmarks.speed.interleaved_timing import rate, rounds_within, time_interleaved
from compiler.runtime.program import Program
from runners.host.caches import cache_root
from runners.models.accuracy import default_tolerance
from runners.zoo import ROWS, SUITES, ZooRow
from tests.support.programs import compile_row

ROW_SECONDS = 0.8  # of timing for each runtime, unless the fewest rounds take longer
BURST_SECONDS = 0.02
MOST_ROUNDS = 15
SETTLING_SECONDS = 0.08  # onnxruntime's idle threads spin for about 0.05, which would slow the next runtime
# Both sides err, and one input may err more than the many that a limit is for. This only shows that they do one job.
MARGIN = 4
Result = TypeVar("Result")


@dataclass(frozen=True)
class Comparison:
    """Our seconds and one peer's, for each round."""

    precision: str  # of the peer's file
    ours: list[float]
    theirs: list[float]

    @property
    def quartiles(self) -> list[float]:
        """Of the rounds' ratios. Above 1, ours is faster."""
        return statistics.quantiles([b / a for a, b in zip(self.ours, self.theirs, strict=True)], method="inclusive")

    @property
    def ratio(self) -> float:
        return self.quartiles[1]

    def __str__(self) -> str:
        return f"{self.ratio:.2f}{' †' * (self.precision != 'fp32')}"


def _compile(row: ZooRow, threads: int) -> Program:
    return compile_row(row, row.model(cache_root() / "zoo"), threads=threads)


def prepare(name: str, threads: int) -> dict[str, Path]:
    start = time.monotonic()
    _compile(ROWS[name], threads)
    files = files_of(ROWS[name])
    print(f"{name} is ready after {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return files


def measure(name: str, threads: int) -> dict[str, Comparison]:
    row = ROWS[name]
    program, inputs = _compile(row, threads), inputs_of(row)
    ours = program.bind(inputs) if has_cache(row) else partial(program.run, inputs)
    once = warm_seconds(ours)
    against = partial(_time_runtimes, row, ours, [*program.outputs().values()], once, threads)
    peers = ["onnxruntime"] if has_cache(row) else [*PEERS]
    if row.recipe.is_large:  # three copies of its weights may not fit in memory
        return {peer: against([peer])[peer] for peer in peers}
    return against(peers)


def _time_runtimes(
    row: ZooRow, ours: Callable[[], object], outputs: Sequence[np.ndarray], once: float, threads: int, peers: list[str]
) -> dict[str, Comparison]:
    """`once` is about how long a call takes."""
    # The peer of an int4 row rounds its activations to int8.
    limit = default_tolerance("int8", "cpu") if row.name.endswith("_int4") else MARGIN * row.tolerance("cpu")
    steps, precisions = {"ours": ours}, {}
    for peer in peers:
        precisions[peer], step = fastest_mode(peer, row, threads)
        for mine, theirs in zip(outputs, step(), strict=True):
            wide = np.asarray(theirs, np.float64)
            if not np.linalg.norm(mine - wide) < limit * np.linalg.norm(wide):
                raise ValueError(f"{row.name}: the outputs of {peer} differ from ours")
        steps[peer] = step
    calls, warm_ups = max(1, round(BURST_SECONDS / once)), int(once < 5 * BURST_SECONDS)
    rounds = rounds_within(ROW_SECONDS, once * (calls + warm_ups), MOST_ROUNDS)
    times = time_interleaved(steps, rounds, calls, SETTLING_SECONDS * (threads > 1), warm_ups)
    return {peer: Comparison(precisions[peer], times["ours"], times[peer]) for peer in peers}


def parse_rows(description: str | None, **switches: str) -> argparse.Namespace:
    """`switches` are further flags, with their help."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    for switch, meaning in switches.items():
        parser.add_argument(f"--{switch}", action="store_true", help=meaning)
    parser.add_argument("rows", nargs="*", metavar="ROW")
    arguments = parser.parse_args()
    arguments.rows = [*dict.fromkeys(row for name in arguments.rows for row in SUITES.get(name, [name]))]
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no zoo row or suite is named {unknown[0]!r}; there are {', '.join([*SUITES, *ROWS])}")
    return arguments


def in_own_process(job: Callable[[str, int], Result], name: str, threads: int) -> Result | None:
    """None if the row fails, so that it does not cost the others their turn."""
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(job, name, threads).result()
    except Exception as error:
        print(f"{name} failed: {error!r}", file=sys.stderr, flush=True)
        return None


def report(names: Sequence[str], threads: int) -> bool:
    """Says whether every row was timed."""
    from benchmarks.speed.cpu_peak import peak_gigaflops  # these import numba and onnx, which a row's process need not
    from tests.support.operation_count import gigaflops

    peak, lines = 0.0, list[tuple[str, float]]()  # each with our GFLOP/s
    ratios: dict[str, dict[str, float]] = {peer: {} for peer in (*PEERS, "the faster")}
    with suppress(KeyboardInterrupt):  # the rows so far still get their table
        for name in names:
            start, batch = time.monotonic(), ROWS[name].batch("cpu")
            if not (found := in_own_process(measure, name, threads)):
                continue
            faster = min(found.values(), key=lambda each: each.ratio)
            for peer, comparison in (found | {"the faster": faster}).items():
                ratios[peer][name] = comparison.ratio
            cells = [f"`{name}`", rate(batch, faster.ours), *(str(found.get(peer, "-")) for peer in PEERS)]
            cells.append("{1:.2f} ({0:.2f} to {2:.2f})".format(*faster.quartiles))
            lines.append((f"| {' | '.join(cells)} |", gigaflops(ROWS[name]) * batch / statistics.median(faster.ours)))
            peak = max(peak, peak_gigaflops() * threads)  # after every row: a shared host has slow spells
            print(f"{lines[-1][0]} after {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    versions = ", ".join(f"{peer} {metadata.version(peer)}" for peer in PEERS)
    print(f"{threads} thread(s), {versions}. With a †, the peer was fastest on a file in the row's own precision.")
    print(f"The peak is {peak:.0f} GFLOP/s in float32. Winograd's method and narrow types can pass it.\n")
    print(f"| Row | A second | {' | '.join(f'To {peer}' for peer in ratios)} (quartiles) | Share of peak |")
    print(f"|:--|{'--:|' * (len(ratios) + 2)}", *(f"{line} {work / peak:.0%} |" for line, work in lines), "", sep="\n")
    for peer, by_row in ratios.items():
        if by_row:
            mean, lowest = statistics.geometric_mean(by_row.values()), min(by_row, key=by_row.__getitem__)
            print(f"Against {peer}: a geometric mean of {mean:.2f}. The lowest is `{lowest}`, at {by_row[lowest]:.2f}.")
    if missing := [name for name in names if name not in ratios["the faster"]]:
        print(f"Not timed: {', '.join(missing)}.")
    return not missing


def main() -> None:
    from benchmarks.speed.cpu_avx2 import hold_to_avx2

    arguments = parse_rows(
        __doc__,
        avx2="hold all three runtimes to AVX2",
        prepare="only build, compile and convert the models, which needs no idle machine",
    )
    names = arguments.rows or [name for name in SUITES["full"] if not has_cache(ROWS[name])]
    if not find_spec("openvino"):
        sys.exit("OpenVINO, one of the two peers, is not installed: pip install --no-deps openvino")
    with tempfile.TemporaryDirectory(prefix="pacebot-speed-") as scratch:
        if arguments.avx2:
            hold_to_avx2(Path(scratch))
            print("All runtimes are held to AVX2.")
        if arguments.prepare:
            is_complete = all([in_own_process(prepare, name, arguments.threads) for name in names])  # noqa: C419
        else:
            is_complete = report(names, arguments.threads)
    sys.exit(not is_complete)


if __name__ == "__main__":
    main()
