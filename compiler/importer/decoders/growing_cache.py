"""Moves a decoder whose `present` is its `past` concatenated with the new tokens onto a cache of fixed capacity."""

from collections.abc import Mapping

from compiler.dtypes import INT32
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import CacheWrite, Concat, Map
from compiler.importer.decoders.attention_match import AttentionMatcher
from compiler.importer.decoders.signature import LENGTH_AXIS
from compiler.runtime.decoder import MASK, START, TOKENS


def use_fixed_cache(graph: Graph, presents: Mapping[str, str], capacity: int) -> None:
    """Turn each concatenation into a write at the new input `START`, and each attention into one over the cache.

    The mask is no input afterwards. Raises NotImplementedError if anything else reads it, or a past or a present.
    """
    producers = graph.producers()
    joins = {past: _join(past, graph, producers.get(graph.outputs[present])) for past, present in presents.items()}
    attentions = AttentionMatcher(graph, {join.output for join in joins.values()}).find_all()

    start, length, tokens = Value((1,), INT32, name=START), Value((1,), INT32), graph.inputs[TOKENS].size
    add_tokens = Map(Formula.trace(lambda start: start + tokens, [INT32]), (1,))
    nodes = [Node(add_tokens, [start], length, next(iter(joins.values())).origins), *graph.nodes]
    stale = {graph.inputs.pop(MASK): MASK} if MASK in graph.inputs else {}
    caches, graph.inputs[START] = {}, start
    for name, join in joins.items():
        (past, update), present = join.inputs, join.output
        stale |= {past: name, present: presents[name]}
        shape = (*past.shape[:LENGTH_AXIS], capacity, past.shape[-1])
        graph.inputs[name] = Value(shape, past.dtype, name=name)
        graph.outputs[presents[name]] = caches[present] = Value(shape, past.dtype, name=presents[name])
        join.op, join.inputs, join.output = CacheWrite(), [graph.inputs[name], update, start], caches[present]
    for found in attentions:
        found.last.inputs = [found.queries, caches[found.keys], caches[found.values], start, length]
        found.last.op, found.last.origins = found.op, found.origins
    graph.nodes = _needed(nodes, graph, stale)


def _join(past: str, graph: Graph, node: Node | None) -> Node:
    """Check that the node appends one position for each new token to the past."""
    appends = node and node.op == Concat(LENGTH_AXIS) and node.inputs[:-1] == [graph.inputs[past]]
    if node and appends and node.inputs[-1].shape[LENGTH_AXIS] == graph.inputs[TOKENS].size:
        return node
    raise NotImplementedError(f"The model's cache {past!r} does not grow by appending the new tokens to it")


def _needed(nodes: list[Node], graph: Graph, stale: dict[Value, str]) -> list[Node]:
    """Keep what the outputs and the remaining index checks need. `stale` names the values that no longer exist."""
    for node in nodes:
        if source := next((stale[value] for value in node.reads if value in stale), None):
            stale[node.output] = source
    needed = {*graph.outputs.values(), *(x.output for x in nodes if x.output.bounds_check and x.output not in stale)}
    for node in reversed(nodes):
        if node.output in needed:
            needed.update(node.reads)
    for node in nodes:
        if node.output in needed and node.output in stale:
            raise NotImplementedError(
                f"The model's node {min(node.origins).name!r} reads {stale[node.output]!r} other than for plain "
                "causal attention, so it cannot run on a cache of fixed capacity"
            )
    return [node for node in nodes if node.output in needed]
