"""Provides the `Builder` through which operators emit primitives. It checks shapes, because kernels trust them."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from compiler.dtypes import FLOAT32, HALVES, INT32, INTEGERS, QUANTISED_DTYPE, compute_dtype
from compiler.graph.evaluate import Foldable, evaluate
from compiler.graph.formula import Formula, Term, literal
from compiler.graph.graph import Node, Origin, QuantisedTensor, Value
from compiler.graph.primitives import (
    Concat,
    Expand,
    Gather,
    Map,
    MatMul,
    Primitive,
    Reshape,
    Shape,
    Slice,
    Transpose,
)

MAX_ELEMENTS = 2**31 - 1  # GPU kernels index a tensor with 32 bits
MAX_RANK = 16
MAX_UNROLLED_STEPS = 4096  # of a loop or recurrence, which is unrolled
_Result = TypeVar("_Result")


def require(condition: object, problem: str) -> None:
    """Raise ValueError unless the condition holds. The importer adds the node's name to the message."""
    if not condition:
        raise ValueError(problem)


def require_choice(name: str, given: object, choices: Collection[object]) -> None:
    require(given in choices, f"{name}={given!r} is none of {', '.join(map(repr, choices))}")


def check_unroll_limit(count: int) -> None:
    if count > MAX_UNROLLED_STEPS:
        raise NotImplementedError(f"over the limit of {MAX_UNROLLED_STEPS:,} steps")


def check_indices(indices: Value, size: int) -> None:
    require(indices.dtype in INTEGERS, f"its indices are {indices.dtype}")
    if indices.data is not None:
        require(np.all((-size <= indices.data) & (indices.data < size)), f"an index is outside {size} rows")


def check_shape(shape: Shape) -> None:
    require(all(size >= 0 for size in shape), f"the shape {shape} has a negative size")
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
        raise NotImplementedError(
            f"the shape {shape} is over the limit of {MAX_RANK} axes or {MAX_ELEMENTS:,} elements"
        )


def normalise_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def iota(shape: Sequence[int], axis: int) -> Value:
    """Return each element's coordinate along one axis of a shape, as a constant with size 1 along the other axes."""
    check_shape((shape[axis],))
    return Value.of(np.arange(shape[axis]).reshape([size if i == axis else 1 for i, size in enumerate(shape)]))


class Builder:
    """Collects the graph's nodes. A primitive whose inputs are all constants is folded at once."""

    def __init__(self, inputs: dict[str, Value]) -> None:
        self.nodes: list[Node] = []
        self.origin = Origin(0, "")  # the ONNX node being lowered,
        self.output_count = 1  # the number of its outputs,
        self.opset = 0  # and its opset
        self._shared: dict[tuple[Hashable, ...], Any] = {}
        self._sources = {value: frozenset([name]) for name, value in inputs.items()}

    def emit(self, op: Primitive, inputs: Sequence[Value], shape: Sequence[int], dtype: np.dtype) -> Value:
        shape = tuple(map(int, shape))
        check_shape(shape)
        if 0 in shape:
            return Value.of(np.zeros(shape, dtype))
        known = [value.data for value in inputs if value.data is not None]
        if len(known) == len(inputs) and isinstance(op, Foldable):
            return Value.of(evaluate(op, known, shape, dtype))
        if any(value.size == 0 for value in inputs):
            if not isinstance(op, Map | MatMul):
                raise NotImplementedError("an empty input")
            # A reduction over an empty axis does not depend on any input's data.
            return Value.of(evaluate(op, [np.zeros(value.shape, value.dtype) for value in inputs], shape, dtype))
        output = Value(shape, dtype)
        self.nodes.append(Node(op, list(inputs), output, frozenset([self.origin])))
        self._sources[output] = frozenset().union(*(self._sources.get(value, ()) for value in inputs))
        return output

    def shared(self, make: Callable[..., _Result], *arguments: Hashable) -> _Result:
        """Return `make(self, *arguments)`, which runs only for the first node that asks, such as the first layer.

        CSE would miss these repeats, since it does not see through views.
        """
        if (key := (make, *arguments)) not in self._shared:
            self._shared[key] = make(self, *arguments)
        return self._shared[key]

    def known(self, value: Value, role: str) -> np.ndarray:
        """Return the data of a value that must be a compile-time constant. `role` names it in the error otherwise."""
        if value.data is None:
            names = ", ".join(map(repr, sorted(self._sources[value])))
            if not names:
                raise NotImplementedError(f"its {role} comes from a layer that only runs with the model")
            raise NotImplementedError(f"its {role} depends on the input {names}; fix that input with `constants`")
        return value.data

    def integers(self, value: Value | Sequence[int], role: str) -> list[int]:
        """Return a constant list, which older opsets give as an attribute and newer ones as an input."""
        return [int(i) for i in (self.known(value, role).ravel() if isinstance(value, Value) else value)]

    def integer(self, value: Value, role: str) -> int:
        require(value.size == 1, f"its {role} is not one number")
        return self.integers(value, role)[0]

    def map(
        self,
        function: Callable[..., Term],
        *inputs: Value,
        dtype: np.dtype | None = None,
        axes: Sequence[int] = (),
        reduced: bool = False,
    ) -> Value:
        """Apply `function` elementwise, with broadcasting.

        Its reductions run along `axes`, and a `reduced` output has size 1 there.
        """
        space = np.broadcast_shapes(*(value.shape for value in inputs))
        check_shape(space)
        # Scalars become literals of the formula, so that passes and code generation can see them.
        scalars = {value: value.data.item() for value in inputs if value.data is not None and value.size == 1}
        tensors = list(dict.fromkeys(value for value in inputs if value not in scalars))

        def with_literals(*terms: Term) -> Term:
            term_of = {value: literal(number, value.dtype) for value, number in scalars.items()}
            term_of.update(zip(tensors, terms, strict=True))
            return function(*(term_of[value] for value in inputs))

        formula = Formula.trace(with_literals, [value.dtype for value in tensors])
        if dtype is None:
            dtype = next(
                (value.dtype for value in inputs if compute_dtype(value.dtype) == formula.dtype), formula.dtype
            )
        shape = [1 if reduced and axis in axes else size for axis, size in enumerate(space)]
        return self.emit(Map(formula, space, tuple(sorted(axes))), tensors, shape, dtype)

    def reduce(
        self,
        function: Callable[..., Term],
        *inputs: Value,
        axes: Sequence[int],
        keep: bool = False,
        dtype: np.dtype | None = None,
    ) -> Value:
        """Apply a function that gives one result along `axes`. With `keep`, those axes stay, with size 1."""
        if not axes:  # each element is reduced alone
            columns = [self.reshape(x, (*x.shape, 1)) for x in inputs]
            return self.reduce(function, *columns, axes=[max(x.rank for x in inputs)], dtype=dtype)
        result = self.map(function, *inputs, dtype=dtype, axes=axes, reduced=True)
        return result if keep else self.reshape(result, [n for axis, n in enumerate(result.shape) if axis not in axes])

    def cast(self, x: Value, dtype: np.dtype) -> Value:
        return x if x.dtype == dtype else self.map(lambda x: x.cast(dtype), x, dtype=dtype)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        require(math.prod(shape) == x.size, f"the shape {x.shape} cannot become {tuple(shape)}")
        return x if tuple(shape) == x.shape else self.emit(Reshape(), [x], shape, x.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        require(sorted(order) == list(range(x.rank)), f"{list(order)} is not an order of {x.rank} axes")
        if list(order) == sorted(order):
            return x
        result = self.emit(Transpose(tuple(order)), [x], [x.shape[axis] for axis in order], x.dtype)
        if x.quantised and x.data is not None:
            result.quantised = QuantisedTensor(
                self.transpose(x.quantised.values, order), x.quantised.scale.transpose(order)
            )
        return result

    def move(self, x: Value, axis: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(normalise_axis(destination, x.rank), order.pop(normalise_axis(axis, x.rank)))
        return self.transpose(x, order)

    def along(self, vector: Value, axis: int, x: Value) -> Value:
        """Reshape a vector so that it broadcasts along one axis of `x`."""
        return self.reshape(vector, [x.shape[axis]] + [1] * (x.rank - axis - 1))

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        shape = np.broadcast_shapes(x.shape, tuple(shape))
        return x if shape == x.shape else self.emit(Expand(), [x], shape, x.dtype)

    def slice(self, x: Value, picks: dict[int, range]) -> Value:
        """Keep the picked positions of some axes, and all of the others."""
        ranges = [picks.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        op = Slice(tuple(r.start for r in ranges), tuple(r.step if len(r) > 1 else 1 for r in ranges))
        is_whole = ranges == [*map(range, x.shape)]
        return x if is_whole else self.emit(op, [x], [len(r) for r in ranges], x.dtype)

    def pick(self, x: Value, axis: int, index: int) -> Value:
        """Select one position of an axis, and drop that axis."""
        return self.gather(x, Value.of(np.array(index)), normalise_axis(axis, x.rank))

    def pad(self, x: Value, axis: int, before: int, after: int, fill: Value | float) -> Value:
        """Pad one axis with `fill`. A negative amount crops instead."""
        length = x.shape[axis] + before + after
        require(length >= 0, f"pads of {before} and {after} leave less than nothing of {x.shape}")
        kept = self.slice(x, {axis: range(max(-before, 0), x.shape[axis] + min(after, 0))})
        filler = fill if isinstance(fill, Value) else Value.of(np.array(fill, x.dtype))
        first = min(max(before, 0), length)
        head, tail = (
            self.expand(filler, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
            for size in (first, length - first - kept.shape[axis])
        )
        return self.concat([head, kept, tail], axis)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        kinds = {(part.dtype, part.shape[:axis], part.shape[axis + 1 :], part.rank) for part in parts}
        require(len(kinds) == 1, f"the shapes {[part.shape for part in parts]} or their types do not match")
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        filled = [part for part in parts if part.size]
        return filled[0] if len(filled) == 1 else self.emit(Concat(axis), filled, shape, parts[0].dtype)

    def gather(self, table: Value, indices: Value, axis: int) -> Value:
        size = table.shape[axis]
        check_indices(indices, size)
        shape = table.shape[:axis] + indices.shape + table.shape[axis + 1 :]
        if indices.data is not None and indices.size == 1:
            index = int(indices.data.item()) % size
            return self.reshape(self.slice(table, {axis: range(index, index + 1)}), shape)
        return self.emit(Gather(axis), [table, indices], shape, table.dtype)

    def matmul(self, a: Value, b: Value) -> Value:
        require(a.shape[-1] == b.shape[-2], f"the shapes {a.shape} and {b.shape} cannot be multiplied")
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        if (dtype := product_dtype(a, b)) is not None:
            return self.emit(MatMul(), [a, b], (*batch, a.shape[-2], b.shape[-1]), dtype)
        rows, columns = self.reshape(a, (*a.shape, 1)), self.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        return self.reduce(lambda a, b: (a * b).reduce("add"), rows, columns, axes=[len(batch) + 1])


def product_dtype(a: Value, b: Value) -> np.dtype | None:
    """Return the type of a matrix kernel's result for these operands, or None if no matrix kernel takes them."""
    require(a.dtype == b.dtype, "its inputs have different types")
    return INT32 if a.dtype == QUANTISED_DTYPE else a.dtype if a.dtype in (FLOAT32, *HALVES) else None
