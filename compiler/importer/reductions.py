"""Reductions and normalisations."""

import math
from collections.abc import Callable, Sequence

from compiler.dtypes import FLOAT32, arithmetic
from compiler.graph.formula import Term, softmax
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, normal_axis, require
from compiler.importer.registry import OPERATORS, Lowering, operator

REDUCTIONS: dict[str, Callable[[Term, int], Term]] = {
    "ReduceMax": lambda x, count: x.reduce("max"),
    "ReduceMean": lambda x, count: x.reduce("add") / count,
    "ReduceMin": lambda x, count: x.reduce("min"),
    "ReduceProd": lambda x, count: x.reduce("mul"),
    "ReduceSum": lambda x, count: x.reduce("add"),
}


def _reduction(function: Callable[[Term, int], Term]) -> Lowering:
    def lower(
        b: Builder,
        x: Value,
        axes_input: Value | None = None,
        /,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = {normal_axis(axis, x.rank) for axis in b.integers(axes_input or axes, "axes")}
        if not chosen and (noop_with_empty_axes or x.rank == 0):
            return x
        chosen = chosen or set(range(x.rank))
        count = math.prod(x.shape[axis] for axis in chosen)
        result = b.map(lambda x: function(x, count), x, axes=sorted(chosen), reduced=True)
        return result if keepdims else b.reshape(result, [n for axis, n in enumerate(x.shape) if axis not in chosen])

    return lower


OPERATORS.update({name: _reduction(function) for name, function in REDUCTIONS.items()})


@operator("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value, /) -> Value | Sequence[Value]:
    return OPERATORS["ReduceMean"](b, x, axes=range(2, x.rank), noop_with_empty_axes=1)


@operator("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value, /) -> Value | Sequence[Value]:
    return OPERATORS["ReduceMax"](b, x, axes=range(2, x.rank), noop_with_empty_axes=1)


def _log_softmax(x: Term) -> Term:
    shifted = x - x.reduce("max")
    return shifted - shifted.apply("exp").reduce("add").apply("log")


def _normalisation(function: Callable[[Term], Term]) -> Lowering:
    def lower(b: Builder, x: Value, /, *, axis: int | None = None) -> Value:
        flattens = b.opset < 13  # then it runs over every axis from `axis` on
        first = normal_axis((1 if flattens else -1) if axis is None else axis, x.rank)
        return b.map(function, x, axes=range(first, x.rank if flattens else first + 1))

    return lower


OPERATORS.update(Softmax=_normalisation(softmax), LogSoftmax=_normalisation(_log_softmax))


@operator("LayerNormalization")
def layer_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    if stash_type != 1:
        raise NotImplementedError("a stash_type other than float32")
    axes = range(normal_axis(axis, x.rank), x.rank)
    share = 1 / max(math.prod(x.shape[axes.start :]), 1)

    def mean(x: Term) -> Term:
        return x.reduce("add") * share

    def inverse_deviation(x: Term) -> Term:
        return 1 / (mean((x - mean(x)) * (x - mean(x))) + epsilon).apply("sqrt")

    def normalise(x: Term, scale: Term, bias: Term | None = None) -> Term:
        scaled = (x - mean(x)) * inverse_deviation(x) * scale
        return scaled + bias if bias else scaled

    result = b.map(normalise, x, scale, *([bias] if bias else []), axes=axes)
    require(result.shape == x.shape, f"its scale or bias does not fit the shape {x.shape}")
    statistics = [lambda x: mean(x).cast(FLOAT32), lambda x: inverse_deviation(x).cast(FLOAT32)]
    return [result, *(b.map(function, x, axes=axes, reduced=True, dtype=FLOAT32) for function in statistics)]


@operator("BatchNormalization")
def batch_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    if training_mode:
        raise NotImplementedError("training mode")
    require(x.rank >= 2, "its input has no channels")
    per_channel = [x.shape[1]] + [1] * (x.rank - 2)
    scale, bias, mean, variance = (b.reshape(value, per_channel) for value in (scale, bias, mean, variance))
    wide = arithmetic(x.dtype)
    factor = b.map(lambda s, v: s.cast(wide) / (v.cast(wide) + epsilon).apply("sqrt"), scale, variance, dtype=wide)
    shift = b.map(lambda c, m, f: c.cast(wide) - m.cast(wide) * f, bias, mean, factor, dtype=wide)
    return b.map(lambda x, shift: x + shift, b.map(lambda x, factor: x * factor, x, factor), shift)
