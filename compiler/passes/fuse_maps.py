"""Producer-consumer (vertical) fusion: merges a map into its only reader, so that its result stays in registers.

`fuse_elementwise` runs first, which lets a matrix product take a whole chain as its epilogue. `fuse_reductions` runs
later on what is left, and makes one kernel of a normalisation that the model spells out in small operators.
"""

from collections.abc import Callable

from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Graph, Node, merge_origins
from compiler.graph.primitives import Map, Shape
from compiler.target import Target

MAX_INPUTS = 12  # each takes registers for its address
MAX_INSTRUCTIONS = 96

Domain = tuple[Shape, Shape]  # a map's space and axes


def fuse_elementwise(graph: Graph, target: Target) -> None:
    _fuse(graph, _elementwise_domain)


def fuse_reductions(graph: Graph, target: Target) -> None:
    while _fuse(graph, _reduction_domain):  # a map that has taken in a reduction may now suit its own reader
        pass


def _elementwise_domain(first: Map, second: Map) -> Domain | None:
    return (second.space, ()) if not first.axes and not second.axes and first.space == second.space else None


def _reduction_domain(first: Map, second: Map) -> Domain | None:
    """Return the fused map's domain, if both maps run over the same rows: at every element, or once for each row."""
    rows = first if first.axes else second
    once_a_row = tuple(1 if axis in rows.axes else size for axis, size in enumerate(rows.space))
    allowed = [(rows.space, rows.axes), (rows.space, ()), (once_a_row, ())]
    return allowed[0] if rows.axes and all((op.space, op.axes) in allowed for op in (first, second)) else None


def _fuse(graph: Graph, joint_domain: Callable[[Map, Map], Domain | None]) -> bool:
    """Fuse every pair that has a joint domain, and return whether there was any."""
    producers, readers = graph.producers(), graph.readers()
    merged: set[Node] = set()

    def absorb_one(node: Node) -> bool:
        for value in node.inputs:
            first = producers.get(value)
            if not (first and isinstance(first.op, Map) and isinstance(node.op, Map) and readers[value] == {node}):
                continue
            if (domain := joint_domain(first.op, node.op)) and absorb(first, node, domain):
                merged.add(first)
                for source in first.inputs:
                    readers[source].discard(first)
                    readers[source].add(node)
                return True
        return False

    for node in reversed(graph.nodes):  # from the end, so that both branches of a fork join before the fork is met
        while node not in merged and absorb_one(node):
            pass
    graph.remove(merged)
    return bool(merged)


def absorb(first: Node, second: Node, domain: Domain) -> bool:
    """Make `second` do the work of both, unless that is too much for one kernel."""
    assert isinstance(first.op, Map) and isinstance(second.op, Map)
    inner, outer = first.op.formula, second.op.formula
    inputs = list(dict.fromkeys(value for value in first.inputs + second.inputs if value is not first.output))
    if len(inputs) > MAX_INPUTS or len(inner.instructions) + len(outer.instructions) > MAX_INSTRUCTIONS:
        return False

    def both(*terms: Term) -> Term:
        term_of = dict(zip(inputs, terms, strict=True))
        term_of[first.output] = inner(*(term_of[value] for value in first.inputs))
        return outer(*(term_of[value] for value in second.inputs))

    second.op = Map(Formula.trace(both, [value.dtype for value in inputs]), *domain)
    second.inputs, second.origins = inputs, merge_origins(first, second)
    return True
