"""Lowers the quantisation operators and the integer products, whose operands have their zero point subtracted first."""

import numpy as np

from compiler.dtypes import FLOAT32, INT32, INTEGERS, NIBBLES, QUANTISED_DTYPE, UINT8
from compiler.graph.formula import Term
from compiler.graph.graph import QuantisedTensor, Value
from compiler.importer.builder import Builder, normalise_axis, require
from compiler.importer.operators.convolutions import convolve
from compiler.importer.operators.products import multiply
from compiler.importer.registry import Integers, element_type, operator
from compiler.importer.weight_only import QuantisedMatrix


def _broadcast_parameter(b: Builder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Shape a per-tensor, per-axis or blocked scale or zero point so that it broadcasts against `x`."""
    if parameter.size == 1:
        return b.reshape(parameter, ())
    axis = normalise_axis(axis, x.rank)
    require(block_size >= 0, f"block_size={block_size} is negative")
    if not block_size:
        return b.along(parameter, axis, x)
    spread = b.gather(parameter, Value.of(np.arange(x.shape[axis]) // block_size), normalise_axis(axis, parameter.rank))
    require(spread.shape == x.shape, f"blocks of {block_size} with the shape {parameter.shape} do not fit {x.shape}")
    return spread


def _subtract_zero_point(b: Builder, x: Value, zero: Value | None, axis: int) -> Value:
    require(x.dtype.kind in "iu" and x.dtype.itemsize == 1, f"it multiplies 8-bit integers, not {x.dtype}")
    if not zero:
        return b.cast(x, QUANTISED_DTYPE)
    zero = _broadcast_parameter(b, zero, x, axis) if zero.rank <= 1 else zero
    return b.map(lambda x, zero: x.cast(QUANTISED_DTYPE) - zero.cast(QUANTISED_DTYPE), x, zero, dtype=QUANTISED_DTYPE)


def _rounded(x: Term, zero: Term, dtype: np.dtype) -> Term:
    return (x.apply("rint") + zero.cast(FLOAT32)).saturate(dtype)


@operator("QuantizeLinear")
def quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # concerns the 8-bit floats alone, which are refused
) -> Value:
    if precision and element_type(precision) != FLOAT32:
        raise NotImplementedError("a precision other than float32")
    zero = zero or Value.of(np.zeros((), element_type(output_dtype) if output_dtype else UINT8))
    require(zero.dtype in (*NIBBLES, *INTEGERS), f"it cannot quantise to {zero.dtype}")
    parameters = (_broadcast_parameter(b, parameter, x, axis, block_size) for parameter in (scale, zero))
    dtype = zero.dtype
    return b.map(lambda x, s, z: _rounded(x.cast(FLOAT32) / s.cast(FLOAT32), z, dtype), x, *parameters, dtype=dtype)


@operator("DequantizeLinear")
def dequantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value | QuantisedMatrix:
    arguments = x, scale, zero, axis, block_size, element_type(output_dtype) if output_dtype else scale.dtype
    return QuantisedMatrix.of(*arguments, lambda b: dequantised(b, *arguments)) or dequantised(b, *arguments)


def dequantised(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None,
    axis: int = 1,
    block_size: int = 0,
    dtype: np.dtype | None = None,
) -> Value:
    """Compute every float of a quantised tensor, by default in the scale's type."""
    require(x.dtype in (*NIBBLES, *INTEGERS), f"it cannot dequantise {x.dtype}")
    wide = QUANTISED_DTYPE if x.dtype.itemsize == 1 else INT32
    scale, zero = (
        _broadcast_parameter(b, given, x, axis, block_size)
        for given in (scale, zero or Value.of(np.zeros((), x.dtype)))
    )
    integers = b.map(lambda x, zero: x.cast(wide) - zero.cast(wide), x, zero, dtype=wide)
    result = b.map(
        lambda x, scale: x.cast(FLOAT32) * scale, integers, scale, dtype=scale.dtype if dtype is None else dtype
    )
    if wide == QUANTISED_DTYPE and scale.data is not None:
        result.quantised = QuantisedTensor(integers, np.array(scale.data, FLOAT32, ndmin=x.rank))
    return result


@operator("DynamicQuantizeLinear")
def dynamic_quantize(b: Builder, x: Value, /) -> list[Value]:
    low, high = (b.reduce(lambda x, op=op: x.reduce(op).apply(op, 0), x, axes=range(x.rank)) for op in ("min", "max"))
    scale = b.map(lambda low, high: (low < high).where((high - low) / 255, 1), low, high)
    zero = b.map(lambda low, scale: (-low / scale).saturate(UINT8), low, scale)
    return [b.map(lambda x, scale, zero: _rounded(x / scale, zero, UINT8), x, scale, zero), scale, zero]


@operator("MatMulInteger")
def matmul_integer(
    b: Builder, left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None, /
) -> Value:
    return multiply(b, _subtract_zero_point(b, left, left_zero, -2), _subtract_zero_point(b, right, right_zero, -1))


@operator("ConvInteger")
def conv_integer(
    b: Builder,
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Value:
    return convolve(
        b,
        _subtract_zero_point(b, x, x_zero, 1),
        _subtract_zero_point(b, weights, weights_zero, 0),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


def _requantise(b: Builder, sums: Value, left: Value, right: Value, scale: Value, zero: Value) -> Value:
    factor = b.map(lambda left, right, scale: left * right / scale, left, right, b.reshape(scale, ()), dtype=FLOAT32)
    return b.map(
        lambda x, f, z: _rounded(x.cast(FLOAT32) * f, z, z.dtype), sums, factor, b.reshape(zero, ()), dtype=zero.dtype
    )


@operator("QLinearMatMul")
def matmul_quantised(b: Builder, /, *inputs: Value) -> Value:
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = inputs
    sums = multiply(b, _subtract_zero_point(b, left, left_zero, -2), _subtract_zero_point(b, right, right_zero, -1))
    left_scale = _broadcast_parameter(b, left_scale, sums, -2) if left_scale.rank <= 1 else left_scale
    return _requantise(b, sums, left_scale, right_scale, scale, zero)


@operator("QLinearConv")
def conv_quantised(
    b: Builder,
    /,
    *inputs: Value,
    auto_pad: str = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Value:
    x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, *bias = inputs
    sums = convolve(
        b,
        _subtract_zero_point(b, x, x_zero, 1),
        _subtract_zero_point(b, weights, weights_zero, 0),
        *bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _requantise(b, sums, b.reshape(x_scale, ()), _broadcast_parameter(b, weights_scale, sums, 1), scale, zero)
