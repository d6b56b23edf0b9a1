"""Finds what a product's kernel can take over from the nodes before it: a second product, and a prologue.

The second product is one that only the epilogue reads. It is the gate of a gated linear unit (GLU), such as SwiGLU, or
the projection shortcut of a residual block. A prologue is a map, such as a normalisation, whose result is one row that
only the products read. Few kernels can do either, so this works on views while the graph is scheduled, and is no pass.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from compiler.codegen.buffer_uses import BufferUses
from compiler.codegen.schedule import EpilogueParts, epilogue_of, view_of
from compiler.dtypes import FLOAT32, FLOATS, INT32
from compiler.gpu.unpacking import GROUP
from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Graph, Node, Value, merge_origins, merge_parts
from compiler.graph.primitives import Conv, Map, MatMul, PackedMatMul
from compiler.graph.view import View

# Two sets of sums make the tiles smaller, which pays only where a convolution is bound by memory.
MIN_SHORTCUT_RESULTS, MIN_SHORTCUT_CHANNELS, MAX_SHORTCUT_CHANNELS = 1 << 21, 32, 512


@dataclass(frozen=True)
class FusedProduct:
    last: Node
    second: Node | None = None
    prologue: Node | None = None
    channel_map: Node | None = None  # the map that makes many rows, if a GEMM applies it to each as it loads them
    followers: tuple[Node, ...] = ()  # in a back-to-back GEMM: perhaps a map of the result, and then the next product
    is_stored: bool = True  # not if only the followers read the result

    @property
    def products(self) -> list[Node]:
        return [self.last, self.second] if self.second else [self.last]

    @property
    def absorbed(self) -> list[Node]:
        return [node for node in (self.prologue, self.channel_map, self.second, *self.followers) if node]

    @property
    def node(self) -> Node:
        """The node that the kernel is known by."""
        output = replace(self.last.output, parts=merge_parts(self.last, *self.followers))
        return replace(self.last, output=output, origins=merge_origins(self.last, *self.absorbed))

    def epilogue(self) -> EpilogueParts:
        """Returns what `epilogue_of` does. The formula starts with an input for the sums of each product."""
        formula, views = epilogue_of(self.last)
        if not self.second:
            return formula, views
        inner, (*inner_extras, result) = epilogue_of(self.second)
        *extras, output = views
        kept = [view for view in extras if view != result]

        def both(own: Term, other: Term, *terms: Term) -> Term:
            second, others = inner(other, *terms[len(kept) :]), iter(terms)
            return formula(own, *(second if view == result else next(others) for view in extras))

        sums = [FLOAT32 if node.inputs[0].dtype in FLOATS else INT32 for node in self.products]
        return Formula.trace(both, [*sums, *(x.dtype for x in (*kept, *inner_extras))]), [*kept, *inner_extras, output]

    def row(self) -> tuple[Formula, list[View]]:
        """Returns the prologue's formula, and its inputs as vectors."""
        assert self.prologue and isinstance(self.prologue.op, Map)
        views = _as_vectors(self.prologue)
        assert views
        return self.prologue.op.formula, views


def find_fused_products(graph: Graph) -> list[FusedProduct]:
    """Returns the products of constant weights, each with all that it could take over."""
    private_producer = BufferUses(graph).private_producer
    found: dict[Node, FusedProduct] = {}
    for node in graph.nodes:
        if not (_is_layer(node) or _is_shortcut(node)):
            continue
        producers = [other for extra in node.extras if (other := private_producer(extra)) and _is(extra, other)]
        second = next((x for x in producers if x in found and not found[x].second and _can_pair(node, x)), None)
        if second:
            del found[second]
        producer = private_producer(node.inputs[0], 2 if second else 1)
        found[node] = FusedProduct(node, second, producer if producer and _is_prologue(producer, node) else None)
    return [*found.values()]


def _is(value: Value, producer: Node) -> bool:
    return value.view == producer.output.view


def _is_layer(node: Node) -> bool:
    if not isinstance(node.op, MatMul | PackedMatMul):
        return False
    x, weights = node.inputs[:2]
    is_matrix = weights.data is not None and weights.rank == 2 and weights.dtype.kind != "i"
    return is_matrix and x.data is None and x.dtype in FLOATS


def _is_shortcut(node: Node) -> bool:
    if not isinstance(node.op, Conv) or node.op.groups > 1 or node.op.real_taps:
        return False
    window, channels = node.op.window, node.inputs[0].shape[1]
    is_pointwise = (window.sizes, window.pads) == ((1, 1), (0, 0)) and max(window.strides) <= 2
    is_bound_by_memory = MIN_SHORTCUT_CHANNELS <= channels <= MAX_SHORTCUT_CHANNELS
    return is_pointwise and is_bound_by_memory and node.output.size >= MIN_SHORTCUT_RESULTS


def _can_pair(a: Node, b: Node) -> bool:
    def traits(node: Node) -> list[object]:
        if isinstance(node.op, Conv):
            return [node.output.shape, node.inputs[1].dtype]
        return [node.op, node.inputs[0].view, node.needs_float32, *((x.shape, x.dtype) for x in node.inputs[1:])]

    return traits(a) == traits(b)


def _is_prologue(producer: Node, product: Node) -> bool:
    op, row = producer.op, view_of(product.inputs[0])
    if not (isinstance(op, Map) and op.formula.dtype == FLOAT32 and op.space == producer.output.shape and op.space):
        return False
    is_one_row = row.shape[-1] == row.size == op.space[-1] == producer.output.size and row.size % GROUP == 0
    is_same_row = row.strides[-1] == 1 and row.offset == view_of(producer.output).offset
    return is_one_row and is_same_row and (not op.axes or len(op.space) - 1 in op.axes) and bool(_as_vectors(producer))


def _as_vectors(node: Node) -> list[View] | None:
    """Returns the inputs of a map over one row, if each is whole, aligned groups or a single number."""
    views = [view_of(value).expand(node.output.shape).axes(-1, None) for value in node.inputs]
    fits = all(view.strides == (0,) or (view.strides == (1,) and view.offset % GROUP == 0) for view in views)
    return views if fits else None
