"""Resolves a model's inputs: the shapes of those that are fed at run time, and the data of those in `constants`."""

from collections.abc import Mapping

import numpy as np
import onnx_ir

from compiler.dtypes import FLOATS
from compiler.graph.graph import Value
from compiler.graph.primitives import Shape
from compiler.importer.builder import check_shape, require
from compiler.importer.dimensions import Dimensions, axes
from compiler.importer.registry import element_type


def input_values(
    graph: onnx_ir.Graph, given: Mapping[str, Shape], constants: Mapping[str, np.ndarray], dims: Mapping[str, int]
) -> dict[onnx_ir.Value, Value]:
    """Return a value for each input. One with an initializer keeps that data, unless `constants` replaces it."""
    declared = {value.name or "": value for value in graph.inputs}
    fed = [name for name, value in declared.items() if not value.is_initializer()]
    for name in [*given, *constants]:
        require(name in declared, f"the model has no input {name!r}; it has {', '.join(map(repr, fed))}")
    dtypes = {name: _dtype(declared[name]) for name in [*fed, *constants]}
    known = {name: given[name] for name in fed if name in given} | {name: x.shape for name, x in constants.items()}
    shapes, values = _shapes({name: declared[name] for name in dtypes}, known, dims), {}
    for name, dtype in dtypes.items():
        value = declared[name]
        if name in constants:
            fixed = constants[name].astype(dtype)
            is_kept = dtype in FLOATS or np.array_equal(fixed, constants[name])
            require(is_kept, f"the input {name!r} takes {dtype}, which cannot hold the constant given for it")
            values[value] = Value.of(fixed)
        else:
            values[value] = Value(shapes[name], dtype, name=name)
    return values


def _dtype(value: onnx_ir.Value) -> np.dtype:
    try:
        if not isinstance(value.type, onnx_ir.TensorType):
            raise NotImplementedError(f"the type {value.type}")
        return element_type(value.type.dtype)
    except NotImplementedError as reason:
        raise NotImplementedError(f"The compiler does not support the input {value.name!r}, of {reason}") from None


def _shapes(
    inputs: Mapping[str, onnx_ir.Value], given: Mapping[str, Shape], dims: Mapping[str, int]
) -> dict[str, Shape]:
    """Return each input's shape, or raise one ValueError that names every open dimension."""
    for name, shape in given.items():
        _check_fit(inputs[name], shape)
    dimensions = Dimensions(inputs)
    dimensions.check(dims, given)
    sizes = dimensions.sizes(dims, given)
    found = {name: given[name] if name in given else dimensions.shape(name, sizes) for name in inputs}
    shapes = {name: tuple(axis for axis in found[name] if isinstance(axis, int)) for name in inputs}
    unnamed = [name for name in inputs if name not in given and (inputs[name].shape is None or None in found[name])]
    if unknown := [name for name in inputs if name in unnamed or len(shapes[name]) < len(found[name])]:
        wanted = {**dims, **dimensions.to_set([name for name in unknown if name not in unnamed], sizes)}
        pairs = ", ".join(f"{name!r}: {'N' if size is None else size}" for name, size in wanted.items())
        remedies = [f"sizes in `dims={{{pairs}}}`"] if wanted else []
        remedies += [f"the shape of {', '.join(map(repr, unnamed))} in `input_shapes`"] if unnamed else []
        raise ValueError(
            f"the input {unknown[0]!r} has the open shape {inputs[unknown[0]].shape}; "
            f"to fix every input's, give {' and '.join(remedies)}"
        )
    for shape in shapes.values():
        check_shape(shape)
    return shapes


def _check_fit(value: onnx_ir.Value, given: Shape) -> None:
    if value.shape is not None:
        declared = axes(value.shape)
        differs = any(isinstance(fixed, int) and fixed != size for fixed, size in zip(declared, given, strict=False))
        fits = len(given) == len(declared) and not differs
        require(fits, f"the input {value.name!r} has the shape {value.shape}, which {given} does not fit")
