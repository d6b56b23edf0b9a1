"""Places the bounds checks that make an out-of-range index an error, wherever the index comes from.

Kernels clamp their indices, so that none reads outside its buffer. The importer adds a check beside each operator that
takes indices. If they are an input of the model, the host checks them before the run. Otherwise the check's flags
become a hidden output, which the host reads after the run.
"""

from dataclasses import dataclass

import numpy as np

from compiler.graph.evaluate import evaluate
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import ViewPrimitive
from compiler.runtime.executable import IndexBounds


@dataclass(frozen=True)
class IndexChecks:
    of_inputs: dict[str, list[IndexBounds]]
    of_outputs: dict[str, IndexBounds]  # by the name of each hidden output


def place_index_checks(graph: Graph) -> IndexChecks:
    """Add the hidden outputs to the graph.

    The checks of inputs, and repeats of an earlier check, are left unused, for `drop_unused` to remove.
    """
    producers, roots = graph.producers(), graph.roots()
    inputs = {value: name for name, value in graph.inputs.items()}
    checks = IndexChecks({name: [] for name in graph.inputs}, {})
    placed = set()
    for node in graph.nodes:
        if not (check := node.output.bounds_check) or (node.inputs[0], check.lowest, check.highest) in placed:
            continue
        placed.add((node.inputs[0], check.lowest, check.highest))
        if name := inputs.get(roots.get(node.inputs[0], node.inputs[0])):
            checks.of_inputs[name].append(IndexBounds(*check, _viewed_positions(node.inputs[0], producers)))
        else:
            name = f"(index check {len(checks.of_outputs) + 1}, of {check.node})"
            graph.outputs[name], checks.of_outputs[name] = node.output, IndexBounds(*check)
    return checks


def _viewed_positions(view: Value, producers: dict[Value, Node]) -> np.ndarray | None:
    """Return the row-major positions in an input of the elements that a view of it covers, or None for all of them."""
    chain = []
    while node := producers.get(view):
        assert isinstance(node.op, ViewPrimitive)
        chain.append(node)
        view = node.inputs[0]
    positions = np.arange(view.size).reshape(view.shape)
    for node in reversed(chain):
        positions = evaluate(node.op, [positions], node.output.shape, positions.dtype)
    shown = np.unique(positions)
    return shown if shown.size < view.size else None
