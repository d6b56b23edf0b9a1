"""Fuses a pointwise (1 x 1) convolution with its producer: the depthwise convolution or elementwise map before it.

The intermediate image then exists only one block of lines at a time, in each thread's cache.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiler.codegen.epilogue import as_matrices
from compiler.codegen.formulas import compute
from compiler.codegen.kernel import Size
from compiler.codegen.language import Index, Val, loop, unravel
from compiler.codegen.operands import Operand, spans
from compiler.codegen.schedule import view_of
from compiler.cpu.depthwise import fits_depthwise_kernel
from compiler.cpu.gemm import CACHED_BYTES, MAX_BLOCK_ROWS
from compiler.dtypes import FLOAT32
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node
from compiler.graph.primitives import Conv, Map, Window
from compiler.graph.view import Buffer, View

POINTWISE = Conv(Window((1, 1), (1, 1), (1, 1), (0, 0)), groups=1)


@dataclass(frozen=True)
class ElementwiseProducer:
    formula: Formula
    row_sizes: tuple[Index, ...]
    inputs: tuple[Operand, ...]
    output: Operand
    columns: Size
    lanes: int
    ragged: bool

    @staticmethod
    def of(formula: Formula, inputs: Sequence[View], output: View, lanes: int) -> ElementwiseProducer:
        columns = output.shape[-1]
        return ElementwiseProducer(formula, *as_matrices(inputs, output), Size(columns), lanes, columns % lanes != 0)

    def produce(self, top: Val, bottom: Val, shift: Val) -> None:
        for row in loop(top, bottom):
            *inputs, output = (operand.at(unravel(row, self.row_sizes)) for operand in (*self.inputs, self.output))
            for span in spans(0, self.columns, self.lanes, self.ragged):
                (output.start + shift).store(span, compute(self.formula, [x.load(span) for x in inputs].__getitem__))


def find_fusable_producers(graph: Graph) -> dict[Node, Node]:
    """Maps each pointwise convolution that can absorb its producer to that producer."""
    values = [*graph.outputs.values(), *(value for node in graph.nodes for value in (*node.reads, node.output))]
    uses = Counter(value.view.buffer for value in values if value.view)
    producers, fusable = graph.producers(), {}
    for node in graph.nodes:
        if node.op == POINTWISE and (first := producers.get(node.inputs[0])) and _can_fuse(first):
            image = view_of(first.output)
            is_private = uses[image.buffer] == 2 and image.shape[2:] == node.output.shape[2:]
            if is_private and image.shape[3] <= MAX_BLOCK_ROWS and image.buffer.nbytes > CACHED_BYTES:
                fusable[node] = first
    return fusable


def _can_fuse(node: Node) -> bool:
    if node.output.dtype != FLOAT32 or view_of(node.output).strides[1] != 1:
        return False
    if isinstance(node.op, Conv):
        return node.is_depthwise and fits_depthwise_kernel(node.op.window, node.inputs[0].dtype)
    return isinstance(node.op, Map) and not node.op.axes


def per_thread_blocks(image: View, threads: int, streamed: View | None) -> tuple[View, int]:
    """Allocates one block of a channels-last image for each thread.

    Returns a view with the whole image's shape over that smaller buffer, and the number of elements in a block. If the
    producer's input is `streamed`, the cache has to hold that of two blocks.
    """
    *outer, width, channels = image.shape
    lines = math.prod(outer)
    blocks = -(-lines // (MAX_BLOCK_ROWS // width))
    if streamed:
        blocks = max(blocks, 2 * streamed.size * streamed.dtype.itemsize // CACHED_BYTES)
    size = -(-lines // (blocks + -blocks % threads)) * width * channels
    return replace(View.dense(image.shape, FLOAT32), buffer=Buffer(threads * size, FLOAT32, holds_blocks=True)), size
