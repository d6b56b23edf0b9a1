"""Chooses the type in which each float tensor is stored. Arithmetic stays float32 whatever is chosen.

Runs after the fusions, so that it only rounds what does reach memory. The model's inputs and outputs keep their
types. So do biases, statistics and masks: they are small, and a mask of -3e38 does not fit in 16 bits.
"""

import numpy as np

from compiler.dtypes import FLOAT16, FLOAT32, HALVES, LEVELS
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Attention, Concat, Gather, Map, Product
from compiler.target import Target


def choose_precision(graph: Graph, target: Target) -> None:
    roots = graph.roots()
    interface = {roots.get(value, value) for value in (*graph.inputs.values(), *graph.outputs.values())}
    if target.dtype in HALVES:
        _narrow_weights(graph, target.dtype)
    if not target.has_half_arithmetic or target.is_strict:
        chosen, dtype = {node.output for node in graph.nodes if node.output.dtype in HALVES}, FLOAT32
    else:
        activations = _activations(graph, roots, interface)
        chosen, dtype = {value for value in activations if value.dtype == FLOAT32}, target.dtype
    levels = {roots.get(x, x) for node in graph.nodes for x in _operands(node) if x.dtype == LEVELS}
    for node in graph.nodes:
        if node.output in roots:
            node.output.dtype = roots[node.output].dtype
        elif node.output in chosen and node.output not in interface:
            node.output.dtype = dtype
        elif node.output in levels and target.has_half_arithmetic:
            node.output.dtype = FLOAT16  # which holds every level exactly, and is what the tensor cores take


def _operands(node: Node) -> list[Value]:
    """What the node multiplies."""
    return node.inputs[: 3 if isinstance(node.op, Attention) else 2] if isinstance(node.op, Product) else []


def _narrow_weights(graph: Graph, dtype: np.dtype) -> None:
    """Round the matrices of products, and embedding tables. Other readers of the same constant keep the original."""
    narrowed: dict[Value, Value] = {}
    for node in graph.nodes:
        is_embedding = isinstance(node.op, Gather) and node.inputs[0].rank == 2
        for position, value in enumerate(node.inputs[:1] if is_embedding else _operands(node)):
            if value.data is not None and value.dtype == FLOAT32:
                if value not in narrowed:
                    narrowed[value] = Value.of(value.data.astype(dtype))
                node.inputs[position] = narrowed[value]


def _activations(graph: Graph, roots: dict[Value, Value], interface: set[Value]) -> set[Value]:
    """What products read, and what flows from them other than through a reduction."""
    found, readers = set[Value](), graph.readers()
    for node in graph.nodes:
        is_statistic = isinstance(node.op, Map) and node.op.space != node.output.shape
        if isinstance(node.op, Product) or (not is_statistic and found.intersection(node.reads)):
            found.add(node.output)
    found |= {roots.get(value, value) for node in graph.nodes for value in _operands(node)}
    for node in reversed(graph.nodes):  # parts of one type can be computed straight into their whole
        if isinstance(node.op, Concat) and node.output in found and node.output not in interface:
            found.update(part for part in node.inputs if readers[part] == {node} and part not in roots)
    return found
