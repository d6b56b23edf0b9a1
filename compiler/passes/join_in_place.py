"""Concat elimination: computes the parts of a concatenation directly into the result, which then needs no copy.

It runs just before `choose_layouts`, and gives those parts and the result their views. A part keeps the memory order
that it would have had anyway, so its kernel still writes whole vectors. A KV cache is left alone: it needs a
buffer of its own to be written in place.
"""

import math
from dataclasses import replace

import numpy as np

from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Attention, CachedAttention, CacheWrite, Concat, Reshape, Transpose, ViewPrimitive
from compiler.graph.view import View
from compiler.passes.choose_layouts import choose_layouts
from compiler.target import Target


def join_in_place(graph: Graph, target: Target) -> None:
    caches = {x for node in graph.nodes if isinstance(node.op, CacheWrite) for x in (node.inputs[0], node.output)}
    joins = [(node, node.op.axis) for node in graph.nodes if isinstance(node.op, Concat) and node.output not in caches]
    if not joins:
        return
    usual, producers, roots = _default_views(graph, target), graph.producers(), graph.roots()
    outputs = {roots.get(value, value) for value in graph.outputs.values()}
    earliest = {part: join for join, _ in reversed(joins) for part in join.inputs}
    for join, axis in reversed(joins):  # a later one may hold all of an earlier one, as in a DenseNet
        whole, parts = join.output, set(join.inputs)
        whole.view = whole.view or (None if whole in outputs else _view_of_adjacent_parts(join, axis)) or usual[whole]
        for part, slot in zip(join.inputs, whole.view.split(axis, _lengths(join, axis)), strict=True):
            if not parts.issuperset(earliest[part].inputs):
                continue  # one of the two must copy it, and the later one's copy can share a launch or overlap others
            source, view = _trace_to_source(part, slot, producers)
            is_free = source in producers and not source.view and source not in outputs and source not in caches
            if view and is_free and source.dtype == whole.dtype and _can_write(producers[source], view, usual[source]):
                source.view = view


def _default_views(graph: Graph, target: Target) -> dict[Value, View]:
    """Return the views that the computed values would get without this pass."""
    choose_layouts(Graph(graph.inputs, dict(graph.outputs), graph.nodes), target)
    views = {node.output: node.output.view for node in graph.nodes if node.output.view}
    for value in views:
        value.view = None
    return views


def _lengths(join: Node, axis: int) -> list[int]:
    return [part.shape[axis] for part in join.inputs]


def _view_of_adjacent_parts(join: Node, axis: int) -> View | None:
    """Return a view of the concatenation, if its parts already follow each other in memory."""
    if not (first := join.inputs[0].view) or first.dtype != join.output.dtype:
        return None
    whole = replace(first, shape=join.output.shape)
    return whole if whole.split(axis, _lengths(join, axis)) == [part.view for part in join.inputs] else None


def _trace_to_source(value: Value, view: View | None, producers: dict[Value, Node]) -> tuple[Value, View | None]:
    """Follow view nodes back to their source. Return it, and the view that it needs for `value` to have this one."""
    while view and (node := producers.get(value)) and isinstance(node.op, ViewPrimitive):
        value = node.inputs[0]
        if isinstance(node.op, Transpose):
            view = view.transpose(np.argsort(node.op.order).tolist())
        else:
            view = view.reshape(value.shape) if isinstance(node.op, Reshape) else None
    return value, view


def _can_write(producer: Node, view: View, usual: View) -> bool:
    """Whether the producer can write this view. Kernels narrow their vectors to fit, but attention's hold four."""
    if isinstance(producer.op, Attention | CachedAttention) and math.gcd(view.offset, *view.strides[:-1]) % 4:
        return False
    return all((new == 1) == (old == 1) for new, old in zip(view.strides, usual.strides, strict=True))
