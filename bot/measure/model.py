"""Finds the model of a row on one side, and derives its input shapes and batch size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bot.core.errors import UserError
from bot.plan.rows import RowDefinition, RowPlan
from bot.plan.workspace import Workspace
from bot.settings.file import FILE_NAME
from runners.errors import WorkerError
from runners.models.client import Model, ModelSource, ModelWorker
from runners.models.download import download


def find_zoo_model(definition: RowDefinition, models: ModelWorker) -> Model:
    """Build the model, unless it is cached."""
    return models.inspect(_zoo_source(definition))


def find_model_file(workspace: Workspace, plan: RowPlan, side: str, models: ModelWorker, is_onnx: bool) -> Model:
    """Locate or download the row's `model`. A missing or broken file is a UserError."""
    source = model_source(plan.definitions[side], partial(_require_file, workspace, plan, side))
    try:
        return models.inspect(replace(source, is_onnx=is_onnx))
    except WorkerError as error:
        cause = workspace.shorten_paths(str(error).removeprefix("ValueError: "))
        raise UserError(f"Row '{plan.name}': {cause}") from error


def model_source(definition: RowDefinition, locate: Callable[[str], Path]) -> ModelSource:
    """`locate` turns a file name in the row into a path."""
    table = definition.table
    if table.zoo:
        return _zoo_source(definition)
    return ModelSource(
        definition.batch or 1,
        path=download(table.url, table.sha256) if table.url and table.sha256 else locate(str(table.model)),
        input_shapes=table.input_shapes,
        inputs=locate(table.inputs) if table.inputs else None,
        constants=table.constants,
        dims=table.dims,
    )


def _zoo_source(definition: RowDefinition) -> ModelSource:
    return ModelSource(definition.batch or 1, zoo=definition.table.zoo)


def _require_file(workspace: Workspace, plan: RowPlan, side: str, name: str) -> Path:
    path = workspace.locate(side, name)
    if path is None:
        raise UserError(
            f"Row '{plan.name}': the {side} has no file '{name}'. "
            f"Check the path in {FILE_NAME}, which starts at the repository's root."
        )
    return path


def takes_batch(shapes: Mapping[str, Sequence[int]], batch: int) -> bool:
    sizes = {size for shape in shapes.values() for size in shape}
    return not sizes or batch in {1, *sizes}


def input_shapes(definition: RowDefinition, model: Model | None) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the inputs that are fed at run time, which excludes the row's `constants`."""
    shapes = model.input_shapes if model else definition.table.input_shapes
    return {name: shape for name, shape in shapes.items() if name not in definition.table.constants}


def batch_size(definition: RowDefinition, model: Model | None) -> int:
    """Return the row's batch or else the leading dimension that its inputs share, so that a fixed batch counts."""
    leading = {shape[0] for shape in input_shapes(definition, model).values() if len(shape) > 1}
    return definition.batch or (max(leading.pop(), 1) if len(leading) == 1 else 1)
