"""Measures how far a model's outputs moved when its file changed.

The ordinary accuracy check cannot see that, because it compares each side with a reference run of the side's own file.
Here the reference runs both files on the base's inputs, so this works with any subject, even one that fails on the
base.
"""

from dataclasses import replace
from pathlib import Path

from bot.core.formats.result import Check, OutputError
from bot.judge.row import model_changed
from bot.measure.accuracy import output_errors
from bot.measure.row_state import RowState, SideState
from bot.plan.workspace import BASE, HEAD
from bot.settings.file import Reference
from runners.errors import WorkerError
from runners.models.accuracy import MIN_INPUT_SETS
from runners.models.client import Model, ModelWorker, model_worker
from runners.standalone.worker import load_sets


class _NotComparable(Exception):
    """The two files' outputs cannot be compared. The message says why."""


def check_model_change(row: RowState) -> None:
    """If the model file changed, add how far each output moved to the head's check."""
    if not (row.plan.compares_models and model_changed(row.as_row()) and HEAD in row.working_sides()):
        return
    head = row.sides[HEAD]
    if head.is_checked_against_base:
        return
    with row.step("comparing the outputs of the two model files"):
        try:
            _record_moved_outputs(row, row.sides[BASE], head)
        except _NotComparable as cause:
            head.record(not_compared=row.context.workspace.shorten_paths(str(cause)))


def _record_moved_outputs(row: RowState, base: SideState, head: SideState) -> None:
    """Also set the default limit on those outputs, which follows the precision of the head's file."""
    assert base.model
    assert head.model
    with model_worker() as models:
        old, new = _as_onnx(models, base.model), _as_onnx(models, head.model)
        moved = _moved_outputs(models, old, new, base.outputs, row.folder / "moved.npz")
    target = row.context.options.target
    row.plan = row.plan.with_file_precision(new.precision, target)
    if new.required_precision and new.required_precision != new.precision:
        limit = row.plan.with_file_precision(new.required_precision, target).gate.tolerance
        moved = tuple(_within(limit, output) for output in moved)
    check = head.outcome.check or Check(Reference.BASE.value)
    head.record(check=replace(check, outputs=check.outputs + moved))


def _within(limit: float | None, output: OutputError) -> OutputError:
    """Hold a move to a limit without the room that `accuracy_level` gives a subject, since the reference needs none."""
    if limit is None or output.problem or output.error <= limit:
        return output
    return replace(
        output, problem=f"moved by {output.error:.2g} when the model file changed, over the limit of {limit:g}"
    )


def _as_onnx(models: ModelWorker, model: Model) -> Model:
    """Parse the file if that has not been done, as for a command, which only receives its path."""
    try:
        return model if model.source.is_onnx else models.inspect(replace(model.source, is_onnx=True))
    except WorkerError as error:
        raise _NotComparable(_cause(error)) from error


def _moved_outputs(
    models: ModelWorker, base: Model, head: Model, base_outputs: Path | None, scratch: Path
) -> tuple[OutputError, ...]:
    """`base_outputs` are the base subject's own. They stand in if the reference cannot run the base's model."""
    try:
        feeds = models.feeds(base, "fp32", with_reference=True, sets=MIN_INPUT_SETS)
    except WorkerError as error:
        raise _NotComparable(_cause(error)) from error
    expected = feeds.reference or base_outputs
    if not (expected and feeds.inputs):
        raise _NotComparable(str(feeds.problem).partition("\n")[0])
    before = load_sets(expected, base.counted_sets)
    try:
        models.outputs_for(head, feeds.inputs, len(before), scratch)
        errors = output_errors(load_sets(scratch), before)
    except WorkerError as error:
        if base.input_shapes != head.input_shapes:
            raise _NotComparable("The head's model takes other inputs than the base's.") from error
        errors = [OutputError(name, problem="cannot be computed from the base's inputs") for name in before[0]]
    return tuple(replace(output, moved=True) for output in errors)


def _cause(error: WorkerError) -> str:
    return str(error).removeprefix("ValueError: ")
