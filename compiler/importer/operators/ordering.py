"""Operators that find the largest or smallest elements."""

import math

from compiler.dtypes import INT64
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, normal_axis, positions, require
from compiler.importer.operators.gathers import take_along
from compiler.importer.operators.normalisations import softmax_axes
from compiler.importer.registry import OPERATORS, Lowering, operator


def _place_of(extreme: str, x: Term, place: Term, last: bool) -> Term:
    """A NaN counts as the extreme, as in NumPy."""
    is_best = x.apply("eq", x.reduce(extreme)).apply("or", x.apply("eq", x).apply("not"))
    return is_best.where(place, -1).reduce("max") if last else is_best.where(place, 2**62).reduce("min")


def _argument_of(extreme: str) -> Lowering:
    def lower(b: Builder, x: Value, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        axis = normal_axis(axis, x.rank)
        require(x.shape[axis], "its axis is empty")

        def find(x: Term, place: Term) -> Term:
            return _place_of(extreme, x, place, bool(select_last_index))

        return b.reduce(find, x, positions(x.shape, axis), axes=[axis], keep=bool(keepdims), dtype=INT64)

    return lower


OPERATORS.update(ArgMax=_argument_of("max"), ArgMin=_argument_of("min"))


@operator("Hardmax")
def hardmax(b: Builder, x: Value, /, *, axis: int | None = None) -> Value:
    axes = softmax_axes(b, x, axis)
    rows = b.reshape(x, (*x.shape[: axes.start], math.prod(x.shape[axes.start : axes.stop]), *x.shape[axes.stop :]))

    def is_first(x: Term, place: Term) -> Term:
        return place.apply("eq", _place_of("max", x, place, last=False)).cast(x.dtype)

    return b.reshape(b.map(is_first, rows, positions(rows.shape, axes.start), axes=[axes.start]), x.shape)


@operator("TopK")
def top_k(
    b: Builder,
    x: Value,
    count_input: Value | None = None,
    /,
    *,
    axis: int = -1,
    k: int = 0,
    largest: int = 1,
    sorted: int = 1,  # any order will do without it
) -> list[Value]:
    """An element's rank is the number that beat it, which takes time in the square of the axis's length."""
    axis, count = normal_axis(axis, x.rank), b.integer(count_input, "length") if count_input else k
    require(0 <= count <= x.shape[axis], f"it cannot take {count} of {x.shape[axis]} elements")
    rows = b.move(x, axis, -1)
    *outer, length = rows.shape
    column, line = b.reshape(rows, (*outer, length, 1)), b.reshape(rows, (*outer, 1, length))

    def rank(x: Term, other: Term, place: Term, other_place: Term) -> Term:
        x, other = (v.apply("eq", v).where(v, math.inf) if v.dtype.kind == "f" else v for v in (x, other))
        beats = (x < other if largest else other < x).apply("or", x.apply("eq", other) & (other_place < place))
        return beats.cast(INT64).reduce("add")

    def holder(rank: Term, wanted: Term, place: Term) -> Term:
        return rank.apply("eq", wanted).where(place, 0).reduce("max")

    last, places = [len(outer) + 1], positions([length], 0)
    ranks = b.reduce(rank, column, line, positions([length, 1], 0), places, axes=last, dtype=INT64)
    indices = b.reduce(holder, b.reshape(ranks, line.shape), positions([count, 1], 0), places, axes=last)
    indices = b.move(indices, -1, axis)
    return [take_along(b, x, indices, axis), indices]
