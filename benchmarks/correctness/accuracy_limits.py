"""Measures what each zoo row's accuracy limit rests on.

A limit (runners/zoo/limits.py) should be about three times the compiler's error, and under half of what another
input or a corrupted layer gives. Exits with 1 if the compiler is over a limit, or a limit is over that half.

    python -m benchmarks.correctness.accuracy_limits --target cpu [ROW]...
"""

import argparse
import math
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from bot.report.accuracy import describe_failure
from runners.host.caches import cache_root
from runners.models.accuracy import check_accuracy, input_sets_needed
from runners.models.reference import reference_outputs
from runners.zoo import ROWS, ZooRow
from runners.zoo.fault_injection import with_corrupted_layer
from runners.zoo.feeds import Prompt
from tests.support.zoo_accuracy import compiler_error

DEPTHS = (0.0, 0.5, 0.95)
FAULT_SETS = 8  # faults are far over the limit, so a rough figure will do: at most this many sets, of one sample


def fault_errors(row: ZooRow, model: Path) -> list[float]:
    """What the reference itself gives for the wrong input, and with the mildest of some corrupted layers."""
    batch = row.cpu_batch if isinstance(row.recipe.feeds[0], Prompt) else 1  # a prompt's batch is its length
    sets = min(FAULT_SETS, input_sets_needed(reference_outputs(model, [row.inputs(batch, seed=0)])[0]))
    feeds = [row.inputs(batch, seed) for seed in range(sets + 1)]
    outputs = reference_outputs(model, feeds)
    errors = [check_accuracy(outputs[1:], outputs[:-1], limit=0).error]
    for depth in DEPTHS:
        with with_corrupted_layer(model, depth) as copy:
            errors.append(check_accuracy(reference_outputs(copy, feeds[:-1]), outputs[:-1], limit=0).error)
    other_input, *layers = (math.inf if error is None else error for error in errors)
    return [other_input, min(layers)]


def measure(name: str, target: str, with_faults: bool) -> list[object]:
    """The row's line of the table, which ends with its verdict."""
    row = ROWS[name]
    model = row.model(cache_root() / "zoo")
    found, faults = compiler_error(row, model, target), fault_errors(row, model) if with_faults else []
    is_tight = all(found.limit < fault / 2 for fault in faults)
    verdict = describe_failure(found) or ("ok" if is_tight else "the limit is too loose")
    return [name, row.batch(target), found.error, found.limit, *faults, verdict]


def print_line(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.1e}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--jobs", type=int, default=1, help="rows at a time; the largest needs 12 GB")
    parser.add_argument("--no-faults", action="store_true", help="skip the faults, which are alike on every target")
    parser.add_argument("rows", nargs="*", metavar="ROW", default=list(ROWS), help="default: all of them")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no zoo row is named {unknown[0]!r}; the rows are {', '.join(ROWS)}")

    faults = [] if arguments.no_faults else ["Another input", "Corrupted layer"]
    headings, verdicts = ["Row", "Batch", "Error", "Limit", *faults, "Verdict"], set()
    print_line(*headings)
    print_line(*["---"] * len(headings))
    with ProcessPoolExecutor(arguments.jobs, max_tasks_per_child=1) as processes:
        names = {processes.submit(measure, name, arguments.target, bool(faults)): name for name in arguments.rows}
        for done in as_completed(names):
            line = [names[done], repr(done.exception())] if done.exception() else done.result()
            print_line(*line)
            verdicts.add(line[-1])
    return 0 if verdicts == {"ok"} else 1


if __name__ == "__main__":
    sys.exit(main())
