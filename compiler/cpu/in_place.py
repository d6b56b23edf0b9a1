"""Lets a pointwise convolution write its output over its residual, if nothing reads that afterwards.

Such a layer is shallow, so memory bounds it, and this way it moves one image through the caches instead of two. Its
GEMM reads each element of the residual once, just before it writes the same element of the output.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from compiler.codegen.schedule import view_of
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Conv
from compiler.graph.view import Buffer, View


def overwrite_residuals(graph: Graph, producers: Mapping[Node, Node]) -> None:
    """Moves such outputs into their residuals' buffers. Each of the `producers` runs with the node that absorbs it."""
    ports = {view_of(value).buffer for value in (*graph.inputs.values(), *graph.outputs.values())}
    uses = defaultdict[Buffer, list[tuple[Node, Value]]](list)  # in the order in which the nodes run
    fused = set(producers.values())
    for node in graph.nodes:
        if node not in fused:
            for value in (*(producers[node].reads if node in producers else ()), *node.reads, node.output):
                if value.data is None:
                    uses[view_of(value).buffer].append((node, value))
    for node in filter(_is_pointwise, graph.nodes):
        output = view_of(node.output)
        if output.buffer in ports or uses[output.buffer][0][0] is not node:
            continue
        for residual in (view_of(extra) for extra in node.extras if extra.data is None):
            if (
                residual.buffer not in ports
                and _has_same_layout(residual, output)
                and _ends(uses[residual.buffer], node)
            ):
                for _, value in uses[output.buffer]:
                    value.view = replace(view_of(value), buffer=residual.buffer)
                uses[residual.buffer] += uses.pop(output.buffer)
                break


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.groups == 1 and math.prod(node.op.window.sizes) == 1


def _has_same_layout(residual: View, output: View) -> bool:
    is_alike = residual.dtype == output.dtype and residual.buffer.size == output.buffer.size == output.size
    return is_alike and replace(residual, buffer=output.buffer) == output


def _ends(uses: Sequence[tuple[Node, Value]], node: Node) -> bool:
    """Says whether the node makes the last of a buffer's uses, and no other."""
    return [user for user, _ in uses].index(node) == len(uses) - 1
