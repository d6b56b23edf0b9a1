"""Operators that work on each element alone."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from compiler.dtypes import FLOAT64, FLOATS
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, require
from compiler.importer.registry import OPERATORS, Lowering, element_type, operator


def _sigmoid(x: Term) -> Term:
    return 1 / ((-x).apply("exp") + 1)


def _clamp(x: Term, low: float, high: float) -> Term:
    return x.apply("max", low).apply("min", high)


def _real(op: str) -> Callable[[Term], Term]:
    def function(x: Term) -> Term:
        if x.dtype not in FLOATS:
            raise NotImplementedError(f"{x.dtype} inputs")
        return x.apply(op)

    return function


FORMULAS: dict[str, Callable[..., Term]] = {
    "Abs": lambda x: x.apply("abs"),
    "Add": lambda a, b: a + b,
    "And": lambda a, b: a.apply("and", b),
    "Ceil": _real("ceil"),
    "Cos": _real("cos"),
    "Div": lambda a, b: a / b,
    "Equal": lambda a, b: a.apply("eq", b),
    "Erf": _real("erf"),
    "Exp": _real("exp"),
    "Floor": _real("floor"),
    "Greater": lambda a, b: b < a,
    "GreaterOrEqual": lambda a, b: b.apply("le", a),
    "HardSwish": lambda x: x * _clamp(x * (1 / 6) + 0.5, 0, 1),
    "IsNaN": lambda x: x.apply("eq", x).apply("not"),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a.apply("le", b),
    "Log": _real("log"),
    "Max": lambda *xs: reduce(lambda a, b: a.apply("max", b), xs),
    "Min": lambda *xs: reduce(lambda a, b: a.apply("min", b), xs),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Not": lambda x: x.apply("not"),
    "Or": lambda a, b: a.apply("or", b),
    "PRelu": lambda x, slope: (x < 0).where(x * slope, x),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: x.apply("max", 0),
    "Round": _real("rint"),
    "Sigmoid": _sigmoid,
    "Sin": _real("sin"),
    "Sqrt": _real("sqrt"),
    "Sub": lambda a, b: a - b,
    "Sum": lambda *xs: reduce(lambda a, b: a + b, xs),
    "Tanh": _real("tanh"),
    "Where": lambda condition, yes, no: condition.where(yes, no),
    "Xor": lambda a, b: a.apply("xor", b),
}


def _plain(function: Callable[..., Term]) -> Lowering:
    return lambda b, *inputs: b.map(function, *inputs)


OPERATORS.update({name: _plain(function) for name, function in FORMULAS.items()})


@operator("Identity")
def identity(b: Builder, x: Value, /) -> Value:
    return x


@operator("Dropout")
def dropout(
    b: Builder,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    /,
    *,
    ratio: float = 0,
    seed: int = 0,
) -> list[Value]:
    if training and b.known(training, "training mode").any():
        raise NotImplementedError("training mode")
    return [x, Value.of(np.broadcast_to(np.ones((), bool if b.opset >= 10 else x.dtype), x.shape))]


@operator("Cast")
def cast(b: Builder, x: Value, /, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = element_type(to)  # `saturate` and `round_mode` concern the 8-bit floats alone, which this refuses
    return x if x.dtype == dtype else b.map(lambda x: x.cast(dtype), x, dtype=dtype)


@operator("Clip")
def clip(
    b: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    /,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    for op, bound, attribute in ("max", low, min), ("min", high, max):
        if attribute is not None:
            bound = Value.of(np.array(attribute, np.float32 if x.dtype != FLOAT64 else x.dtype))
        if bound:
            x = b.map(lambda x, bound, op=op: x.apply(op, bound), x, bound)
    return x


@operator("Pow")
def power(b: Builder, x: Value, exponent: Value, /) -> Value:
    def function(x: Term, exponent: Term) -> Term:
        if exponent.op == "constant" and exponent.value in (1, 2, 3, 4):
            return reduce(lambda a, b: a * b, [x] * int(exponent.value))
        real = x.dtype if x.dtype in FLOATS else FLOAT64
        return x.cast(real).apply("pow", exponent.cast(real)).cast(x.dtype)

    return b.map(function, x, exponent, dtype=x.dtype)


@operator("LeakyRelu")
def leaky_relu(b: Builder, x: Value, /, *, alpha: float = 0.01) -> Value:
    return b.map(lambda x: (x < 0).where(x * alpha, x), x)


@operator("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, /, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.map(lambda x: _clamp(x * alpha + beta, 0, 1), x)


@operator("Gelu")
def gelu(b: Builder, x: Value, /, *, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f"approximate={approximate!r} is neither 'none' nor 'tanh'")

    def function(x: Term) -> Term:
        if approximate == "tanh":
            return x * _sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
        return x * 0.5 * ((x * math.sqrt(0.5)).apply("erf") + 1)

    return b.map(function, x)
