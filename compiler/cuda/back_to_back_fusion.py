"""Finds the pairs of products that gain from running as one back-to-back GEMM. back_to_back.py has the kernel.

Both are bound by memory: each is a MatMul or a 1 x 1 convolution, and the tensor between them is too large for the L2
cache. An elementwise map may stand between them, as in a pre-activation block.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from compiler.codegen.buffer_uses import BufferUses
from compiler.codegen.schedule import EpilogueParts, view_of
from compiler.gpu.product_fusion import FusedProduct
from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Conv, Map, MatMul
from compiler.graph.view import View
from compiler.target import Target

MIN_BYTES = 32 << 20
MIN_ROWS = 256  # for each multiprocessor, since a block takes whole rows
WIDTH_MULTIPLE = 64  # the narrowest tile's
MAX_MULTIPLY_ADDS = 384  # of both products, for each element between them. With more, two kernels are as fast
MAX_NEXT_COLUMNS = 256  # their sums stay in registers. Beside those of two products, half as many fit


def add_followers(
    graph: Graph, found: list[FusedProduct], wgmma_type: Callable[[Node], np.dtype | None], target: Target
) -> list[FusedProduct]:
    """Gives products their followers, and drops the products that became followers."""
    if not target.has_wgmma:
        return found
    uses, positions = BufferUses(graph), {node: number for number, node in enumerate(graph.nodes)}
    written = {view_of(node.output).buffer: number for node, number in positions.items()}
    paired = {node for each in found if each.second for node in each.products}
    readers: dict[View | None, Node] = {
        matrix: node
        for node in reversed(graph.nodes)
        if _is_pointwise(node) and node not in paired and wgmma_type(node) is not None
        if wgmma_type(node) == node.inputs[0].dtype and (matrix := _as_matrix(node, node.inputs[0]))
    }

    def chains(first: Node) -> Iterator[tuple[Node, ...]]:
        for node in (node for node in graph.nodes[positions[first] :] if _maps(node, first)):
            if (follower := readers.get(_as_matrix(first, node.output))) and uses.private_producer(node.output) is node:
                yield node, follower
        if follower := readers.get(_as_matrix(first, first.output)):
            yield (follower,)

    def can_follow(first: FusedProduct, follower: Node) -> bool:
        """The follower runs in the first product's place, so its other operands must be ready by then."""
        are_ready = all(written.get(view_of(x).buffer, -1) < positions[first.last] for x in follower.extras)
        width, next_width = (_columns_last(node, view_of(node.output)).shape[-1] for node in (first.last, follower))
        depth = sum(node.inputs[1].size for node in first.products) // width
        return are_ready and next_width <= min(
            width, MAX_NEXT_COLUMNS // len(first.products), MAX_MULTIPLY_ADDS - depth
        )

    result, taken = list[FusedProduct](), set[Node]()
    for each in found:
        if each.last in taken:
            continue
        types = {wgmma_type(node) for node in each.products}
        if len(types) == 1 and all(x is not None for x in types) and _has_large_result(each.last, target):
            followers = next((chain for chain in chains(each.last) if can_follow(each, chain[-1])), ())
            if followers:
                is_stored = uses.private_producer(each.last.output) is not each.last
                each = replace(each, prologue=None, followers=followers, is_stored=is_stored)
                taken.add(followers[-1])
        result.append(each)
    return result


def handover_of(fused: FusedProduct) -> EpilogueParts:
    """Returns the map from the first product's result to the next one's input, as an epilogue."""
    first, between = fused.last, fused.followers[0]
    if not isinstance(op := between.op, Map):
        return Formula.copy(first.output.dtype), [_columns_last(first, view_of(first.output))]
    constants = [value for value in between.inputs if value.data is not None]

    def reordered(result: Term, *others: Term) -> Term:
        rest = iter(others)
        return op.formula(*(result if value.data is None else next(rest) for value in between.inputs))

    formula = Formula.trace(reordered, [value.dtype for value in (first.output, *constants)])
    return formula, [_columns_last(first, view_of(x).expand(op.space)) for x in (*constants, between.output)]


def _has_large_result(node: Node, target: Target) -> bool:
    if not (isinstance(node.op, MatMul | Conv) and (result := _as_matrix(node, node.output))):
        return False
    rows, columns = result.shape
    is_large = result.size * result.dtype.itemsize >= MIN_BYTES and rows >= MIN_ROWS * target.processors
    return is_large and columns % WIDTH_MULTIPLE == 0


def _is_pointwise(node: Node) -> bool:
    """Whether each row of the result is the same row of the input, times a constant matrix."""
    if not isinstance(op := node.op, MatMul | Conv) or node.inputs[1].data is None:
        return False
    if isinstance(op, MatMul):
        return node.inputs[1].rank == 2
    keeps_pixels = {*op.window.sizes, *op.window.strides} == {1} and node.output.shape[2:] == node.inputs[0].shape[2:]
    return keeps_pixels and not any(op.window.pads) and op.groups == 1 and not op.real_taps


def _maps(node: Node, product: Node) -> bool:
    """Whether the node is an elementwise map of the product's result and of constants."""
    if not isinstance(node.op, Map) or node.op.axes or node.op.space != product.output.shape:
        return False
    return {value.view for value in node.inputs if value.data is None} == {product.output.view}


def _columns_last(product: Node, view: View) -> View:
    return view.move_last(1) if isinstance(product.op, Conv) else view


def _as_matrix(product: Node, value: Value) -> View | None:
    view = _columns_last(product, view_of(value))
    return view.reshape((math.prod(view.shape[:-1]), view.shape[-1]))
