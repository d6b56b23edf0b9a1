"""Lowers what onnxruntime's dynamic and static quantisers write.

Products multiply integers. Every other QLinear operator dequantises, computes in float32 and quantises, in one kernel.
"""

import numpy as np

from compiler.dtypes import FLOAT32, INT32
from compiler.graph.formula import Term, softmax
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, normalise_axis, require
from compiler.importer.operators.activations import leaky_relu, sigmoid
from compiler.importer.operators.pools import average_pool, global_average_pool
from compiler.importer.operators.quantised import dequantised, dequantize, dynamic_quantize, matmul_integer, quantize
from compiler.importer.registry import MICROSOFT, Integers, Lowering, operator

operator("QuantizeLinear", domain=MICROSOFT)(quantize)
operator("DequantizeLinear", domain=MICROSOFT)(dequantize)


def _rescaled(b: Builder, sums: Value, left_scale: Value, right_scale: Value, alpha: float = 1) -> Value:
    """Scale an integer product back to floats. A vector of scales has one for each column."""
    if left_scale.size > 1 and left_scale.rank < 2:
        raise NotImplementedError("a vector of scales for its first input")
    scales = (b.reshape(x, ()) if x.size == 1 else x for x in (left_scale, right_scale))
    factor = b.map(lambda x, y: x * y if alpha == 1 else x * alpha * y, *scales, dtype=FLOAT32)
    result = b.map(lambda x, factor: x.cast(FLOAT32) * factor, sums, factor, dtype=right_scale.dtype)
    require(result.shape == sums.shape, f"its scales do not fit its result {sums.shape}")
    return result


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_product(
    b: Builder,
    left: Value,
    right: Value,
    left_scale: Value,
    right_scale: Value,
    left_zero: Value | None = None,
    right_zero: Value | None = None,
    bias: Value | None = None,
    /,
) -> Value:
    result = _rescaled(b, matmul_integer(b, left, right, left_zero, right_zero), left_scale, right_scale)
    return b.map(Term.__add__, result, b.reshape(bias, result.shape[-1:])) if bias else result


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_product(
    b: Builder, x: Value, weights: Value, scale: Value, zero: Value | None = None, bias: Value | None = None, /
) -> Value:
    levels, x_scale, x_zero = dynamic_quantize(b, x)
    return integer_product(b, levels, weights, x_scale, scale, x_zero, zero, bias)


@operator("QGemm", domain=MICROSOFT)
def quantised_gemm(
    b: Builder,
    left: Value,
    left_scale: Value,
    left_zero: Value,
    right: Value,
    right_scale: Value,
    right_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    /,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Multiply, and add a bias that has the scale of the sums. Without a scale of its own, the result is floats."""
    require(left.rank == right.rank == 2, f"the shapes {left.shape} and {right.shape} are not both matrices")
    left, right = (b.move(x, 1, 0) if is_transposed else x for x, is_transposed in ((left, transA), (right, transB)))
    sums = matmul_integer(b, left, right, left_zero, right_zero)
    if bias:
        fits = bias.dtype == INT32 and np.broadcast_shapes(bias.shape, sums.shape) == sums.shape
        require(fits, f"its bias is not int32, or does not fit its result {sums.shape}")
        sums = b.map(Term.__add__, sums, bias)
    result = _rescaled(b, sums, left_scale, right_scale, alpha)
    return _quantised(b, result, scale, zero, left) if scale else result


def _floats(b: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    require(scale.size == 1 and (not zero or zero.size == 1), "it needs one scale and one zero point for a tensor")
    return dequantised(b, x, scale, zero)


def _quantised(b: Builder, y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    """Quantise a result. Without a zero point, it has the type of the input `like`."""
    require(scale.size == 1 and (not zero or zero.size == 1), "it needs one scale and one zero point for a tensor")
    return quantize(b, y, scale, zero or Value.of(np.zeros((), like.dtype)))


def _binary(operation: str) -> Lowering:
    def lower(
        b: Builder,
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        y: Value,
        y_scale: Value,
        y_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
        /,
    ) -> Value:
        operands = _floats(b, x, x_scale, x_zero), _floats(b, y, y_scale, y_zero)
        return _quantised(b, b.map(lambda x, y: x.apply(operation, y), *operands), scale, zero, x)

    return lower


operator("QLinearAdd", domain=MICROSOFT)(_binary("add"))
operator("QLinearMul", domain=MICROSOFT)(_binary("mul"))


@operator("QLinearSigmoid", domain=MICROSOFT)
def quantised_sigmoid(
    b: Builder, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None = None, /
) -> Value:
    return _quantised(b, b.map(sigmoid, _floats(b, x, x_scale, x_zero)), scale, zero, x)


@operator("QLinearLeakyRelu", domain=MICROSOFT)
def quantised_leaky_relu(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    /,
    *,
    alpha: float = 0.01,
) -> Value:
    return _quantised(b, leaky_relu(b, _floats(b, x, x_scale, x_zero), alpha=alpha), scale, zero, x)


@operator("QLinearSoftmax", domain=MICROSOFT)
def quantised_softmax(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    /,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """Apply the Softmax of that opset. Like onnxruntime, it divides the unit into a whole number of levels."""
    first = normalise_axis(axis, x.rank)
    weights = b.map(softmax, _floats(b, x, x_scale, x_zero), axes=range(first, x.rank if opset < 13 else first + 1))
    return _quantised(b, weights, b.map(lambda scale: 1 / (1 / scale).apply("floor"), scale), zero, x)


@operator("QLinearWhere", domain=MICROSOFT)
def quantised_where(b: Builder, condition: Value, /, *inputs: Value) -> Value:
    require(len(inputs) == 8, f"it cannot have {len(inputs) + 1} inputs")
    chosen = b.map(Term.where, condition, _floats(b, *inputs[:3]), _floats(b, *inputs[3:6]), dtype=FLOAT32)
    return _quantised(b, chosen, inputs[6], inputs[7], inputs[0])


@operator("QLinearConcat", domain=MICROSOFT)
def quantised_concat(b: Builder, scale: Value, zero: Value, /, *inputs: Value, axis: int) -> Value:
    require(inputs and len(inputs) % 3 == 0, "it needs a scale and a zero point for each part")
    parts = [_quantised(b, _floats(b, *inputs[i : i + 3]), scale, zero, zero) for i in range(0, len(inputs), 3)]
    return b.concat(parts, normalise_axis(axis, parts[0].rank))


@operator("QLinearGlobalAveragePool", domain=MICROSOFT)
def quantised_global_average_pool(
    b: Builder, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, /, *, channels_last: int = 0
) -> Value:
    channels = -1 if channels_last else 1
    means = global_average_pool(b, b.move(_floats(b, x, x_scale, x_zero), channels, 1))
    return _quantised(b, b.move(means, 1, channels), scale, zero, x)


@operator("QLinearAveragePool", domain=MICROSOFT)
def quantised_average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    /,
    *,
    kernel_shape: Integers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Integers = (),
    strides: Integers = (),
) -> Value:
    channels = -1 if channels_last else 1
    image = b.move(_floats(b, x, x_scale, x_zero), channels, 1)
    means = average_pool(
        b,
        image,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _quantised(b, b.move(means, 1, channels), scale, zero, x)
