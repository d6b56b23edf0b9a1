"""Checks the CPU's kernels for Arm under qemu-user: ONNX's node cases, and the accuracy of the `quick` rows.

    python -m benchmarks.correctness.arm [--arch LEVEL] [conformance | ROW]...

A row runs one sample on two threads. Exits with 1 if an answer is wrong. Nothing is timed.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace

from bot.report.accuracy import describe_failure
from runners.host.caches import cache_root
from runners.models.accuracy import check_accuracy
from runners.models.reference import reference_outputs
from runners.zoo import ROWS, SUITES
from tests.support.arm.emulator import CORES, emulated
from tests.support.node_cases import cases, run_case
from tests.support.programs import compile_row


def conforms() -> bool:
    counts: Counter[str] = Counter()
    for outcome in map(run_case, cases()):
        counts[outcome.status] += 1
        if outcome.status == "wrong":
            print("wrong", outcome.name, outcome.reason, flush=True)
    print("conformance:", dict(counts), flush=True)
    return not counts["wrong"]


def is_accurate(name: str) -> bool:
    row = replace(ROWS[name], cpu_batch=1)
    model, inputs = row.model(cache_root() / "zoo"), row.inputs(batch=1, seed=0)
    actual = compile_row(row, model, threads=2).run(inputs)
    found = check_accuracy([actual], reference_outputs(model, [inputs]), row.tolerance("cpu"))
    failure = describe_failure(found)
    print(f"{name}: {failure or f'error {found.error:.1e}, limit {found.limit:.1e}'}", flush=True)
    return not failure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--arch", choices=CORES, default="armv8-a+i8mm")
    parser.add_argument("parts", nargs="*", metavar="PART", default=["conformance", *SUITES["quick"]])
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in ("conformance", *ROWS)]:
        parser.error(f"{unknown[0]!r} is neither `conformance` nor a zoo row")
    with emulated(arguments.arch):
        passed = [conforms() if name == "conformance" else is_accurate(name) for name in arguments.parts]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
