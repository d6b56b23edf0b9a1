"""Horizontal fusion: merges layers that read the same input into one wider layer, such as a QKV projection.

It assumes that `fuse_epilogues` has run. The layers must have constant weights and the same epilogue, whose operands
are per-column constants. Each layer's output becomes a slice of the merged one. A layer that feeds a concatenation is
left alone, so that it can write directly into that. So is one whose packed weights another node reads too, since
merging would store them twice.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from compiler.dtypes import FLOAT32, FLOATS
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value, merge_origins
from compiler.graph.primitives import Concat, Conv, MatMul, PackedGather, PackedMatMul, Slice
from compiler.passes.fold_batch_norm import ADD
from compiler.target import Target

ALIGNED_COLUMNS = 16  # so that every slice starts at a whole vector, whatever its type
BIAS_FIRST = Formula.trace(lambda x, c: c + x, [FLOAT32, FLOAT32])


def merge_siblings(graph: Graph, target: Target) -> None:
    joined = {part for node in graph.nodes if isinstance(node.op, Concat) for part in node.inputs}
    groups, tied = defaultdict(list), _tied_layers(graph)
    for node in graph.nodes:
        if _can_merge(node) and node.output not in joined and node not in tied:
            groups[_merge_key(node)].append(node)
    replacements: dict[Node, list[Node]] = {}
    for first, *others in groups.values():
        if others:
            replacements |= {first: _merged([first, *others])} | {node: [] for node in others}
    graph.nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _tied_layers(graph: Graph) -> set[Node]:
    """Return the nodes whose packed weights have the same shape and first row as another's."""
    packed = [node for node in graph.nodes if isinstance(node.op, PackedMatMul | PackedGather)]
    keys = {node: (node.inputs[1].shape, _data(node.inputs[1])[0].tobytes()) for node in packed}
    counts = Counter(keys.values())
    return {node for node, key in keys.items() if counts[key] > 1}


def _merge_key(node: Node) -> tuple[object, ...]:
    """Return what layers must have in common to be merged. A missing epilogue counts as a bias of zeros."""
    space = node.output.shape[2:] if isinstance(node.op, Conv) else ()
    is_bias = node.epilogue in (None, ADD, BIAS_FIRST) and node.inputs[0].dtype in FLOATS
    dtypes = tuple(value.dtype for value in (*node.inputs[1:], node.output))
    return node.op, node.inputs[0], dtypes, space, is_bias or repr(node.epilogue)


def _column_axis(node: Node) -> int:
    """Return the output's channel axis, counted from the end."""
    return 1 - node.output.rank if isinstance(node.op, Conv) else -1


def _can_merge(node: Node) -> bool:
    is_dense = isinstance(node.op, Conv) and node.op.groups == 1 and not node.op.real_taps
    if not (is_dense or (isinstance(node.op, MatMul | PackedMatMul) and node.inputs[1].rank == 2)):
        return False
    axis = _column_axis(node)
    columns, constants = node.output.shape[axis], [node.inputs[1], *node.extras]
    are_by_column = all(x.size == columns and x.rank >= -axis and x.shape[axis] == columns for x in node.extras)
    return columns % ALIGNED_COLUMNS == 0 and are_by_column and all(x.data is not None for x in constants)


def _merged(siblings: list[Node]) -> list[Node]:
    first = max(siblings, key=lambda node: bool(node.epilogue))
    axis, shape = _column_axis(first), list(first.output.shape)
    widths = [node.output.shape[axis] for node in siblings]
    shape[axis] = sum(widths)
    weights = [
        np.concatenate([*map(_data, parts)], 1 if isinstance(first.op, MatMul) else 0)
        for parts in zip(*(node.inputs[1:] for node in siblings), strict=True)
    ]
    extras = []
    for position, like in enumerate(first.extras):
        vectors = [
            _data(node.extras[position]).ravel() if node.epilogue else np.zeros(width, like.dtype)
            for node, width in zip(siblings, widths, strict=True)
        ]
        extras.append(Value.of(np.concatenate(vectors).reshape(-1, *[1] * (-axis - 1))))
    whole = Value(tuple(shape), first.output.dtype, parts=[node.output for node in siblings])
    inputs = [first.inputs[0], *map(Value.of, weights)]
    nodes = [replace(first, inputs=inputs, output=whole, origins=merge_origins(*siblings), extras=extras)]
    starts = [0] * len(shape)
    for node, width in zip(siblings, widths, strict=True):
        nodes.append(Node(Slice(tuple(starts), (1,) * len(shape)), [whole], node.output, node.origins))
        starts[axis] += width
    return nodes


def _data(constant: Value) -> np.ndarray:
    assert constant.data is not None
    return constant.data
