"""Lowers the gathers and other operators that select by index, and adds their bounds checks."""

import math

import numpy as np

from compiler.dtypes import INT32, INT64, INTEGERS
from compiler.graph.formula import Term
from compiler.graph.graph import IndexRange, Value
from compiler.graph.primitives import Shape
from compiler.importer.builder import Builder, check_indices, iota, normalise_axis, require
from compiler.importer.registry import element_type, operator
from compiler.importer.weight_only import QuantisedMatrix

INDICES_PER_FLAG = 4096  # so that a large test runs in parallel


def check_bounds(b: Builder, indices: Value, lowest: int, highest: int, problem: str = "") -> None:
    """Make an index outside this range an error: now if the indices are constant, and otherwise at run time.

    `problem` starts the error's message, where the indices stand for something else, such as lengths.
    """
    require(indices.dtype in INTEGERS, f"its indices are {indices.dtype}")
    if indices.data is not None:
        outside = indices.data[(indices.data < lowest) | (indices.data > highest)]
        detail = f"outside {lowest} to {highest}: {outside[:1].tolist()}"
        require(not outside.size, f"{problem}: its input is {detail}" if problem else f"an index is {detail}")
        return

    def any_outside(index: Term) -> Term:
        wide = index.cast(INT64)
        return (wide < lowest).apply("or", wide.like(highest) < wide).cast(INT32).reduce("max")

    indices = b.reshape(indices, indices.shape or (1,))
    axes = [axis for axis in range(indices.rank) if math.prod(indices.shape[axis + 1 :]) < INDICES_PER_FLAG]
    flags = b.reduce(any_outside, indices, axes=axes, keep=True, dtype=INT32)
    flags.bounds_check = IndexRange(lowest, highest, b.origin.name, problem or "an index is out of range")


def check_axis_bounds(b: Builder, indices: Value, size: int) -> None:
    """Check indices into an axis of this size. Negative ones count from its end."""
    check_bounds(b, indices, -size, size - 1)


def wrap_negative(index: Term, size: int) -> Term:
    """Turn an index that counts from the end of the axis into one that counts from its start."""
    index = index.cast(INT64)
    return (index < 0).where(index + size, index)


def _flat_index(b: Builder, sizes: Shape, *coordinates: Value) -> Value:
    """Return the row-major position of each point in an array of these sizes."""

    def position(*terms: Term) -> Term:
        total, *others = (wrap_negative(term, size).clamp(0, size - 1) for term, size in zip(terms, sizes, strict=True))
        for term, size in zip(others, sizes[1:], strict=True):
            total = total * size + term
        return total

    for coordinate, size in zip(coordinates, sizes, strict=True):
        check_indices(coordinate, size)
    return b.map(position, *coordinates, dtype=INT64)


def take_along(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    require(indices.rank == x.rank, f"its indices {indices.shape} do not fit {x.shape}")
    coordinates = [indices if i == axis else iota(indices.shape, i) for i in range(x.rank)]
    return b.gather(b.reshape(x, [x.size]), _flat_index(b, x.shape, *coordinates), 0)


def flatten_nd_indices(b: Builder, x: Value, indices: Value, batch_axes: int = 0) -> tuple[Value, Value]:
    """Reduce N-D indexing to 1-D: return `x` as a list of the addressable slices, and each index's slice number."""
    require(indices.rank > batch_axes >= 0, f"its indices {indices.shape} do not fit {x.shape}")
    *outer, count = indices.shape
    depth = batch_axes + count
    fits = batch_axes < depth <= x.rank and x.shape[:batch_axes] == indices.shape[:batch_axes]
    require(fits, f"its indices {indices.shape} do not fit {x.shape}")
    coordinates = [iota(outer, axis) for axis in range(batch_axes)]
    for axis in range(count):
        coordinates.append(b.pick(indices, -1, axis))
        check_axis_bounds(b, coordinates[-1], x.shape[batch_axes + axis])
    return b.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), _flat_index(b, x.shape[:depth], *coordinates)


@operator("Gather")
def gather(b: Builder, table: Value | QuantisedMatrix, indices: Value, /, *, axis: int = 0) -> Value:
    axis = normalise_axis(axis, table.rank)
    check_axis_bounds(b, indices, table.shape[axis])
    if isinstance(table, QuantisedMatrix):
        if packed := table.packed(axis):
            return b.move(packed.gather(b, indices, table.dtype), -1, 0 if axis else -1)
        table = table.expanded(b)
    return b.gather(table, indices, axis)


@operator("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    axis = normalise_axis(axis, x.rank)
    check_axis_bounds(b, indices, x.shape[axis])
    return take_along(b, x, indices, axis)


@operator("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, /, *, batch_dims: int = 0) -> Value:
    return b.gather(*flatten_nd_indices(b, x, indices, batch_dims), 0)


@operator("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, /, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "its batch and time must be the first two axes")
    check_bounds(b, lengths, 0, x.shape[time_axis])
    steps = iota(x.shape, time_axis)
    sources = b.map(lambda t, n: (t < n).where(n - t - 1, t), steps, b.along(lengths, batch_axis, x))
    return take_along(b, x, b.expand(sources, x.shape), time_axis)


@operator("OneHot")
def one_hot(b: Builder, indices: Value, depth_input: Value, values: Value, /, *, axis: int = -1) -> Value:
    axis, depth = normalise_axis(axis, indices.rank + 1), b.integer(depth_input, "depth")
    require(values.shape == (2,) and depth >= 0, "it needs two values, and a depth that is not negative")
    head, tail = indices.shape[:axis], indices.shape[axis:]
    inputs = b.reshape(indices, (*head, 1, *tail)), iota((*head, depth, *tail), axis)

    def choose(index: Term, position: Term, off: Term, on: Term) -> Term:
        return wrap_negative(index, depth).apply("eq", position).where(on, off)

    return b.map(choose, *inputs, b.pick(values, 0, 0), b.pick(values, 0, 1), dtype=values.dtype)


@operator("Trilu")
def trilu(b: Builder, x: Value, diagonal: Value | None = None, /, *, upper: int = 1) -> Value:
    require(x.rank >= 2 and (not diagonal or diagonal.dtype in INTEGERS), "it needs matrices and a whole diagonal")

    def keep(x: Term, row: Term, column: Term, diagonal: Term) -> Term:
        distance, diagonal = column - row, diagonal.cast(INT64)
        return (diagonal.apply("le", distance) if upper else distance.apply("le", diagonal)).where(x, 0)

    chosen = b.reshape(diagonal, ()) if diagonal else Value.of(np.zeros((), INT64))
    return b.map(keep, x, iota(x.shape[-2:], 0), iota(x.shape[-2:], 1), chosen)


@operator("EyeLike")
def eye_like(b: Builder, x: Value, /, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, f"its input {x.shape} is not a matrix")
    return Value.of(np.eye(x.shape[0], x.shape[1], k).astype(x.dtype if dtype is None else element_type(dtype)))


@operator("NonZero")
def non_zero(b: Builder, x: Value, /) -> Value:
    """Lower NonZero of a constant only, which is how PyTorch exports `arange` before opset 11."""
    if x.data is None or not x.rank:
        raise NotImplementedError("an input that is a scalar, or is only known at run time")
    return Value.of(np.array(np.nonzero(x.data), INT64))
