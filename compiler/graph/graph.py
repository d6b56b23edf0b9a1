"""Defines the values, nodes and graph of the IR."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from compiler.dtypes import BFLOAT16, FLOATS
from compiler.graph.formula import Formula
from compiler.graph.primitives import Conv, MatMul, Primitive, Shape, ViewPrimitive
from compiler.graph.view import View


@dataclass(eq=False)
class Value:
    """A tensor of fixed shape. A constant has `data`; `choose_layouts` gives every other value a `view`."""

    shape: Shape
    dtype: np.dtype
    data: np.ndarray | None = None
    name: str = ""  # in the ONNX file, if it has one there
    view: View | None = None
    quantised: QuantisedTensor | None = None  # its 8-bit source, if it is the result of a DequantizeLinear
    parts: Sequence[Value] = ()  # the model's values that it holds, if a pass merged or reshaped them
    bounds_check: IndexRange | None = None  # set if it holds the flags of a bounds check against this range

    @staticmethod
    def of(data: np.ndarray) -> Value:
        return Value(data.shape, data.dtype, data)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_bfloat16_pairs(self) -> bool:
        """Whether AVX-512 BF16 can take it as a product's weights. The element past an odd depth might be a NaN."""
        return self.dtype == BFLOAT16 and self.shape[-2] % 2 == 0


class QuantisedTensor(NamedTuple):
    """A tensor as integers with the zero point subtracted, and their scale, which has the same rank."""

    values: Value
    scale: np.ndarray


class IndexRange(NamedTuple):
    lowest: int
    highest: int
    node: str  # the name of the model's node that takes the indices
    problem: str  # how an error describes an index outside the range


class CalibrationStats(NamedTuple):
    """The statistics of a layer's input over the calibration samples."""

    low: float
    high: float
    means: np.ndarray  # along the axis that the layer sums over


class Origin(NamedTuple):
    """A node of the ONNX file, by which profiles and errors name what the compiler made of it."""

    position: int
    name: str


@dataclass(eq=False)
class Node:
    """One primitive. With an `epilogue`, the output is that formula of the primitive's result and the `extras`."""

    op: Primitive
    inputs: list[Value]
    output: Value
    origins: frozenset[Origin]  # the ONNX nodes whose work it does
    epilogue: Formula | None = None
    extras: list[Value] = field(default_factory=list)
    calibration: CalibrationStats | None = None
    needs_float32: bool = False  # whether a product's operands may be outside the range of the 16-bit type

    @property
    def reads(self) -> list[Value]:
        return self.inputs + self.extras

    @property
    def is_dense_layer(self) -> bool:
        """Whether it multiplies several rows of floats by a constant matrix."""
        if not isinstance(self.op, MatMul):
            return False
        rows, weights = self.inputs
        return weights.data is not None and weights.rank == 2 and rows.dtype in FLOATS and rows.size > rows.shape[-1]

    @property
    def is_depthwise(self) -> bool:
        """Whether a depthwise kernel can run this node. Those kernels cannot skip zero-filled weights."""
        if not isinstance(self.op, Conv) or self.op.real_taps:
            return False
        return 1 < self.op.groups == self.inputs[0].shape[1] == self.output.shape[1]


def merge_parts(*nodes: Node) -> list[Value]:
    """Return the model's values that these nodes compute."""
    return [part for node in nodes for part in node.output.parts or [node.output]]


def merge_origins(*nodes: Node) -> frozenset[Origin]:
    return frozenset(origin for node in nodes for origin in node.origins)


@dataclass
class Graph:
    """A model's inputs, outputs and nodes. `nodes` are in topological order."""

    inputs: dict[str, Value]
    outputs: dict[str, Value]
    nodes: list[Node]
    has_layouts: bool = False  # whether `choose_layouts` has run

    def producers(self) -> dict[Value, Node]:
        return {node.output: node for node in self.nodes}

    def readers(self) -> defaultdict[Value, set[Node | None]]:
        """Return the nodes that read each value. None stands for the caller, who reads the graph's outputs."""
        readers: defaultdict[Value, set[Node | None]] = defaultdict(set)
        for node in self.nodes:
            for value in node.reads:
                readers[value].add(node)
        for value in self.outputs.values():
            readers[value].add(None)
        return readers

    def sole_readers(self) -> dict[Value, Node]:
        """Return the reader of each value that has exactly one and is no output, so fusion may keep it in registers."""
        sole = {value: next(iter(nodes)) for value, nodes in self.readers().items() if len(nodes) == 1}
        return {value: node for value, node in sole.items() if node}

    def roots(self) -> dict[Value, Value]:
        """Return, for the output of each view node, the value at the start of its chain of views."""
        roots: dict[Value, Value] = {}
        for node in self.nodes:
            if isinstance(node.op, ViewPrimitive):
                roots[node.output] = roots.get(node.inputs[0], node.inputs[0])
        return roots

    def copy(self, outputs: dict[str, Value]) -> Graph:
        """Return a copy with other outputs, which passes can change without touching this graph."""
        values = [*self.inputs.values(), *(value for node in self.nodes for value in (*node.reads, node.output))]
        clone = {value: replace(value, quantised=None) for value in values}.__getitem__
        nodes = [
            replace(
                node, inputs=[*map(clone, node.inputs)], output=clone(node.output), extras=[*map(clone, node.extras)]
            )
            for node in self.nodes
        ]
        inputs, outputs = ({name: clone(value) for name, value in ports.items()} for ports in (self.inputs, outputs))
        return Graph(inputs, outputs, nodes)

    def remove(self, nodes: set[Node]) -> None:
        self.nodes = [node for node in self.nodes if node not in nodes]
