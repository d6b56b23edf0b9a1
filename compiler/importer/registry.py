"""The table of ONNX operators.

An operator is a function of the builder, its inputs by position and its attributes by keyword. An attribute that
the function does not name is refused, so none can be ignored by accident.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir

from compiler.dtypes import SUPPORTED
from compiler.graph.formula import Term
from compiler.graph.graph import Value

Integers = Sequence[int]
Body = Callable[..., list[Value]]  # an attribute that holds a graph: lowers it for these inputs
Lowering = Callable[..., Value | Sequence[Value]]
OPERATORS: dict[str, Lowering] = {}


def operator(*names: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def formulas(table: Mapping[str, Callable[..., Term]]) -> None:
    """Register operators that are one elementwise formula each, with no attributes."""

    def plain(function: Callable[..., Term]) -> Lowering:
        return lambda b, *inputs: b.map(function, *inputs)

    OPERATORS.update({name: plain(function) for name, function in table.items()})


def element_type(code: int) -> np.dtype:
    onnx_type = onnx_ir.DataType(code)
    if onnx_type == onnx_ir.DataType.UNDEFINED or onnx_type.numpy() not in SUPPORTED:
        raise NotImplementedError(f"the element type {onnx_type.name}")
    return onnx_type.numpy()
