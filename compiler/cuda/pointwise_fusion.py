"""Finds what the WGMMA kernel of a MatMul or a 1 x 1 convolution can take over, where such layers are bound by memory.

It can take the next such layer, with perhaps a map between them (back_to_back.py), or the map before it (prologue.py).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from compiler.codegen.buffer_uses import BufferUses
from compiler.codegen.schedule import view_of
from compiler.cuda.channel_map import mapped_value
from compiler.cuda.wgmma_plan import is_tma_readable
from compiler.dtypes import FLOATS
from compiler.gpu.machine import CHUNK
from compiler.gpu.product_fusion import FusedProduct
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Conv, MatMul
from compiler.graph.view import View

# Of a back-to-back GEMM.
MIN_BYTES = 32 << 20  # between the products. Fewer stay in the L2 cache
MIN_ROWS = 256  # for each multiprocessor, since a block takes whole rows
WIDTH_MULTIPLE = 64  # the narrowest tile's
MAX_MULTIPLY_ADDS = 384  # of both products, for each element between them. With more, two kernels are as fast
MAX_NEXT_COLUMNS = 256  # their sums stay in registers. Beside those of two products, half as many fit

MAX_PROLOGUE_COLUMNS = 512  # each tile repeats the prologue


class PointwiseFusion:
    def __init__(self, graph: Graph, wgmma_type: Callable[[Node], np.dtype | None], processors: int) -> None:
        self._nodes, self._uses, self._processors = graph.nodes, BufferUses(graph), processors
        self._positions = {node: number for number, node in enumerate(graph.nodes)}
        self._last_writes = {view_of(node.output).buffer: number for number, node in enumerate(graph.nodes)}
        self._wgmma_type = wgmma_type

    def extend(self, found: list[FusedProduct]) -> list[FusedProduct]:
        """Returns the products with their followers or prologues. One that became a follower is left out."""
        products = {each.last: each for each in found}
        paired = {node for each in found if each.second for node in each.products}
        free = {
            node: matrix
            for node in self._nodes
            if _is_pointwise(node) and node not in paired and (dtype := self._wgmma_type(node)) is not None
            if dtype == node.inputs[0].dtype and (matrix := _as_matrix(node, node.inputs[0]))
        }
        for each in found:
            if each.last in products and (followers := next(self._followers(each, free), ())):
                is_stored = self._uses.private_producer(each.last.output) is not each.last
                products[each.last] = replace(each, prologue=None, followers=followers, is_stored=is_stored)
                products.pop(followers[-1], None)
                free = {node: matrix for node, matrix in free.items() if node not in (each.last, followers[-1])}
        for node, matrix in free.items():
            if channel_map := self._prologue(node, matrix):
                products[node] = FusedProduct(node, channel_map=channel_map)
        return [*products.values()]

    def _followers(self, first: FusedProduct, free: dict[Node, View]) -> Iterator[tuple[Node, ...]]:
        node, types = first.last, {self._wgmma_type(each) for each in first.products}
        if len(types) > 1 or None in types or not (result := self._large_result(node)):
            return
        width = result.shape[1]
        depth = sum(each.inputs[1].size for each in first.products) // width
        most_columns = min(width, MAX_NEXT_COLUMNS // len(first.products), MAX_MULTIPLY_ADDS - depth)
        for follower, matrix in free.items():
            if _columns(follower) > most_columns or not self._can_move(follower, node):
                continue
            if matrix == result:
                yield (follower,)
            elif (between := self._map_before(follower)) and source_of(between, follower) == result:
                yield between, follower

    def _large_result(self, node: Node) -> View | None:
        if not (isinstance(node.op, MatMul | Conv) and (result := _as_matrix(node, node.output))):
            return None
        rows, columns = result.shape
        is_large = result.size * result.dtype.itemsize >= MIN_BYTES and rows >= MIN_ROWS * self._processors
        return result if is_large and columns % WIDTH_MULTIPLE == 0 else None

    def _can_move(self, follower: Node, first: Node) -> bool:
        """Whether the follower's other operands are ready before the first product, in whose place it would run."""
        return all(self._last_writes.get(view_of(x).buffer, -1) < self._positions[first] for x in follower.extras)

    def _map_before(self, product: Node) -> Node | None:
        """Returns the channel map that makes the product's input, if nothing else reads that."""
        node = self._uses.private_producer(product.inputs[0])
        is_its_input = node and node.output.view == product.inputs[0].view
        return node if node and is_its_input and mapped_value(node, channel_axis(product)) else None

    def _prologue(self, product: Node, matrix: View) -> Node | None:
        if not ((node := self._map_before(product)) and (source := source_of(node, product))):
            return None
        rows, depth = source.shape
        is_loadable = source.dtype == matrix.dtype in FLOATS and depth * source.dtype.itemsize % CHUNK == 0
        is_worthwhile = rows > 1 and _columns(product) <= MAX_PROLOGUE_COLUMNS
        return node if is_loadable and is_tma_readable(source) and is_worthwhile else None


def channel_axis(product: Node) -> int:
    return 1 if isinstance(product.op, Conv) else -1


def source_of(channel_map: Node, product: Node) -> View | None:
    """Returns what the map before a product reads, as a matrix."""
    value = mapped_value(channel_map, channel_axis(product))
    return _as_matrix(product, value) if value else None


def _is_pointwise(node: Node) -> bool:
    """Whether each row of the result is the same row of the input, times a constant matrix."""
    if not isinstance(op := node.op, MatMul | Conv) or node.inputs[1].data is None:
        return False
    if isinstance(op, MatMul):
        return node.inputs[1].rank == 2
    keeps_pixels = {*op.window.sizes, *op.window.strides} == {1} and node.output.shape[2:] == node.inputs[0].shape[2:]
    return keeps_pixels and not any(op.window.pads) and op.groups == 1 and not op.real_taps


def _columns(product: Node) -> int:
    return product.output.shape[channel_axis(product)]


def _as_matrix(product: Node, value: Value) -> View | None:
    view = view_of(value).move_last(channel_axis(product))
    return view.reshape(view.matrix_shape)
