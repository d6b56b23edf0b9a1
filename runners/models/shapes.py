"""Works out the input shapes of a user's own model from a row's `batch`, `dims` and `input_shapes`."""

import json
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from runners.models.dimensions import Axis, Dimensions, axes
from runners.models.onnx_file import graph_inputs, load_model

_MAX_VALUES = 1 << 30  # in one input: 4 GiB of float32, and every input set is held more than once
_BATCH_NAMES = ("batch", "batch_size")


@dataclass(eq=False)
class OpenDimensions(ValueError):
    """Says how to set every open dimension at once. It replaces both settings, so it repeats what they hold."""

    dims: Mapping[str, int | None]  # with None for a size that the user must choose
    shapes: Mapping[str, Sequence[Axis]]  # of the inputs whose open dimensions have no name

    def __str__(self) -> str:
        return (
            f"The model has open dimensions besides the batch. {self.advice}\n"
            f"In a row: {' and '.join(f'`{line}`' for line in self.settings)}\n"
            f"For `pacebot model`: `{self._flags}`"
        )

    @property
    def is_complete(self) -> bool:
        """Whether every size has an example."""
        return None not in self.dims.values() and not self.shapes

    @property
    def advice(self) -> str:
        return "Set them, to these sizes or your own." if self.is_complete else "Set them, with a size for each N."

    @property
    def settings(self) -> list[str]:
        """The lines for a [[row]]."""
        tables = {
            "dims": {_toml_key(name): _size(size) for name, size in self.dims.items()},
            "input_shapes": {_toml_key(name): f"[{', '.join(map(_size, each))}]" for name, each in self.shapes.items()},
        }
        pairs = {key: ", ".join(f"{name} = {value}" for name, value in table.items()) for key, table in tables.items()}
        return [f"{key} = {{ {text} }}" for key, text in pairs.items() if text]

    @property
    def _flags(self) -> str:
        dims = [("--dim", f"{name}={_size(size)}") for name, size in self.dims.items()]
        shapes = [("--shape", f"{name}={'x'.join(map(_size, shape))}") for name, shape in self.shapes.items()]
        return shlex.join(word for flag in dims + shapes for word in flag)


def input_shapes(
    model: Path,
    batch: int,
    given: Mapping[str, Sequence[int]],
    origins: Mapping[str, str] | None = None,
    loaded: ir.Model | None = None,
    dims: Mapping[str, int] | None = None,
) -> dict[str, tuple[int, ...]]:
    """Return every input's shape: as `given`, or else as declared, with its symbolic dimensions worked out.

    `origins` says where a given shape is from, if not from the setting. `loaded` saves parsing the file again.
    """
    inputs, origins, dims = graph_inputs(loaded or load_model(model)), origins or {}, dims or {}
    for name, shape in given.items():
        if name not in inputs:
            raise ValueError(
                f"`input_shapes` names {name!r}, which is not an input of {model}. Its inputs are: {', '.join(inputs)}."
            )
        _check_given(inputs[name], shape, origins.get(name, "`input_shapes`"))
    dimensions, rest = Dimensions(inputs), {name: value for name, value in inputs.items() if name not in given}
    dimensions.check(dims, given)
    _check_batch(rest, batch, dims)

    leading = [axis for value in rest.values() for axis in axes(value.shape)[:1] if axis not in dimensions.formulas]
    batches = {axis: batch for axis in leading if isinstance(axis, str)}
    by_name = dimensions.sizes(batches | dict(dims), {})
    sizes = dimensions.sizes(batches | dimensions.sizes(dims, given), {})
    found: dict[str, Sequence[Axis]] = dict(given)
    for name, value in rest.items():
        # Exporters reuse a name for unrelated batches, so another input's shape never overrides a lone `batch`.
        is_fixed_but_for_batch = all(isinstance(axis, int) for axis in axes(value.shape)[1:])
        declared = dimensions.shape(name, by_name if is_fixed_but_for_batch else sizes)
        is_batch = declared and (declared[0] is None or (is_fixed_but_for_batch and isinstance(declared[0], str)))
        found[name] = [batch, *declared[1:]] if is_batch else declared

    if unknown := [name for name in rest if not all(isinstance(axis, int) for axis in found[name])]:
        unnamed = [name for name in unknown if None in found[name]]
        setting = [name for name in inputs if name in unnamed or (name in given and name not in origins)]
        wanted = dimensions.to_set([name for name in unknown if name not in unnamed], sizes)
        raise OpenDimensions({**dims, **wanted}, {name: found[name] for name in setting if unnamed})
    return {name: _checked_size(name, found[name]) for name in inputs}


def _check_given(value: ir.Value, shape: Sequence[int], origin: str) -> None:
    problem = f"{origin} gives input {value.name!r} the shape {list(shape)}"
    if any(size < 0 for size in shape) or 0 in shape[:1]:
        raise ValueError(f"{problem}, but no size can be negative, and the first must be at least 1.")
    declared = axes(value.shape)
    differs = any(isinstance(fixed, int) and fixed != size for fixed, size in zip(declared, shape, strict=False))
    if value.shape is not None and (differs or len(declared) != len(shape)):
        raise ValueError(f"{problem}, but the model declares {value.shape}. Change only its unknown dimensions.")


def _check_batch(inputs: Mapping[str, ir.Value], batch: int, dims: Mapping[str, int]) -> None:
    for name in _BATCH_NAMES:
        if batch > 1 and dims.get(name, batch) != batch:
            raise ValueError(f"The batch is {batch}, but the dimension {name!r} is set to {dims[name]}. Keep one.")
    for name, value in inputs.items():
        if value.shape is None:
            raise ValueError(f"Input {name!r} declares no shape. Give it one in the row's `input_shapes`.")
        for axis in axes(value.shape)[:1]:
            if not isinstance(axis, int) and (size := dims.get(axis or "", batch)) < 1:
                raise ValueError(f"Input {name!r} cannot have a batch of {size}. Set `batch` or `input_shapes`.")


def _checked_size(name: str, found: Sequence[Axis]) -> tuple[int, ...]:
    shape = tuple(axis for axis in found if isinstance(axis, int))
    if math.prod(shape) > _MAX_VALUES:
        raise ValueError(
            f"Input {name!r} would have shape {list(shape)}, which is more than {_MAX_VALUES:,} values. "
            "Choose a smaller batch, or smaller `dims` or `input_shapes`."
        )
    return shape


def _size(axis: Axis) -> str:
    return str(axis) if isinstance(axis, int) else "N"


def _toml_key(name: str) -> str:
    quoted = json.dumps(name, ensure_ascii=False).replace("\x7f", r"\u007f")  # TOML, unlike JSON, escapes DEL
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted
