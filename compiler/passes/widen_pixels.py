"""Space-to-depth along the width: on a GPU, convolves an image of few channels several pixels at a time.

TMA takes as long to load a narrow pixel as one of 128 bytes, and the tensor cores have time to spare for the zeros that
this adds to the weights. In a channels-last image the wide pixels are only another view. The pass assumes that
`choose_precision` has run.
"""

from dataclasses import replace

import numpy as np

from compiler.graph.graph import Graph, Node, Value, merge_parts
from compiler.graph.primitives import Conv, Primitive, Reshape, Shape, Transpose
from compiler.target import Target

NARROW_BYTES, WIDE_BYTES = 32, 128
MAX_FILTERS = 128
FEWEST_PIXELS = 1 << 16  # fewer leave most of the GPU idle once they are widened


def widen_pixels(graph: Graph, target: Target) -> None:
    if target.name != "cpu":
        graph.nodes = [new for node in graph.nodes for new in _widened(node)]


def _widening_factor(node: Node) -> int:
    """Return how many neighbouring pixels to merge into one; 1 leaves the node alone."""
    if not (isinstance(node.op, Conv) and node.output.rank == 4 and node.op.groups == 1):
        return 1
    window, image, (batch, filters, height, width) = node.op.window, node.inputs[0], node.output.shape
    size = image.shape[1] * image.dtype.itemsize
    fits = all(x.shape == node.output.shape or (x.data is not None and x.shape[-2:] == (1, 1)) for x in node.extras)
    is_plain = window.strides[1] == window.dilations[1] == 1 and image.data is None
    if not (fits and is_plain and size <= NARROW_BYTES and batch * height * width >= FEWEST_PIXELS):
        return 1
    counts = [n for n in (8, 4, 2) if WIDE_BYTES // 2 <= n * size <= WIDE_BYTES and n * filters <= MAX_FILTERS]
    return next((n for n in counts if width % n == 0 == image.shape[3] % n), 1)


def _widened(node: Node) -> list[Node]:
    if (count := _widening_factor(node)) == 1:
        return [node]
    (image, weights), nodes = node.inputs, list[Node]()
    assert isinstance(node.op, Conv) and weights.data is not None

    def view(op: Primitive, value: Value, shape: Shape) -> Value:
        nodes.append(Node(op, [value], Value(shape, value.dtype), node.origins))
        return nodes[-1].output

    def with_width(value: Value, width: int) -> Value:
        batch, channels, height, old = value.shape
        last = view(Transpose((0, 2, 3, 1)), value, (batch, height, old, channels))
        last = view(Reshape(), last, (batch, height, width, channels * old // width))
        return view(Transpose((0, 3, 1, 2)), last, (batch, last.shape[3], height, width))

    def extra(value: Value) -> Value:
        if value.data is None:
            return with_width(value, width // count)
        shape = np.broadcast_shapes(value.shape, (1, filters, 1, max(count, value.shape[-1])))
        last = np.moveaxis(np.broadcast_to(value.data, shape), 1, 3)
        return Value.of(np.moveaxis(last.reshape(*last.shape[:2], -1, count * filters), 3, 1))

    window, (batch, filters, height, width) = node.op.window, node.output.shape
    pad = -(-window.pads[1] // count)
    first = pad * count - window.pads[1]
    wide, is_real = (_shifted(each, count, first) for each in (weights.data, node.op.real_weights(weights.shape)))
    op = Conv(replace(window, sizes=wide.shape[2:], pads=(window.pads[0], pad)), 1).with_real_taps(is_real)
    inputs, extras = [with_width(image, image.shape[3] // count), Value.of(wide)], [*map(extra, node.extras)]
    result = Value((batch, count * filters, height, width // count), node.output.dtype, parts=merge_parts(node))
    nodes.append(replace(node, op=op, inputs=inputs, extras=extras, output=result))
    with_width(result, width)
    nodes[-1].output = node.output
    return nodes


def _shifted(weights: np.ndarray, count: int, first: int) -> np.ndarray:
    """Repeat the filters for each merged pixel, each one pixel further on, from `first` in the wide window."""
    filters, channels, height, width = weights.shape
    taps = -(-(first + count - 1 + width) // count)
    wide = np.zeros((count, filters, channels, height, taps * count), weights.dtype)
    for neighbour in range(count):
        wide[neighbour, ..., first + neighbour : first + neighbour + width] = weights
    by_tap = wide.reshape(count * filters, channels, height, taps, count)
    return np.moveaxis(by_tap, -1, 1).reshape(count * filters, count * channels, height, taps)
