"""Lowers onnxruntime's operators on block-quantised weights, which stay packed."""

import math

import numpy as np

from compiler.dtypes import INT64, INTEGERS, NIBBLES, UINT8, compute_dtype
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.graph.primitives import PACKED_BITS
from compiler.importer.builder import Builder, normalise_axis, require
from compiler.importer.packing import PackedMatrix, from_bytes, to_bytes, unsigned_levels
from compiler.importer.registry import MICROSOFT, operator


def _check_format(bits: int, block_size: int, weights: Value) -> None:
    if bits not in PACKED_BITS:
        raise NotImplementedError(f"weights of {bits} bits")
    require(block_size >= 16 and block_size.bit_count() == 1, f"block_size={block_size} is no power of two from 16 on")
    if not weights.size:
        raise NotImplementedError("empty weights")


def _matrix(b: Builder, value: Value, role: str, rows: int, columns: int) -> np.ndarray:
    """Return a constant as a matrix. Older files flatten their scales and zero points."""
    require(value.size == rows * columns, f"its {role} {value.shape} does not hold {rows} rows of {columns}")
    return b.known(value, role).reshape(rows, columns)


def _packed_zero_points(b: Builder, zeros: Value, rows: int, blocks: int, bits: int) -> np.ndarray:
    return from_bytes(_matrix(b, zeros, "input zero_points", rows, -(-blocks * bits // 8)), bits, blocks)


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    b: Builder,
    x: Value,
    weights: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    /,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # permits rounding the activations, and does not require it
    weight_prepacked: int = 0,
) -> Value:
    _check_format(bits, block_size, weights)
    require(weights.dtype == UINT8 and min(K, N) > 0, f"its weights are {K} by {N} of {weights.dtype}")
    if weight_prepacked:
        raise NotImplementedError("weights that were reordered for onnxruntime's CUDA kernels")
    blocks, zeros = -(-K // block_size), None
    levels = _matrix(b, weights, "input B", N, blocks * block_size * bits // 8)
    if g_idx and not np.array_equal(b.known(g_idx, "input g_idx").ravel()[:K], np.arange(K) // block_size):
        raise NotImplementedError("a g_idx that reorders the blocks")
    if zero_points and zero_points.dtype == UINT8:
        zeros = _packed_zero_points(b, zero_points, N, blocks, bits)
    elif zero_points:
        require(compute_dtype(zero_points.dtype) == compute_dtype(x.dtype), f"its zero points are {zero_points.dtype}")
        zeros = _matrix(b, zero_points, "input zero_points", N, blocks)
    matrix = PackedMatrix(levels, _matrix(b, scales, "input scales", N, blocks), zeros, bits, block_size, K)
    result = matrix.multiply(b, x)
    if not bias:
        return result
    require(bias.shape == (N,), f"its bias {bias.shape} does not have {N} values")
    return b.map(lambda x, c: x + c, result, bias)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    b: Builder,
    table: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    /,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Treat the table as rows along the quantised axis, and look up each row that the result holds."""
    _check_format(bits, block_size, table)
    axis, quantised = (normalise_axis(each, table.rank) for each in (gather_axis, quantize_axis))
    if axis == quantised:
        raise NotImplementedError("a gather along the quantised axis")
    require(indices.dtype in INTEGERS, f"its indices are {indices.dtype}")
    require(not zero_points or zero_points.dtype == table.dtype, "its data and zero points have different types")
    if table.dtype == UINT8:
        require(
            axis == 0 and quantised == table.rank - 1, "uint8 data needs gather_axis=0 and blocks along its last axis"
        )
    else:
        require(table.dtype in NIBBLES and bits == 4, f"its data is {table.dtype}, with bits={bits}")
    others = table.shape[:quantised] + table.shape[quantised + 1 :]
    for given in filter(None, (scales, zero_points)):
        fits = given.rank == table.rank and given.shape[:quantised] + given.shape[quantised + 1 :] == others
        require(fits, f"the shape {given.shape} does not fit its data {table.shape}")
    table, scales = b.move(table, quantised, -1), b.move(scales, quantised, -1)
    matrix = _packed_table(b, table, scales, zero_points and b.move(zero_points, quantised, -1), bits, block_size)

    place = axis - (axis > quantised)
    is_inside = b.map(lambda index: _is_inside(index.cast(INT64), others[place]), indices)
    if len(others) == 1 and indices.data is None:  # the kernel clamps them
        rows = indices
    else:
        safe = b.map(lambda is_inside, index: is_inside.where(index, 0), is_inside, indices)
        rows = b.gather(Value.of(np.arange(matrix.rows).reshape(others)), safe, place)
    is_inside = b.reshape(is_inside, indices.shape + (1,) * (len(others) - place))
    # Unlike Gather, this operator gives zeros for an index out of range.
    result = b.map(lambda x, is_inside: is_inside.where(x, 0), matrix.gather(b, rows, scales.dtype), is_inside)
    return b.move(result, -1, quantised + (indices.rank - 1) * (axis < quantised))


def _is_inside(index: Term, size: int) -> Term:
    return (index < size) & index.like(-size).apply("le", index)


def _packed_table(b: Builder, table: Value, scales: Value, zeros: Value | None, bits: int, block: int) -> PackedMatrix:
    """Flatten a table whose last axis is the quantised one."""
    rows, depth = math.prod(table.shape[:-1]), table.shape[-1] * (8 // bits if table.dtype == UINT8 else 1)
    levels, blocks = _matrix(b, table, "input data", rows, table.shape[-1]), -(-depth // block)
    if table.dtype == UINT8:
        points = _packed_zero_points(b, zeros, rows, blocks, bits) if zeros else None
    else:
        given = _matrix(b, zeros, "input zero_points", rows, blocks) if zeros else np.zeros((rows, blocks), table.dtype)
        levels, points = to_bytes(unsigned_levels(levels, bits), bits), unsigned_levels(given, bits)
    return PackedMatrix(levels, _matrix(b, scales, "input scales", rows, blocks), points, bits, block, depth)
