"""Computes a small product of two activations as a reduction, with a warp or part of one for each dot product.

A tiled GEMM would give all of it to one block, which walks the depth step by step. It applies where both operands lie
along the depth, as in a recommender's feature interaction or a similarity matrix, so that every load is coalesced.
"""

from dataclasses import replace

from compiler.codegen.maps import ColumnwiseMap, RowReduction, map_kernel
from compiler.codegen.operands import Workers
from compiler.codegen.schedule import epilogue_of, view_of
from compiler.dtypes import FLOAT32, HALVES
from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Node
from compiler.graph.primitives import Map
from compiler.graph.view import View

MAX_MULTIPLY_ADDS = 1 << 18


def is_small_product(node: Node) -> bool:
    left, right = node.inputs
    if any(value.data is not None or value.dtype not in (FLOAT32, *HALVES) for value in node.inputs):
        return False
    lie_along_depth = view_of(left).strides[-1] == view_of(right).strides[-2] == 1
    return lie_along_depth and node.output.size * left.shape[-1] <= MAX_MULTIPLY_ADDS


def small_product_kernel(node: Node, workers: Workers) -> ColumnwiseMap | RowReduction:
    left, right = map(view_of, node.inputs)
    epilogue, (*extras, output) = epilogue_of(node)
    inputs = [_new_axis(left, -1), _new_axis(right.move_last(-2), -2), *map(_new_axis, extras)]

    def formula(row: Term, column: Term, *extras: Term) -> Term:
        return epilogue((row * column).reduce("add"), *extras)

    space = (*node.output.shape, left.shape[-1])
    op = Map(Formula.trace(formula, [view.dtype for view in inputs]), space, (len(space) - 1,))
    return map_kernel(op, inputs, _new_axis(output), workers)


def _new_axis(view: View, before: int | None = None) -> View:
    """Adds an axis of size 1, by default at the end."""
    at = len(view.shape) if before is None else before
    shape, strides = (*view.shape[:at], 1, *view.shape[at:]), (*view.strides[:at], 0, *view.strides[at:])
    return replace(view, shape=shape, strides=strides)
