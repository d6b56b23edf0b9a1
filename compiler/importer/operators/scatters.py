"""Lowers the scatter operators as gathers and reductions, without atomics.

Each output position searches the updates for those that target it. No two threads then write to one position, and
duplicate indices have a deterministic result. The cost is positions x updates, unless the indices are constant and
there is no reduction.
"""

import math

import numpy as np

from compiler.dtypes import FLOATS, INT64, reduction_identity
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, iota, normalise_axis, require, require_choice
from compiler.importer.operators.gathers import (
    check_axis_bounds,
    flatten_nd_indices,
    take_along,
    wrap_negative,
)
from compiler.importer.registry import operator

NO_INDEX = -1


def _scatter(b: Builder, x: Value, targets: Value, updates: Value, reduction: str) -> Value:
    """Scatter along the middle of three axes. `targets` holds the indices, and broadcasts to `updates`."""
    require_choice("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    outer, length, inner = x.shape
    if not updates.size:
        return x
    if reduction == "none":
        last = _last_update(b, targets, length)
        chosen = take_along(b, updates, b.expand(last, x.shape), 1)
        return b.map(lambda x, new, last: last.apply("eq", NO_INDEX).where(x, new), x, chosen, last)
    operation = "add" if reduction == "mean" else reduction

    def combine(x: Term, update: Term, target: Term, position: Term) -> Term:
        hits = target.apply("eq", position)
        total = x.apply(operation, hits.where(update, reduction_identity(operation, x.dtype)).reduce(operation))
        if reduction != "mean":
            return total
        count = (hits.cast(INT64).reduce("add") + 1).cast(x.dtype)
        mean = total / count
        return mean if x.dtype in FLOATS else mean - (total < mean * count).cast(x.dtype)  # integers round down

    positions = iota((length, 1, 1), 0)
    updates, targets = (_insert_position_axis(b, each) for each in (updates, targets))
    return b.reduce(combine, b.reshape(x, (outer, length, 1, inner)), updates, targets, positions, axes=[2])


def _insert_position_axis(b: Builder, x: Value) -> Value:
    return b.reshape(x, (x.shape[0], 1, *x.shape[1:]))


def _last_update(b: Builder, targets: Value, length: int) -> Value:
    """Return, for each position, the number of the last update that targets it."""
    if targets.data is not None:
        last = np.full((targets.shape[0], length + 1, targets.shape[2]), NO_INDEX)  # NO_INDEX writes to the extra row
        outer, number, inner = np.indices(targets.shape)
        np.maximum.at(last, (outer, targets.data, inner), number)
        return Value.of(last[:, :length])

    def latest(target: Term, position: Term, number: Term) -> Term:
        return target.apply("eq", position).where(number, NO_INDEX).reduce("max")

    positions, numbers = iota((length, 1, 1), 0), iota(targets.shape, 1)
    return b.reduce(latest, _insert_position_axis(b, targets), positions, numbers, axes=[2])


def _flatten_around(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


@operator("Scatter", "ScatterElements")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, /, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = normalise_axis(axis, x.rank)
    require(indices.shape == updates.shape and indices.rank == x.rank, f"its indices {indices.shape} do not fit")
    check_axis_bounds(b, indices, x.shape[axis])
    targets = b.map(lambda index: wrap_negative(index, x.shape[axis]), indices, dtype=INT64)
    for other in set(range(x.rank)) - {axis}:
        missing = x.shape[other] - targets.shape[other]
        require(missing >= 0, f"its indices {indices.shape} do not fit {x.shape}")
        targets, updates = b.pad(targets, other, 0, missing, NO_INDEX), b.pad(updates, other, 0, missing, 0)
    rows, targets, updates = (_flatten_around(b, each, axis) for each in (x, targets, updates))
    return b.reshape(_scatter(b, rows, targets, updates, reduction), x.shape)


@operator("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, /, *, reduction: str = "none") -> Value:
    slices, targets = flatten_nd_indices(b, x, indices)
    require(updates.shape == targets.shape + slices.shape[1:], f"its updates {updates.shape} do not fit its indices")
    rows = _flatten_around(b, slices, 0)
    updates = b.reshape(updates, (1, targets.size, rows.shape[2]))
    return b.reshape(_scatter(b, rows, b.reshape(targets, (1, targets.size, 1)), updates, reduction), x.shape)
