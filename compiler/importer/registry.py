"""Registers the function that lowers each ONNX operator.

Such a function takes the builder, then the node's inputs by position and its attributes as keyword-only parameters. A
node with an attribute that the function does not name is refused, so none can be ignored by accident.

ONNX has no schema for onnxruntime's contrib operators, so there the function's signature is the schema: an input is
optional if its annotation allows None, and an attribute's annotation is `int`, `float`, `str` or a sequence of one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import onnx_ir

from compiler.dtypes import SUPPORTED
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.importer.builder import require
from compiler.importer.weight_only import QuantisedMatrix


@dataclass(frozen=True)
class TensorSequence:
    """An ONNX sequence, whose length is known at compile time."""

    items: tuple[Value, ...]
    dtype: np.dtype

    def __post_init__(self) -> None:
        types = {self.dtype, *(item.dtype for item in self.items)}
        require(len(types) == 1, f"its sequence would mix {' and '.join(sorted(map(str, types)))}")


Integers = Sequence[int]
Lowered = Value | TensorSequence
Body = Callable[..., list[Lowered]]  # an attribute that holds a graph: lowers it for these inputs
Result = Lowered | QuantisedMatrix
Lowering = Callable[..., Result | Sequence[Result | None]]  # None for an output that it does not compute
OPERATORS: dict[str, Lowering] = {}  # by qualified name
MICROSOFT = "com.microsoft"  # the domain of onnxruntime's contrib operators
_Function = TypeVar("_Function", bound=Lowering)


def qualified_name(domain: str, op_type: str) -> str:
    """Return a name such as `com.microsoft.FastGelu`. ONNX's own domain has no prefix."""
    return f"{domain}.{op_type}" if domain else op_type


def operator(*names: str, domain: str = "") -> Callable[[_Function], _Function]:
    """Register the decorated function as the lowering of these operators, by default ONNX's own."""

    def register(function: _Function) -> _Function:
        OPERATORS.update({qualified_name(domain, name): function for name in names})
        return function

    return register


def register_formulas(table: Mapping[str, Callable[..., Term]]) -> None:
    """Register operators that are one elementwise formula each, with no attributes."""

    def plain(function: Callable[..., Term]) -> Lowering:
        return lambda b, *inputs: b.map(function, *inputs)

    OPERATORS.update({name: plain(function) for name, function in table.items()})


def require_tensors(results: Sequence[Lowered]) -> list[Value]:
    """Return a subgraph's results, after checking that none is a sequence."""
    found = [result for result in results if isinstance(result, Value)]
    require(len(found) == len(results), "its body gives a sequence where a tensor is needed")
    return found


def element_type(code: int) -> np.dtype:
    onnx_type = onnx_ir.DataType(code)
    if onnx_type == onnx_ir.DataType.UNDEFINED or onnx_type.numpy() not in SUPPORTED:
        raise NotImplementedError(f"the element type {onnx_type.name}")
    return onnx_type.numpy()
