"""One side's outputs against the reference's: before timing, and again after every timed process."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.result import Check, OutputError
from runners.accuracy import check_accuracy
from runners.worker import Arrays, load_sets


@dataclass(frozen=True)
class Checker:
    reference_name: str
    reference: Path
    outputs: Path  # the side's own, for every input set

    def check(self) -> Check:
        return Check(self.reference_name, _errors(load_sets(self.outputs), load_sets(self.reference)))

    def recheck(self, earlier: Check | None, after_timing: Path) -> Check:
        """Timing runs on the first input set, so its outputs take that set's place in the pool. The worst stands."""
        actual = load_sets(after_timing) + load_sets(self.outputs)[1:]
        before = {output.name: output for output in earlier.outputs} if earlier else {}
        errors = _errors(actual, load_sets(self.reference), " after the timed steps")
        return Check(self.reference_name, tuple(max(before.get(new.name, new), new, key=_size) for new in errors))


def _errors(actual: Sequence[Arrays], reference: Sequence[Arrays], when: str = "") -> tuple[OutputError, ...]:
    count = min(len(actual), len(reference))
    names = [name for name in reference[0] if all(name in arrays for arrays in reference)] if count else []
    errors = []
    for name in names:
        found = check_accuracy(actual[:count], [{name: arrays[name]} for arrays in reference[:count]], math.inf)
        problem = str(found.reason).removeprefix(f"output {name!r} ") + when
        errors.append(OutputError(name, problem=problem) if found.error is None else OutputError(name, found.error))
    return tuple(errors)


def _size(output: OutputError) -> float:
    return math.inf if output.problem else output.error
