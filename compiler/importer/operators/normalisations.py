"""Lowers Softmax and the normalisation layers."""

import math
from collections.abc import Callable, Sequence

from compiler.dtypes import FLOAT32, compute_dtype
from compiler.graph.formula import Term, shifted_log_sum_exp, softmax
from compiler.graph.graph import Value
from compiler.graph.primitives import Shape
from compiler.importer.builder import Builder, normalise_axis, require, require_choice
from compiler.importer.operators.elementwise import pow_term
from compiler.importer.registry import OPERATORS, Lowering, operator
from compiler.importer.windows import sliding_window


def _log_softmax(x: Term) -> Term:
    shifted = x - x.reduce("max")
    return shifted - shifted_log_sum_exp(shifted)


def softmax_axes(b: Builder, x: Value, axis: int | None) -> range:
    """Return the axes that Softmax reduces. Before opset 13 they are all the axes from `axis` on."""
    flattens = b.opset < 13
    first = normalise_axis((1 if flattens else -1) if axis is None else axis, x.rank)
    return range(first, x.rank if flattens else first + 1)


def _softmax_like(function: Callable[[Term], Term]) -> Lowering:
    def lower(b: Builder, x: Value, /, *, axis: int | None = None) -> Value:
        return b.map(function, x, axes=softmax_axes(b, x, axis))

    return lower


OPERATORS.update(Softmax=_softmax_like(softmax), LogSoftmax=_softmax_like(_log_softmax))


class Moments:
    """Writes the formulas for the mean and variance of a tensor of this shape along some axes."""

    def __init__(self, shape: Shape, axes: Sequence[int], epsilon: float) -> None:
        self.share, self.epsilon = 1 / max(math.prod(shape[axis] for axis in axes), 1), epsilon

    def mean(self, x: Term) -> Term:
        return x.reduce("add") * self.share

    def inverse_rms(self, x: Term) -> Term:
        return 1 / (self.mean(x * x) + self.epsilon).apply("sqrt")

    def normalise(self, x: Term, scale: Term, bias: Term | None = None) -> Term:
        centred = x - self.mean(x)
        scaled = centred * self.inverse_rms(centred) * scale
        return scaled if bias is None else scaled + bias


def _trailing_axes(x: Value, axis: int, stash_type: int) -> range:
    if stash_type != 1:
        raise NotImplementedError("a stash_type other than float32")
    return range(normalise_axis(axis, x.rank), x.rank)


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
    axes = _trailing_axes(x, axis, stash_type)
    moments = Moments(x.shape, axes, epsilon)
    result = b.map(moments.normalise, x, scale, *([bias] if bias else []), axes=axes)
    require(result.shape == x.shape, f"its scale or bias does not fit the shape {x.shape}")
    statistics = [moments.mean, lambda x: moments.inverse_rms(x - moments.mean(x))][: b.output_count - 1]
    return [
        result,
        *(b.cast(b.reduce(f, x, axes=axes, keep=True, dtype=compute_dtype(x.dtype)), FLOAT32) for f in statistics),
    ]


@operator("RMSNormalization", "SimplifiedLayerNormalization")  # the second is onnxruntime's, in ONNX's domain
def rms_normalization(
    b: Builder, x: Value, scale: Value, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    axes = _trailing_axes(x, axis, stash_type)
    require(b.expand(scale, x.shape).shape == x.shape, f"its scale does not fit the shape {x.shape}")
    inverse_rms = Moments(x.shape, axes, epsilon).inverse_rms
    return b.map(lambda x, w: (x * inverse_rms(x)).cast(w.dtype) * w, x, scale, axes=axes, dtype=scale.dtype)


@operator("InstanceNormalization")
def instance_normalization(b: Builder, x: Value, scale: Value, bias: Value, /, *, epsilon: float = 1e-5) -> Value:
    require(x.rank > 2, f"its input {x.shape} has no spatial axis")
    axes = range(2, x.rank)
    return b.map(Moments(x.shape, axes, epsilon).normalise, x, b.along(scale, 1, x), b.along(bias, 1, x), axes=axes)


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
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if training_mode or not spatial:
        raise NotImplementedError("training mode" if training_mode else "spatial=0")
    require(x.rank >= 2, "its input has no channels")
    scale, bias, mean, variance = (b.along(value, 1, x) for value in (scale, bias, mean, variance))
    wide = compute_dtype(x.dtype)
    factor = b.map(lambda s, v: s.cast(wide) / (v.cast(wide) + epsilon).apply("sqrt"), scale, variance, dtype=wide)
    shift = b.map(lambda c, m, f: c.cast(wide) - m.cast(wide) * f, bias, mean, factor, dtype=wide)
    return b.map(lambda x, shift: x + shift, b.map(lambda x, factor: x * factor, x, factor), shift)


@operator("LpNormalization")
def lp_normalization(b: Builder, x: Value, /, *, axis: int = -1, p: int = 2) -> Value:
    require_choice("p", p, (1, 2))

    def normalise(x: Term) -> Term:
        largest = x.apply("abs").reduce("max")
        unit = x / largest  # whose square cannot overflow
        norm = unit.apply("abs").reduce("add") if p == 1 else (unit * unit).reduce("add").apply("sqrt")
        return largest.apply("eq", 0).where(largest, unit / norm)

    return b.map(normalise, x, axes=[normalise_axis(axis, x.rank)])


@operator("LRN")
def local_response(
    b: Builder, x: Value, /, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Value:
    require(x.rank >= 2, "its input has no channels")
    squares = b.map(lambda x: x * x, x, dtype=compute_dtype(x.dtype))
    planes = b.reshape(squares, (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    windows = sliding_window(planes, (size, 1), (), (), (), "SAME_UPPER").unfold(b, planes, 0)
    sums = b.reshape(b.reduce(lambda x: x.reduce("add"), windows, axes=(2, 3)), x.shape)
    return b.map(lambda x, total: x / pow_term(total * (alpha / size) + bias, beta), x, sums)
