"""Finds the range of a dynamically quantised tensor in one sweep, which all of a CPU's threads share.

DynamicQuantizeLinear reduces the whole tensor twice, on one thread, to its lowest and its highest value, with zero
among them. Both reductions now read the few `Extremes` of the tensor instead. It assumes that nothing is fused yet.
"""

from compiler.dtypes import FLOAT32
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Extremes, Map
from compiler.target import Target

BOUNDS = [Formula.trace(lambda x, op=op: x.reduce(op).apply(op, 0), [FLOAT32]) for op in ("min", "max")]


def fuse_extremes(graph: Graph, target: Target) -> None:
    if target.name != "cpu":
        return
    nodes, extremes = list[Node](), dict[Value, Value]()
    for node in graph.nodes:
        if isinstance(node.op, Map) and node.op.formula in BOUNDS and node.output.size == 1:
            (x,) = node.inputs
            if x.dtype == FLOAT32 and x.rank:
                if x not in extremes:
                    extremes[x] = Value((*[1] * (x.rank - 1), 2 * target.processors), FLOAT32)
                    nodes.append(Node(Extremes(), [x], extremes[x], node.origins))
                node.op, node.inputs = Map(node.op.formula, extremes[x].shape, (x.rank - 1,)), [extremes[x]]
        nodes.append(node)
    graph.nodes = nodes
