"""Evaluates primitives in NumPy, for constant folding."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from compiler.dtypes import FLOAT32, FLOATS, compute_dtype, reduction_identity
from compiler.graph.formula import REAL_FUNCTIONS, ROUNDINGS
from compiler.graph.primitives import (
    CachedAttention,
    CacheWrite,
    Concat,
    Expand,
    Gather,
    Map,
    MatMul,
    PackedGather,
    PackedMatMul,
    Packing,
    Primitive,
    Reshape,
    Shape,
    Slice,
    Transpose,
    ViewPrimitive,
)

Foldable = ViewPrimitive | Map | Gather | Concat | MatMul | PackedMatMul | PackedGather | CacheWrite | CachedAttention


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype in FLOATS else (a - np.fmod(a, b)) // b  # integers round toward zero


OPERATIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in REAL_FUNCTIONS if name != "erf"},
    **{name: partial(np.asarray, dtype=dtype) for name, dtype in ROUNDINGS.items()},
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "bits": lambda x: x.view(f"i{x.itemsize}"),
    "cast": np.asarray,
    "div": _divide,
    "eq": np.equal,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "fmod": np.fmod,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "pow": np.power,
    "rounded_mul": np.multiply,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "sub": np.subtract,
    "where": np.where,
    "xor": np.bitwise_xor,
}


def evaluate(op: Primitive, inputs: Sequence[np.ndarray], shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Return the result of a `Foldable` primitive. A view shares its input's memory."""
    match op:
        case Reshape():
            return inputs[0].reshape(shape)
        case Transpose(order):
            return inputs[0].transpose(order)
        case Expand():
            return np.broadcast_to(inputs[0], shape)
        case Slice(starts, steps):
            tail = inputs[0][tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
            return np.asarray(tail[tuple(map(slice, shape))])
        case Gather(axis):
            return np.asarray(np.take(inputs[0], inputs[1], axis))
        case Concat(axis):
            return np.concatenate(inputs, axis)
        case MatMul():
            return np.matmul(*(x.astype(compute_dtype(dtype)) for x in inputs)).astype(dtype)
        case PackedMatMul(packing):
            x, *weights = inputs
            return (x.astype(FLOAT32) @ dequantised(packing, x.shape[-1], *weights).T).astype(dtype)
        case PackedGather(packing):
            indices, *weights = inputs
            rows = [np.take(each, indices.ravel(), 0) for each in weights]
            return dequantised(packing, shape[-1], *rows).reshape(shape).astype(dtype)
        case CacheWrite():
            return _write_cache(*inputs)
        case CachedAttention():
            return _attend_to_cache(op, *inputs).astype(dtype)
        case Map():
            with np.errstate(all="ignore"):
                return np.broadcast_to(_evaluate_map(op, inputs).astype(dtype), shape)
    raise TypeError(f"{op} cannot be folded")


def dequantised(
    packing: Packing, depth: int, levels: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None = None
) -> np.ndarray:
    """Return packed weights as a float32 matrix [n, depth]."""
    if packing.bits == 4:
        levels = np.stack([levels & 15, levels >> 4], axis=-1)
    blocks = levels.reshape(*scales.shape, packing.block).astype(FLOAT32)
    blocks -= packing.middle if zeros is None else zeros.astype(FLOAT32)[..., None]
    blocks *= scales.astype(FLOAT32)[..., None]
    return blocks.reshape(len(scales), -1)[:, :depth]


def _write_cache(cache: np.ndarray, update: np.ndarray, starts: np.ndarray) -> np.ndarray:
    positions = starts[:, None] + np.arange(update.shape[2])
    sequences, tokens = np.nonzero((positions >= 0) & (positions < cache.shape[2]))
    result = cache.copy()
    result[sequences, :, positions[sequences, tokens]] = update[sequences, :, tokens]
    return result


def _attend_to_cache(
    op: CachedAttention, q: np.ndarray, k: np.ndarray, v: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    result, group = np.zeros(q.shape), q.shape[1] // k.shape[1]
    for sequence, token in np.ndindex(q.shape[0], q.shape[2]):
        position, length = int(starts[sequence]) + token, min(int(lengths[sequence]), k.shape[2])
        first = max(position + 1 - op.window, 0) if op.window else 0
        stop = min(position + 1, length) if op.is_causal else length
        if first < stop:
            keys, values = (np.repeat(x[sequence, :, first:stop].astype(float), group, 0) for x in (k, v))
            scores = op.scale * np.einsum("hd,hkd->hk", q[sequence, :, token].astype(float), keys)
            if op.softcap:
                scores = op.softcap * np.tanh(scores / op.softcap)
            weights = np.exp(scores - scores.max(1, keepdims=True))
            result[sequence, :, token] = np.einsum("hk,hkd->hd", weights / weights.sum(1, keepdims=True), values)
    return result


def _evaluate_map(op: Map, inputs: Sequence[np.ndarray]) -> np.ndarray:
    values: list[np.ndarray] = []
    for step in op.formula.instructions:
        args = [values[i] for i in step.args]
        result: Any
        if step.op == "input":
            result = inputs[int(step.value)]
        elif step.op == "constant":
            result = step.value
        elif step.op.startswith("reduce_"):
            operation = step.op.removeprefix("reduce_")
            reduce: Callable[..., np.ndarray] = OPERATIONS[operation].reduce
            spread = np.broadcast_to(args[0], op.space)
            result = reduce(
                spread, op.axes, step.dtype, keepdims=True, initial=reduction_identity(operation, step.dtype)
            )
        else:
            result = OPERATIONS[step.op](*args)
        values.append(np.asarray(result).astype(step.dtype, copy=False))
    return values[-1]
