"""Keeps the model's own integer products exact on a GPU, which multiplies levels as fp16 and sums them in float32.

Assumes that nothing is fused yet. A product whose sums could pass what float32 holds becomes several, added as int32.
The products that later passes make need none of this, since their sums go straight into floats.
"""

from itertools import count

import numpy as np

from compiler.dtypes import INT32, LEVELS
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Conv, Map, MatMul, Slice
from compiler.target import Target

LARGEST_LEVEL = 255
LARGEST_EXACT = 2**24
ADD = Formula.trace(lambda left, right: left + right, [INT32, INT32])


def split_integer_sums(graph: Graph, target: Target) -> None:
    if target.name != "cpu":
        graph.nodes = [new for node in graph.nodes for new in _exact(node)]


def _exact(node: Node) -> list[Node]:
    if not isinstance(node.op, Conv | MatMul) or node.output.dtype != INT32 or node.is_depthwise:
        return [node]
    spans = _spans(_magnitudes(node))
    if len(spans) == 1:
        return [node]
    nodes: list[Node] = []
    total = None
    for span in spans:
        nodes += (_of_convolution if isinstance(node.op, Conv) else _of_matrices)(node, span)
        if total:
            both = [total, nodes[-1].output]
            nodes.append(Node(Map(ADD, total.shape), both, Value(total.shape, INT32), node.origins))
        total = nodes[-1].output
    nodes[-1].output = node.output
    return nodes


def _magnitudes(node: Node) -> np.ndarray:
    """Bounds on the right operand, with the summed axis last."""
    right = node.inputs[1]
    if right.data is None:
        return np.full(right.shape[-2], LARGEST_LEVEL)
    return np.abs(right.data.reshape(len(right.data), -1) if isinstance(node.op, Conv) else right.data.swapaxes(-1, -2))


def _spans(magnitudes: np.ndarray) -> list[slice]:
    """The fewest equal parts whose sums stay exact."""
    depth = magnitudes.shape[-1]

    def fits(step: int) -> bool:
        sums = np.add.reduceat(magnitudes, range(0, depth, step), axis=-1, dtype=np.int64)
        return LARGEST_LEVEL * sums.max() <= LARGEST_EXACT

    step = next(filter(fits, (-(-depth // parts) for parts in count(1))))
    return [slice(start, min(start + step, depth)) for start in range(0, depth, step)]


def _of_convolution(node: Node, span: slice) -> list[Node]:
    """The other weights are zeroed, as a span need not be whole channels."""
    image, weights = node.inputs
    assert weights.data is not None
    kept = np.zeros((weights.shape[0], weights.size // weights.shape[0]), LEVELS)
    kept[:, span] = weights.data.reshape(kept.shape)[:, span]
    inputs = [image, Value.of(kept.reshape(weights.shape))]
    return [Node(node.op, inputs, Value(node.output.shape, INT32), node.origins)]


def _of_matrices(node: Node, span: slice) -> list[Node]:
    nodes, parts = [], []
    for operand, axis in zip(node.inputs, (node.inputs[0].rank - 1, node.inputs[1].rank - 2), strict=True):
        if operand.data is not None:
            parts.append(Value.of(operand.data[(*[slice(None)] * axis, span)]))
            continue
        parts.append(Value((*operand.shape[:axis], span.stop - span.start, *operand.shape[axis + 1 :]), LEVELS))
        starts = tuple(span.start * (each == axis) for each in range(operand.rank))
        nodes.append(Node(Slice(starts, (1,) * operand.rank), [operand], parts[-1], node.origins))
    return [*nodes, Node(node.op, parts, Value(node.output.shape, INT32), node.origins)]
