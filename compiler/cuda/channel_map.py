"""An elementwise map whose other operands are constants for each channel, such as a batch normalisation and its ReLU.

The WGMMA kernels apply one to a product's left operand, in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler.codegen.formulas import compute
from compiler.codegen.language import Val
from compiler.codegen.memory import Span
from compiler.codegen.operands import Operand
from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Node, Value
from compiler.graph.primitives import Map
from compiler.graph.view import View


@dataclass(frozen=True)
class ChannelMap:
    formula: Formula  # its inputs are the element, followed by the constants
    constants: tuple[Operand, ...]
    dtype: np.dtype  # of the result

    @staticmethod
    def of(node: Node, axis: int) -> ChannelMap:
        """Takes a node for which `mapped_value` finds one."""
        op, source = node.op, mapped_value(node, axis)
        assert isinstance(op, Map) and source
        constants = _constants(node, axis)

        def reordered(element: Term, *others: Term) -> Term:
            rest = iter(others)
            return op.formula(*(element if value.data is None else next(rest) for value in node.inputs))

        formula = Formula.trace(reordered, [source.dtype, *(view.dtype for view in constants)])
        return ChannelMap(formula, tuple(Operand.of(view.axes(-1, None)) for view in constants), node.output.dtype)

    @staticmethod
    def identity(dtype: np.dtype) -> ChannelMap:
        return ChannelMap(Formula.copy(dtype), (), dtype)

    def load_constants(self, channels: Span) -> list[Val]:
        return [each.load(channels) for each in self.constants]

    def apply(self, elements: Val, constants: Sequence[Val]) -> Val:
        return compute(self.formula, [elements, *constants].__getitem__).broadcast(elements.lanes).to(self.dtype)


def mapped_value(node: Node, axis: int) -> Value | None:
    """Returns the node's only variable, if it is a map of that and of constants that vary only along this axis."""
    variables = {value.view: value for value in node.inputs if value.data is None}
    if not isinstance(node.op, Map) or node.op.axes or len(variables) != 1:
        return None
    (source,) = variables.values()
    is_by_channel = source.rank > 1 and not any(any(view.strides[:-1]) for view in _constants(node, axis))
    return source if is_by_channel and source.shape == node.output.shape else None


def _constants(node: Node, axis: int) -> list[View]:
    return [View.of(x.data).expand(node.output.shape).move_last(axis) for x in node.inputs if x.data is not None]
