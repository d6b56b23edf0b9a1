"""Matrix products, convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from compiler.dtypes import FLOAT32
from compiler.graph.graph import Value
from compiler.graph.primitives import Conv, Pool, Shape, Window
from compiler.importer.builder import Builder, layer_dtype, require
from compiler.importer.registry import operator

Integers = Sequence[int]


@operator("MatMul")
def matmul(b: Builder, left: Value, right: Value, /) -> Value:
    require(left.rank and right.rank, "it cannot multiply a scalar")
    product = b.matmul(
        b.reshape(left, (1, *left.shape)) if left.rank == 1 else left,
        b.reshape(right, (*right.shape, 1)) if right.rank == 1 else right,
    )
    *batch, rows, columns = product.shape
    return b.reshape(product, batch + [rows] * (left.rank > 1) + [columns] * (right.rank > 1))


@operator("Gemm")
def gemm(
    b: Builder,
    left: Value,
    right: Value,
    bias: Value | None = None,
    /,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(left.rank == right.rank == 2, f"the shapes {left.shape} and {right.shape} are not both matrices")
    result = b.matmul(b.transpose(left, (1, 0)) if transA else left, b.transpose(right, (1, 0)) if transB else right)
    if alpha != 1:
        result = b.map(lambda x: x * alpha, result)
    if bias and beta:
        result = b.map(lambda x, c: x + c, result, bias if beta == 1 else b.map(lambda c: c * beta, bias))
    return result


@dataclass(frozen=True)
class Sliding:
    window: Window
    pads_after: Shape
    stops: Shape  # the output's spatial shape


def _slide(
    x: Value, sizes: Integers, strides: Integers, dilations: Integers, pads: Integers, auto_pad: str, ceil_mode: int = 0
) -> Sliding:
    rank = x.rank - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    require(
        rank == len(sizes) == len(strides) == len(dilations) == len(pads) / 2 > 0, f"its window does not fit {x.shape}"
    )
    require(min(*sizes, *strides, *dilations) > 0 and min(pads) >= 0, "a size, stride, dilation or pad is too small")
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad={auto_pad!r} is unknown")
    befores, afters, stops = [], [], []
    for axis, length in enumerate(x.shape[2:]):
        reach, stride = (sizes[axis] - 1) * dilations[axis] + 1, strides[axis]
        before, after = (pads[axis], pads[rank + axis]) if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max((length - 1) // stride * stride + reach - length, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        room = length + before + after - reach
        count = room // stride + 1
        if ceil_mode and auto_pad == "NOTSET":
            count = -(-room // stride) + 1
            count -= (count - 1) * stride >= length + before  # no window starts in the padding
        require(count > 0, f"its window is larger than the padded input {x.shape}")
        befores.append(before)
        afters.append(after)
        stops.append(count)
    return Sliding(Window(tuple(sizes), tuple(strides), tuple(dilations), tuple(befores)), tuple(afters), tuple(stops))


@operator("Conv")
def conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Value:
    sliding = _slide(x, weights.shape[2:], strides, dilations, pads, auto_pad)
    filters, depth = weights.shape[:2]
    fits = group > 0 and depth * group == x.shape[1] and filters % group == 0
    require(fits, f"the weights {weights.shape} in {group} group(s) do not fit the input {x.shape}")
    require(tuple(kernel_shape) in ((), weights.shape[2:]), f"kernel_shape differs from the weights {weights.shape}")
    if weights.data is None:
        raise NotImplementedError("weights that are not constant")
    shape = (x.shape[0], filters, *sliding.stops)
    result = b.emit(Conv(sliding.window, group), [x, weights], shape, layer_dtype(x, weights))
    return b.map(lambda x, c: x + c, result, b.reshape(bias, [filters] + [1] * (x.rank - 2))) if bias else result


@operator("MaxPool")
def max_pool(
    b: Builder,
    x: Value,
    /,
    *,
    kernel_shape: Integers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Integers = (),
    pads: Integers = (),
    storage_order: int = 0,  # concerns only the output of indices, which is refused
    strides: Integers = (),
) -> Value:
    sliding = _slide(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return b.emit(Pool(sliding.window, "max"), [x], x.shape[:2] + sliding.stops, layer_dtype(x))


@operator("AveragePool")
def average_pool(
    b: Builder,
    x: Value,
    /,
    *,
    kernel_shape: Integers,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Value:
    sliding = _slide(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    window, counts = sliding.window, []
    for axis, length in enumerate(x.shape[2:]):
        starts = np.arange(sliding.stops[axis]) * window.strides[axis] - window.pads[axis]
        positions = np.add.outer(starts, np.arange(window.sizes[axis]) * window.dilations[axis])
        low, high = (-window.pads[axis], length + sliding.pads_after[axis]) if count_include_pad else (0, length)
        counts.append(((low <= positions) & (positions < high)).sum(axis=1))
    shares = (1 / np.maximum(reduce(np.multiply.outer, counts), 1)).astype(np.float32)
    if np.all(shares == shares.flat[0]):
        shares = shares.ravel()[:1]
    layer_dtype(x)
    sums = b.emit(Pool(window, "add"), [x], x.shape[:2] + sliding.stops, FLOAT32)
    return b.map(lambda total, share: total * share, sums, Value.of(shares), dtype=x.dtype)
