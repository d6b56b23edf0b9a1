"""GEMV fusion: on a GPU, turns the product of one row and constant weights into a reduction for each column.

That fills the GPU, where a tiled kernel would leave most of it idle. Maps that read slices of the product, such as a
recurrence's gates, do their own reductions, so the product needs no kernel. A small product also recomputes a short
formula that makes its row. Other large products of 16-bit weights are left to gpu/gemv.py. It assumes that
`choose_precision` has run.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from compiler.dtypes import FLOAT32, FLOATS, HALVES
from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Graph, Node, Value, merge_origins, merge_parts
from compiler.graph.primitives import Expand, Map, MatMul, Primitive, Reshape, Shape, Slice
from compiler.passes.fuse_maps import absorb
from compiler.target import Target

MAX_SLICES = 4
MIN_GEMV_WEIGHTS = 1 << 18
MAX_ROW_INSTRUCTIONS = 1 << 21  # over all columns. More would take longer than the launch that they save


def fuse_vector_products(graph: Graph, target: Target) -> None:
    if target.name == "cpu":
        return
    producers, readers, replacements = graph.producers(), graph.readers(), dict[Node, list[Node]]()
    for product in filter(_is_vector_product, graph.nodes):
        output = product.output
        starts = {
            node.output: node.op.starts[-1]
            for node in readers[output]
            if node and isinstance(node.op, Slice) and node.op.steps[-1] == 1
        }
        users = {user for part in starts for user in readers[part]}
        maps = [user for user in users if user and user not in replacements and _reads_whole(user, starts)]
        weights, has_gates = product.inputs[1], len(starts) > 2 and maps
        if weights.dtype in HALVES and weights.size >= MIN_GEMV_WEIGHTS and not has_gates:
            continue
        if len(starts) == len(readers[output]) <= MAX_SLICES and len(maps) == len(users):
            _make_independent(maps)
            replacements |= {node: [] for node in (product, *readers[output]) if node}
            replacements |= {node: _with_reductions(node, product, starts) for node in maps}
        else:
            copy = Node(Map(Formula.copy(output.dtype), output.shape), [output], output, product.origins)
            replacements[product] = _with_reductions(copy, product, {output: 0})
            maker = producers.get(row := product.inputs[0])
            is_only_multiplied = readers[row] == {product} and row not in product.extras
            if maker and maker not in replacements and is_only_multiplied and _is_cheap(maker, weights):
                replacements[maker] = _absorb_row(maker, replacements[product])
    graph.nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _make_independent(maps: Sequence[Node]) -> None:
    """Let each map recompute what it reads of another, such as an LSTM's cell. They can then share a launch."""
    for first, second in permutations(maps, 2):
        if first.output in second.inputs and first.output.shape == second.output.shape:
            absorb(first, second, (second.output.shape, ()))


def _is_cheap(maker: Node, weights: Value) -> bool:
    """Whether each column of the product can afford to compute the row for itself."""
    if not isinstance(maker.op, Map) or maker.op.axes:
        return False
    return len(maker.op.formula.instructions) * weights.size <= MAX_ROW_INSTRUCTIONS


def _absorb_row(maker: Node, nodes: list[Node]) -> list[Node]:
    """Let the reduction among `_with_reductions`' nodes do the maker's work. Return what replaces the maker."""
    reduction = nodes[-2]
    assert isinstance(reduction.op, Map)
    [flatten] = (node for node in nodes if node.output is reduction.inputs[0])
    if not absorb(replace(maker, output=flatten.output), reduction, (reduction.op.space, reduction.op.axes)):
        return [maker]
    nodes.remove(flatten)
    return []


def _is_vector_product(node: Node) -> bool:
    if not isinstance(node.op, MatMul):
        return False
    row, weights = node.inputs
    is_matrix = weights.data is not None and weights.rank == 2 and weights.dtype in FLOATS
    return is_matrix and row.data is None and row.dtype in FLOATS and 1 < row.size == row.shape[-1]


def _reads_whole(node: Node, parts: dict[Value, int]) -> bool:
    shapes = {value.shape for value in node.inputs if value in parts}
    return isinstance(node.op, Map) and not node.op.axes and shapes == {node.op.space}


def _with_reductions(reader: Node, product: Node, starts: dict[Value, int]) -> list[Node]:
    """Return nodes that replace the map `reader`. `starts` gives the first column of each slice of the product."""
    assert isinstance(reader.op, Map)
    formula, shape, (row, weights) = reader.op.formula, reader.op.space, product.inputs
    assert weights.data is not None
    nodes: list[Node] = []

    def view(op: Primitive, value: Value, shape: Shape) -> Value:
        nodes.append(Node(op, [value], Value(shape, value.dtype), reader.origins))
        return nodes[-1].output

    def column(value: Value, start: int | None = None) -> Value:
        """Add a last axis to reduce along, after slicing the reader's columns from `start` if that is given."""
        whole = product.output.shape
        if value.data is not None:
            data = value.data if start is None else np.broadcast_to(value.data, whole)[..., start : start + shape[-1]]
            return Value.of(data[..., None])
        if start is not None:
            cut = Slice((*[0] * (len(whole) - 1), start), (1,) * len(whole))
            value = view(cut, view(Expand(), value, whole), shape)
        return view(Reshape(), value, (*value.shape, 1))

    groups = [
        [Value.of(weights.data[:, starts[x] :][:, : shape[-1]].T), *(column(y, starts[x]) for y in product.extras)]
        if x in starts
        else [column(x)]
        for x in reader.inputs
    ]
    inputs = [view(Reshape(), row, (row.size,)), *(value for group in groups for value in group)]

    def fused(*terms: Term) -> Term:
        term_of = dict(zip(inputs, terms, strict=True))

        def operand(value: Value, group: Sequence[Value]) -> Term:
            first, *extras = (term_of[each] for each in group)
            epilogue = product.epilogue or Formula.copy(FLOAT32)
            return epilogue((terms[0] * first).reduce("add"), *extras) if value in starts else first

        return formula(*map(operand, reader.inputs, groups))

    op = Map(Formula.trace(fused, [value.dtype for value in inputs]), (*shape, row.size), (len(shape),))
    result = replace(reader.output, shape=(*shape, 1), name="", parts=merge_parts(reader))
    origins = merge_origins(reader, product)
    return [*nodes, Node(op, inputs, result, origins), Node(Reshape(), [result], reader.output, origins)]
