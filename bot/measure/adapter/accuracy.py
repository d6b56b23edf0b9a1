"""Checks an adapter's outputs against the row's reference, before timing and again after each pair."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bot.core.formats.result import Check
from bot.judge.row import output_fails
from bot.measure.accuracy import AccuracyChecker
from bot.measure.adapter.agreement import agreement_metrics
from bot.measure.adapter.sampled_base import can_sample, run_with_sampled_base, sample_suffices
from bot.measure.adapter.untimed_runs import LoadedAdapter, run_every_set
from bot.measure.row_state import RowState
from bot.plan.workspace import BASE, HEAD
from bot.settings.file import Reference
from runners.errors import WorkerError
from runners.host.resources import core_count
from runners.models.client import Feeds
from runners.standalone.worker import count_sets


class AdapterChecks:
    """Runs the accuracy checks of one row, and records them in its sides' outcomes."""

    def __init__(self, row: RowState, step_outputs: Mapping[str, list[Path]] | None = None) -> None:
        """Give `step_outputs` if the input sets have been run already."""
        self._row = row
        self._checkers: dict[str, AccuracyChecker] = {}
        self._step_outputs = dict(step_outputs or {})
        self._base_is_sampled = False

    def run_input_sets(self, sides: Mapping[str, LoadedAdapter]) -> None:
        """Run each side that has more than one input set. If one side fails, the other starts again without it."""
        row = self._row
        left = {side for side, loaded in sides.items() if loaded.job.inputs and count_sets(loaded.job.inputs) > 1}
        at_once = max(core_count() // row.context.options.threads, 1)
        while group := [sides[side] for side in row.working_sides() if side in left][:at_once]:
            with row.recording_failure(), row.step("running the inputs for the accuracy check"):
                left -= self._run_group(group)

    def _run_group(self, group: list[LoadedAdapter]) -> set[str]:
        """Return the sides that are done. A failure on a variation of the row's own inputs is only noted."""
        row = self._row
        try:
            if row.plan.reference is Reference.ONNXRUNTIME and can_sample(group):
                step_outputs = run_with_sampled_base(*group)
                self._base_is_sampled = count_sets(group[0].outputs) < count_sets(group[1].outputs)
            else:
                step_outputs = run_every_set(group)
        except WorkerError as error:
            model = row.sides[error.side].model
            if not (model and model.source.inputs):
                raise
            row.notes.append(f"{row.plan.name}: the {error.side} failed on a variation of the row's inputs.")
            return {error.side}
        self._step_outputs |= step_outputs
        return set(step_outputs)

    def check(self, side: str, loaded: LoadedAdapter, feeds: Feeds, base: LoadedAdapter | None) -> None:
        """`base` is given if the base works and the head can be compared with it."""
        state, step_outputs = self._row.sides[side], self._step_outputs.pop(side, [])
        name, base_is_reference = self._row.plan.reference.value, self._row.plan.reference is Reference.BASE
        reference = base.outputs if base and base_is_reference else feeds.reference
        problem = feeds.problem and self._row.context.workspace.shorten_paths(feeds.problem)
        if problem:
            state.record(check=Check(name, problem=problem))
        if reference:
            counted_sets = state.model.counted_sets if state.model else None
            checker = self._checkers[side] = AccuracyChecker(name, reference, loaded.outputs, counted_sets)
            state.is_checked_against_base |= base_is_reference
            check = replace(checker.check(step_outputs), problem=problem)
            self._record(side, check, only_if_failed=reference == loaded.outputs)
        for metric in agreement_metrics(self._row.plan.definitions[side], feeds, loaded.outputs):
            state.record_metric(metric)
        for file in step_outputs:
            file.unlink()

    def needs_all_of_the_base(self) -> bool:
        """Return whether the base was checked on a sample of the sets, and that leaves the verdict open."""
        if not self._base_is_sampled:
            return False
        base, head = (self._row.sides[side].outcome.check for side in (BASE, HEAD))
        return not sample_suffices(base, head, self._row.plan.gate.tolerance)

    def check_timed_outputs(self, side: str, outputs: Path) -> None:
        """Check what the last timed step left, and delete the file."""
        if checker := self._checkers.get(side):
            earlier = self._row.sides[side].outcome.check
            self._record(side, checker.recheck(earlier, outputs), only_if_failed=earlier is None)
        outputs.unlink()

    def _record(self, side: str, check: Check, only_if_failed: bool) -> None:
        """A base that is its own reference has a check worth reporting only if it disagrees with itself."""
        tolerance = self._row.plan.gate.tolerance
        if not only_if_failed or any(output_fails(output, tolerance) for output in check.outputs):
            self._row.sides[side].record(check=check)
