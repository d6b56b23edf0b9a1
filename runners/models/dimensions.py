"""Works out the sizes of a model's symbolic dimensions from the few that are set by name.

The compiler and Pacebot may not import each other, so compiler/importer and runners/models each have this file. A test
keeps the two the same.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import onnx_ir

Axis = int | str | None  # a size, a symbolic dimension's name, or None for an open dimension that has no name
MAX_FORMULA_CHARACTERS = 100
_ARITHMETIC = re.compile(r"[+*/(]| - ")  # a hyphen alone is part of a name, as in "batch-size"
_NEW_TOKENS = re.compile(r"(decoder_)?seq(uence)?(_len(gth)?)?")
_EXAMPLE_TOKENS = 128
_PAST_PLACES = (3, 4)  # among GroupQueryAttention's inputs


def axes(shape: onnx_ir.Shape | None) -> list[Axis]:
    """Read a declared shape. Some exporters write an open dimension as -1."""
    return [(size if size >= 0 else None) if isinstance(size, int) else size.value or None for size in shape or ()]


class Dimensions:
    """The symbolic dimensions of a model's inputs. A derived one has a formula over the others."""

    def __init__(self, inputs: Mapping[str, onnx_ir.Value]) -> None:
        self._axes = {name: axes(value.shape) for name, value in inputs.items()}
        declared = dict.fromkeys(axis for each in self._axes.values() for axis in each if isinstance(axis, str))
        self.formulas = {name: formula for name in declared if (formula := _formula(name, declared))}
        symbols = [symbol for formula in self.formulas.values() for symbol in sorted(formula.free_symbols())]
        self.names = list(dict.fromkeys([*declared, *symbols]))
        self._head_sizes = dict(pair for value in inputs.values() for pair in _head_sizes(value))

    def sizes(self, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """Return every size that follows from `dims`, and from the `shapes` that some inputs are given."""
        shown: defaultdict[Axis, set[int]] = defaultdict(set)
        for name, shape in shapes.items():
            for axis, size in zip(self._axes.get(name, ()), shape, strict=False):
                shown[axis].add(size)
        sizes = self._head_sizes | {name: min(shown[name]) for name in self.names if len(shown[name]) == 1}
        sizes |= dims
        while found := [pair for name in self.formulas if (pair := self._solve(name, sizes))]:
            sizes.update(found)
        return sizes

    def check(self, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
        """Refuse a size that is negative, or that would be ignored."""
        for name, size in dims.items():
            if name not in self.names:
                known = ", ".join(map(repr, self.names)) or "none"
                raise ValueError(f"The model's inputs have no symbolic dimension named {name!r}. They have {known}.")
            if size < 0:
                raise ValueError(f"The dimension {name!r} cannot be {size}. No size can be negative.")
            holders = [each for each in self._axes if name in self._axes[each]]
            if holders and all(each in shapes and size not in shapes[each] for each in holders):
                raise ValueError(
                    f"The dimension {name!r} is set to {size}, but the input {holders[0]!r} is given the shape "
                    f"{list(shapes[holders[0]])}. Drop one of the two."
                )

    def shape(self, name: str, sizes: Mapping[str, int]) -> list[Axis]:
        """Return an input's axes, with a size in place of each name that has one."""
        return [sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in self._axes[name]]

    def to_set(self, inputs: Iterable[str], sizes: Mapping[str, int]) -> dict[str, int | None]:
        """Return the dimensions that would settle these inputs' open ones, each with an example if its name tells."""
        wanted: list[str] = []
        for axis in (axis for name in inputs for axis in self.shape(name, sizes) if isinstance(axis, str)):
            parts = sorted(self.formulas[axis].free_symbols()) if axis in self.formulas else []
            wanted += [part for part in parts if part not in sizes] or [axis]
        return {name: self._example(name) for name in wanted}

    def _example(self, name: str) -> int | None:
        """Suggest one step of decoding for a model that has a past, and otherwise a short text."""
        if not _NEW_TOKENS.fullmatch(name.removeprefix("past_")):
            return None
        return 1 if f"past_{name}" in self.names else _EXAMPLE_TOKENS

    def _solve(self, name: str, sizes: Mapping[str, int]) -> tuple[str, int] | None:
        """Find a derived dimension from its parts, or else the one part that its sum lacks."""
        formula = self.formulas[name]
        missing = formula.free_symbols() - sizes.keys()
        if name not in sizes and not missing and (size := _evaluate(formula, sizes)) is not None:
            return name, size
        if name in sizes and len(missing) == 1:
            (part,) = missing
            size = sizes[name] - (_evaluate(formula, {**sizes, part: 0}) or 0)
            least = 0 if part.startswith("past") else 1  # a past as long as the total is a cache, not a step of 0
            if size >= least and _evaluate(formula, {**sizes, part: size}) == sizes[name]:
                return part, size
        return None


def _formula(name: str, declared: Iterable[str]) -> onnx_ir.SymbolicDim | None:
    """Return how a dimension follows from others, if its name says.

    Optimum writes "past_X + 1" for the past and the new tokens together, however many of those there are.
    """
    found = re.fullmatch(r"total_(\w+)|past_(\w+) \+ 1", name)
    if found and {(new := found[1] or found[2]), f"past_{new}"} <= set(declared):
        name = f"past_{new} + {new}"
    if _ARITHMETIC.search(name) and "**" not in name and len(name) <= MAX_FORMULA_CHARACTERS:
        with suppress(ValueError, TypeError, ArithmeticError):  # then it is a name like any other
            formula = onnx_ir.SymbolicDim(f"floor({name})")
            return formula if formula.free_symbols() else None
    return None


def _head_sizes(value: onnx_ir.Value) -> Iterator[tuple[str, int]]:
    """Yield the name and size of a past's last axis, which onnxruntime-genai leaves open though attention fixes it."""
    for node, place in value.uses():
        if node.op_type == "GroupQueryAttention" and place in _PAST_PLACES and node.outputs:
            heads = node.attributes.get("num_heads")
            match axes(value.shape), axes(node.outputs[0].shape), heads and heads.value:
                case [*_, str(name)], [*_, int(width)], int(count) if count > 0:
                    yield name, width // count


def _evaluate(formula: onnx_ir.SymbolicDim, sizes: Mapping[str, int]) -> int | None:
    with suppress(ValueError, TypeError, ArithmeticError):
        size = formula.evaluate(sizes)
        return size if isinstance(size, int) and size >= 0 else None
    return None
