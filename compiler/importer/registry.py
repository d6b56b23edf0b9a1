"""The table of ONNX operators.

An operator is a function of the builder, its inputs by position and its attributes by keyword. An attribute that
the function does not name is refused, so none can be ignored by accident.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir

from compiler.dtypes import SUPPORTED
from compiler.graph.graph import Value

Lowering = Callable[..., Value | Sequence[Value]]
OPERATORS: dict[str, Lowering] = {}


def operator(name: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        OPERATORS[name] = function
        return function

    return register


def element_type(code: int) -> np.dtype:
    onnx_type = onnx_ir.DataType(code)
    if onnx_type == onnx_ir.DataType.UNDEFINED or onnx_type.numpy() not in SUPPORTED:
        raise NotImplementedError(f"the element type {onnx_type.name}")
    return onnx_type.numpy()
