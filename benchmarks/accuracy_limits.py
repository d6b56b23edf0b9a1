"""Measures what each zoo row's accuracy limit rests on.

A limit (runners/zoo/limits.py) should be about three times the compiler's error, and under half of what another
input or a spoiled layer gives. Exits with 1 if the compiler is over a limit, or a limit is over that half.

    python -m benchmarks.accuracy_limits --target cpu [ROW]...
"""

import argparse
import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import compiler
from runners.accuracy import Accuracy, check_accuracy, input_sets_needed
from runners.reference import reference_outputs
from runners.zoo import ROWS, ZooRow
from runners.zoo.spoil import spoil_layer

DEPTHS = {"early": 0.0, "middle": 0.5, "late": 0.95}
FAULT_SETS = 8  # faults are far over the limit, so a rough figure will do: at most this many sets, of one sample


@dataclass(frozen=True)
class Measurement:
    row: str
    batch: int
    compiled: Accuracy
    faults: dict[str, float]

    @property
    def verdict(self) -> str:
        if self.compiled.reason:
            return self.compiled.reason
        return "ok" if self.compiled.limit < min(self.faults.values()) / 2 else "the limit is too loose"


def compiler_error(row: ZooRow, model: Path, target: str) -> Accuracy:
    batch = row.batch(target)
    program = compiler.compile(model, target=target, precision=row.precision, input_shapes=row.input_shapes(batch))
    sets = input_sets_needed(program.run(row.inputs(batch, seed=0)))
    feeds = [row.inputs(batch, seed) for seed in range(sets)]
    return check_accuracy([program.run(feed) for feed in feeds], reference_outputs(model, feeds), row.tolerance(target))


def fault_errors(row: ZooRow, model: Path, scratch: Path) -> dict[str, float]:
    """What the reference itself gives for the wrong input, and with one layer spoiled."""
    sets = min(FAULT_SETS, input_sets_needed(reference_outputs(model, [row.inputs(1, seed=0)])[0]))
    feeds = [row.inputs(1, seed) for seed in range(sets + 1)]
    outputs = reference_outputs(model, feeds)
    faulty = {"another input": outputs[1:]}
    for place, depth in DEPTHS.items():
        spoil_layer(model, depth, scratch / "spoiled.onnx")
        faulty[place] = reference_outputs(scratch / "spoiled.onnx", feeds[:-1])
    errors = {fault: check_accuracy(actual, outputs[:-1], limit=0).error for fault, actual in faulty.items()}
    return {fault: math.inf if error is None else error for fault, error in errors.items()}


def measure(row: ZooRow, target: str) -> Measurement:
    with tempfile.TemporaryDirectory(prefix="pacebot-limits-") as directory:
        scratch = Path(directory)
        model = row.model(scratch)
        compiled = compiler_error(row, model, target)
        return Measurement(row.name, row.batch(target), compiled, fault_errors(row, model, scratch))


def print_line(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.1e}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("rows", nargs="*", metavar="ROW", default=list(ROWS), help="default: all of them")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no zoo row is named {unknown[0]!r}; the rows are {', '.join(ROWS)}")

    headings = ["Row", "Batch", "Error", "Limit", "Another input", *(f"Spoiled {place}" for place in DEPTHS), "Verdict"]
    print_line(*headings)
    print_line(*["---"] * len(headings))
    verdicts = set()
    for name in arguments.rows:
        found = measure(ROWS[name], arguments.target)
        print_line(name, found.batch, found.compiled.error, found.compiled.limit, *found.faults.values(), found.verdict)
        verdicts.add(found.verdict)
    return 0 if verdicts == {"ok"} else 1


if __name__ == "__main__":
    sys.exit(main())
