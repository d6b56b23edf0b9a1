"""Values, nodes and graphs."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from compiler.graph.formula import Formula
from compiler.graph.primitives import Conv, Primitive, Shape, ViewPrimitive
from compiler.graph.view import View


@dataclass(eq=False)
class Value:
    """A tensor of fixed shape. A constant has `data`; the layout pass gives every other one a `view`."""

    shape: Shape
    dtype: np.dtype
    data: np.ndarray | None = None
    name: str = ""  # in the ONNX file, if it has one there
    view: View | None = None

    @staticmethod
    def of(data: np.ndarray) -> Value:
        return Value(data.shape, data.dtype, data)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Origin(NamedTuple):
    """A node of the ONNX file."""

    position: int
    name: str


@dataclass(eq=False)
class Node:
    """One primitive. With an `epilogue`, the output is that formula of the primitive's result and the `extras`."""

    op: Primitive
    inputs: list[Value]
    output: Value
    origins: frozenset[Origin]  # what it stands for
    epilogue: Formula | None = None
    extras: list[Value] = field(default_factory=list)

    @property
    def reads(self) -> list[Value]:
        return self.inputs + self.extras

    @property
    def is_depthwise(self) -> bool:
        return isinstance(self.op, Conv) and 1 < self.op.groups == self.inputs[0].shape[1] == self.output.shape[1]


def merge_origins(*nodes: Node) -> frozenset[Origin]:
    return frozenset(origin for node in nodes for origin in node.origins)


@dataclass
class Graph:
    """`nodes` are in an order in which they can run."""

    inputs: dict[str, Value]
    outputs: dict[str, Value]
    nodes: list[Node]

    def producers(self) -> dict[Value, Node]:
        return {node.output: node for node in self.nodes}

    def readers(self) -> defaultdict[Value, set[Node | None]]:
        """Who reads each value. None stands for the caller, who reads the outputs."""
        readers: defaultdict[Value, set[Node | None]] = defaultdict(set)
        for node in self.nodes:
            for value in node.reads:
                readers[value].add(node)
        for value in self.outputs.values():
            readers[value].add(None)
        return readers

    def sole_readers(self) -> dict[Value, Node]:
        """The values that one node reads and nobody else, so that a fusion may keep them out of memory."""
        sole = {value: next(iter(nodes)) for value, nodes in self.readers().items() if len(nodes) == 1}
        return {value: node for value, node in sole.items() if node}

    def roots(self) -> dict[Value, Value]:
        """For each view, the value whose elements it shows."""
        roots: dict[Value, Value] = {}
        for node in self.nodes:
            if isinstance(node.op, ViewPrimitive):
                roots[node.output] = roots.get(node.inputs[0], node.inputs[0])
        return roots

    def remove(self, nodes: set[Node]) -> None:
        self.nodes = [node for node in self.nodes if node not in nodes]
