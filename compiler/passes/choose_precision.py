"""Mixed precision: chooses the type in which each float tensor is stored. Arithmetic is float32 in any case.

It runs after the fusions, so that it rounds only what really reaches memory. The model's inputs and outputs keep their
types, as does a KV cache, so that it is written in place. So do biases, statistics and masks: they are small, and a
mask of -3e38 does not fit in 16 bits. So do weights outside the 16-bit type's range, and on a GPU whatever is computed
from such a constant.
"""

import numpy as np

from compiler.dtypes import BFLOAT16, FLOAT16, FLOAT32, HALVES, QUANTISED_DTYPE
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import (
    Attention,
    CachedAttention,
    CacheWrite,
    Concat,
    Conv,
    Gather,
    Map,
    PackedMatMul,
    Product,
)
from compiler.passes.range_analysis import fits_range, may_overflow, overflows
from compiler.target import Target


def choose_precision(graph: Graph, target: Target) -> None:
    roots = graph.roots()
    interface = {roots.get(value, value) for value in (*graph.inputs.values(), *graph.outputs.values())}
    caches = [x for node in graph.nodes if isinstance(node.op, CacheWrite) for x in (node.inputs[0], node.output)]
    interface.update(roots.get(value, value) for value in caches)
    if target.dtype in HALVES:
        _narrow_weights(graph, target.dtype)
    if not target.has_half_arithmetic or target.is_strict_float32:
        chosen, dtype = {node.output for node in graph.nodes if node.output.dtype in HALVES}, FLOAT32
    else:
        activations = _activations(graph, roots, interface)
        if target.dtype in HALVES:
            activations -= _keep_float32(graph, roots, target.dtype)
        for node in graph.nodes:  # queries are multiplied in their cache's type, so narrower ones would need a copy
            if isinstance(node.op, CachedAttention) and roots.get(node.inputs[1], node.inputs[1]) in interface:
                activations.discard(roots.get(node.inputs[0], node.inputs[0]))
        chosen, dtype = {value for value in activations if value.dtype == FLOAT32}, target.dtype
    quantised = {roots.get(x, x) for node in graph.nodes for x in _operands(node) if x.dtype == QUANTISED_DTYPE}
    rounded = _only_multiplied_in_bfloat16(graph, roots) - interface if target.multiplies_bfloat16 else set()
    for node in graph.nodes:
        if node.output in roots:
            node.output.dtype = roots[node.output].dtype
        elif node.output in rounded:
            node.output.dtype = BFLOAT16
        elif node.output in chosen and node.output not in interface:
            node.output.dtype = dtype
        elif node.output in quantised and target.has_half_arithmetic:
            node.output.dtype = FLOAT16  # tensor cores take it, and it holds every integer up to 255 exactly


def _only_multiplied_in_bfloat16(graph: Graph, roots: dict[Value, Value]) -> set[Value]:
    """Return the values that a CPU would otherwise round in a copy, since only its bfloat16 products read them."""
    rounded, others = set[Value](), set[Value]()
    for node in graph.nodes:
        if node.output not in roots:
            sources = [roots.get(value, value) for value in node.reads]
            if node.is_dense_layer and node.inputs[1].has_bfloat16_pairs:
                rounded.add(sources.pop(0))
            others.update(sources)
    return rounded - others


def _operands(node: Node) -> list[Value]:
    """Return the matrices that the node multiplies, if it is a product."""
    count = 3 if isinstance(node.op, Attention | CachedAttention) else 2
    return node.inputs[:count] if isinstance(node.op, Product) else []


def _weights(node: Node) -> list[Value]:
    """Return the float32 constants among a product's matrices, or a gather's embedding table."""
    is_embedding = isinstance(node.op, Gather) and node.inputs[0].rank == 2
    matrices = node.inputs[:1] if is_embedding else _operands(node)
    return [value for value in matrices if value.data is not None and value.dtype == FLOAT32]


def _narrow_weights(graph: Graph, dtype: np.dtype) -> None:
    """Round the weights that fit the 16-bit type's range. Other readers of the same constant keep the original."""
    narrowed: dict[Value, Value] = {}
    for node in graph.nodes:
        for value in _weights(node):
            assert value.data is not None
            if value not in narrowed:
                fits = all(fits_range(dtype, layer) for layer in _split_merged_weights(value.data, node))
                narrowed[value] = Value.of(value.data.astype(dtype)) if fits else value
            node.inputs[node.inputs.index(value)] = narrowed[value]


def _split_merged_weights(weights: np.ndarray, node: Node) -> list[np.ndarray]:
    """Split the weights that `merge_siblings` joined, since one layer's may all be tiny beside another's."""
    is_conv = isinstance(node.op, Conv)
    widths = [part.shape[1 if is_conv else -1] for part in node.output.parts]
    return np.split(weights, np.cumsum(widths[:-1], dtype=int), 0 if is_conv else -1)


def _has_unfit_scales(node: Node, dtype: np.dtype) -> bool:
    """Whether packed weights with float32 scales are outside the 16-bit type's range once they are dequantised."""
    if not isinstance(node.op, PackedMatMul) or (scales := node.inputs[2].data) is None or scales.dtype != FLOAT32:
        return False
    layers = _split_merged_weights(scales.T, node)
    return not all(fits_range(dtype, layer * node.op.packing.middle) for layer in layers)


def _keep_float32(graph: Graph, roots: dict[Value, Value], dtype: np.dtype) -> set[Value]:
    """Mark the products that must multiply in float32, and return the values that must be stored in it.

    It assumes that `_narrow_weights` has run.
    """
    outside, operands = set[Value](), set[Value]()
    constants = {value for node in graph.nodes for value in node.reads if value.data is not None}
    outside.update(value for value in constants if value.data is not None and overflows(dtype, value.data))
    for node in graph.nodes:
        unfit = outside.intersection(node.reads).union(_weights(node))
        if _has_unfit_scales(node, dtype):
            unfit.add(node.inputs[1])
        if unfit.intersection(_operands(node)):
            node.needs_float32 = True
            operands.update(roots.get(value, value) for value in _operands(node))
        inputs, extras = ([value in unfit for value in values] for values in (node.inputs, node.extras))
        if node.output.dtype not in HALVES and may_overflow(node, inputs, extras, dtype):
            outside.add(node.output)
    return outside | operands


def _activations(graph: Graph, roots: dict[Value, Value], interface: set[Value]) -> set[Value]:
    """Return what products read, and what flows from their results other than through a reduction."""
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
