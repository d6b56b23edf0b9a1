"""Layout assignment: gives every computed value a strided view of a buffer.

Afterwards no view nodes are left: each has become strides, or a copy where strides cannot express it. Images are stored
channels last (NHWC). Each output is a row-major buffer of its own. A value that already has a view keeps it.

A cache write takes over its cache's buffer if nothing else reads that. No step can then see the old contents, so the
order of steps needs no further rule, and a run that is repeated on the same inputs gives the same outputs.
"""

from dataclasses import replace

from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Origin, Value
from compiler.graph.primitives import (
    Attention,
    CachedAttention,
    CacheWrite,
    Conv,
    Expand,
    Map,
    MatMul,
    PackedGather,
    PackedMatMul,
    Pool,
    Reshape,
    Slice,
    Transpose,
    ViewPrimitive,
)
from compiler.graph.view import View
from compiler.target import Target

TMA_STRIDE_BYTES = 16  # TMA needs the stride between pixels to be a multiple of this


def choose_layouts(graph: Graph, target: Target) -> None:
    sole_reader, nodes = graph.sole_readers(), []
    images = {node.inputs[0] for node in graph.nodes if isinstance(node.op, Conv) and target.name != "cpu"}

    def row_major_copy(value: Value, origins: frozenset[Origin]) -> Value:
        copy = Value(value.shape, value.dtype, view=View.dense(value.shape, value.dtype))
        nodes.append(Node(Map(Formula.copy(value.dtype), value.shape), [value], copy, origins))
        return copy

    placed = {node.output for node in graph.nodes if node.output.view}  # these may share a buffer with others
    view_nodes = {node.output: node for node in graph.nodes if isinstance(node.op, ViewPrimitive)}

    def can_overwrite(write: Node) -> bool:
        cache, *others = write.inputs
        view, is_private = cache.view, sole_reader.get(cache) is write and cache not in others
        if not (view and view.is_row_major and view.size == view.buffer.size and view.dtype == write.output.dtype):
            return False
        while step := view_nodes.get(cache):
            cache = step.inputs[0]
            is_private &= sole_reader.get(cache) is step
        return is_private and cache.data is None and cache not in placed

    for value in graph.inputs.values():
        value.view = View.dense(value.shape, value.dtype)
    for node in graph.nodes:
        output = node.output
        if isinstance(node.op, ViewPrimitive):
            source = node.inputs[0]
            output.view = _view(node, source) or _view(node, row_major_copy(source, node.origins))
            continue
        if not output.view and isinstance(node.op, CacheWrite) and can_overwrite(node):
            output.view = node.inputs[0].view
        if not output.view:
            output.view = View.dense(output.shape, output.dtype, _memory_order(node, sole_reader))
            if output in images and output.view.strides[1] == 1:
                output.view = _with_aligned_pixels(output.view)
        nodes.append(node)
    producers, written = graph.producers(), {node.output.view.buffer for node in nodes if node.output.view}
    for name, value in graph.outputs.items():
        view = value.view
        if not value.size:  # nothing to write, so no kernel
            graph.outputs[name] = Value(value.shape, value.dtype, view=View.dense(value.shape, value.dtype))
        elif not (view and view.is_row_major and view.buffer in written and view.size == view.buffer.size):
            origins = producers[value].origins if value in producers else frozenset([Origin(0, name)])
            graph.outputs[name] = row_major_copy(value, origins)
    graph.nodes, graph.has_layouts = nodes, True


def _with_aligned_pixels(image: View) -> View:
    batch, channels, *space = image.shape
    room = channels + -channels % (TMA_STRIDE_BYTES // image.dtype.itemsize)
    return replace(View.dense((batch, room, *space), image.dtype, image.order), shape=image.shape)


def _view(node: Node, source: Value) -> View | None:
    assert source.view
    match node.op:
        case Transpose(order):
            return source.view.transpose(order)
        case Slice(starts, steps):
            return source.view.slice(starts, node.output.shape, steps)
        case Expand():
            return source.view.expand(node.output.shape)
    return source.view.reshape(node.output.shape)


def _memory_order(node: Node, sole_reader: dict[Value, Node]) -> list[int] | None:
    """Return the output's axes from the outermost in memory, or None for row-major."""
    rank = node.output.rank
    if isinstance(node.op, CacheWrite):
        return None
    if isinstance(node.op, Conv | Pool):
        return [0, *range(2, rank), 1]
    if isinstance(node.op, PackedMatMul | PackedGather):
        return None
    if isinstance(node.op, MatMul | Attention | CachedAttention):
        # Attention's heads are transposed and joined next. Written in that order, they need no copy.
        transpose = sole_reader.get(node.output)
        reshape = transpose and sole_reader.get(transpose.output)
        if transpose and reshape and isinstance(transpose.op, Transpose) and isinstance(reshape.op, Reshape):
            return list(transpose.op.order) if transpose.op.order[-1] == rank - 1 else None
        return None
    alike = [value.view for value in node.inputs if value.view and value.rank == rank]
    whole = [view for view in alike if _varying_axes(view) >= sum(size > 1 for size in node.output.shape)]
    return whole[0].order if whole else None


def _varying_axes(view: View) -> int:
    """Count the axes that are not broadcast."""
    return sum(stride != 0 for stride in view.strides)
