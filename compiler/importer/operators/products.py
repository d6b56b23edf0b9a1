"""Lowers MatMul, Gemm and Einsum."""

import math
import re
from collections import Counter

import numpy as np

from compiler.dtypes import INT32, QUANTISED_DTYPE
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, require
from compiler.importer.registry import operator
from compiler.importer.weight_only import QuantisedMatrix


@operator("MatMul")
def matmul(b: Builder, left: Value, right: Value | QuantisedMatrix, /) -> Value:
    require(left.dtype != QUANTISED_DTYPE, f"it cannot multiply {left.dtype}")
    return multiply(b, left, right)


def multiply(b: Builder, left: Value, right: Value | QuantisedMatrix) -> Value:
    """Multiply as NumPy's matmul does: either operand may be a vector."""
    require(left.rank and right.rank, "it cannot multiply a scalar")
    if isinstance(right, QuantisedMatrix):
        is_qdq = left.quantised and right.bits == 8 and len(right.scales) == 1  # `fuse_dequantisation` takes these
        if not is_qdq and (weights := right.packed(1)):
            require(left.dtype == right.dtype, "its inputs have different types")
            return weights.multiply(b, left)
        right = right.expanded(b)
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
    right: Value | QuantisedMatrix,
    bias: Value | None = None,
    /,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    fits = right.rank == 2 and (left.rank == 2 or (left.rank and b.opset >= 29))
    require(fits, f"the shapes {left.shape} and {right.shape} are not both matrices")
    left = b.move(left, -1, -2) if transA and left.rank > 1 else left
    if transB:
        right = right.transposed if isinstance(right, QuantisedMatrix) else b.transpose(right, (1, 0))
    result = multiply(b, left, right)
    if alpha != 1:
        result = b.map(lambda x: x.scaled(alpha), result)
    if bias and beta:
        require(b.expand(bias, result.shape).shape == result.shape, f"its bias {bias.shape} is larger than its result")
        result = b.map(lambda x, c: x + c, result, bias if beta == 1 else b.map(lambda c: c.scaled(beta), bias))
    return result


@operator("Einsum")
def einsum(b: Builder, /, *operands: Value, equation: str) -> Value:
    """Contract the operands from left to right, with one batched matrix product for each."""
    if all(x.dtype == QUANTISED_DTYPE for x in operands):  # the matrix kernels would take them for 8-bit values
        return b.cast(einsum(b, *(b.cast(x, INT32) for x in operands), equation=equation), QUANTISED_DTYPE)
    terms, wanted = _labels(equation, [x.rank for x in operands])
    sizes: dict[str, int] = {}
    for x, term in zip(operands, terms, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes((sizes.get(label, 1),), (size,))
    spread = [b.expand(x, [sizes[label] for label in term]) for x, term in zip(operands, terms, strict=True)]

    def grouped(x: Value, term: str, *groups: str) -> Value:
        ordered = b.transpose(x, [term.index(label) for label in "".join(groups)])
        return b.reshape(ordered, [math.prod(sizes[label] for label in group) for group in groups])

    result, have = _summed(b, spread[0], terms[0], wanted + "".join(terms[1:]))
    for position in range(1, len(terms)):
        later = wanted + "".join(terms[position + 1 :])
        other, term = _summed(b, spread[position], terms[position], have + later)
        batch = "".join(label for label in have if label in term and label in later)
        depth = "".join(label for label in have if label in term and label not in later)
        rows, columns = ("".join(n for n in own if n not in batch + depth) for own in (have, term))
        result = b.matmul(grouped(result, have, batch, rows, depth), grouped(other, term, batch, depth, columns))
        have = batch + rows + columns
        result = b.reshape(result, [sizes[label] for label in have])
    return grouped(result, have, *wanted)


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Return one label for each axis of each operand, and of the output. An ellipsis gets labels of its own."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    is_sound = all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term) for term in (*terms, right))
    require(is_sound and len(terms) == len(ranks), f"the equation {equation!r} does not fit its inputs")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    extra = "".join(map(chr, range(max(hidden))))
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    terms = [term.replace("...", extra[len(extra) - count :]) for term, count in zip(terms, hidden, strict=True)]
    wanted = right.replace("...", extra)
    fits = [*map(len, terms)] == ranks and len(set(wanted) & set("".join(terms))) == len(wanted)
    require(fits, f"the equation {equation!r} does not fit its inputs")
    return terms, wanted


def _summed(b: Builder, x: Value, term: str, needed: str) -> tuple[Value, str]:
    """Take the diagonal of each repeated label, and sum over each label that is not `needed`."""
    for label in dict.fromkeys(term):
        if term.count(label) > 1:
            same = [axis for axis, other in enumerate(term) if other == label]
            size, term = x.shape[same[0]], term.replace(label, "") + label
            x = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in same), *same])
            x = b.reshape(x, [*x.shape[: -len(same)], size ** len(same)])
            x = b.slice(x, {x.rank - 1: range(0, x.shape[-1], sum(size**power for power in range(len(same))))})
    if axes := [axis for axis, label in enumerate(term) if label not in needed]:
        x = b.reduce(lambda x: x.reduce("add"), x, axes=axes)
    return x, "".join(label for label in term if label in needed)
