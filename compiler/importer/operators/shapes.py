"""Lowers the operators that make constants, or that rearrange elements without arithmetic."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from compiler.graph.graph import Value
from compiler.importer.builder import Builder, check_shape, normalise_axis, require, require_choice
from compiler.importer.registry import Integers, operator
from compiler.importer.weight_only import QuantisedMatrix


@operator("Constant")
def constant(
    b: Builder,
    /,
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Integers | None = None,
) -> Value:
    forms = [(value_float, np.float32), (value_floats, np.float32), (value_int, np.int64), (value_ints, np.int64)]
    given = [np.array(data, dtype) for data, dtype in [(value, None), *forms] if data is not None]
    require(len(given) == 1, "it needs exactly one value")
    return Value.of(given[0])


@operator("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, /, *, value: np.ndarray | None = None) -> Value:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return b.expand(Value.of(fill), b.integers(shape, "shape"))


@operator("Range")
def count(b: Builder, start: Value, limit: Value, delta: Value, /, *, stash_type: int = 1) -> Value:
    """Count in float64, which is at least as precise as any `stash_type` asks for."""
    first, last, step = (b.known(value, "length").item() for value in (start, limit, delta))
    require(step != 0 and math.isfinite(last - first), "it never ends")
    length = max(math.ceil((last - first) / step), 0)
    check_shape((length,))
    return Value.of((first + np.arange(length) * step).astype(start.dtype))


@operator("Shape")
def shape_of(b: Builder, x: Value, /, *, start: int = 0, end: int | None = None) -> Value:
    return Value.of(np.array(x.shape[start:end], np.int64))


@operator("Size")
def size_of(b: Builder, x: Value, /) -> Value:
    return Value.of(np.array(x.size, np.int64))


@operator("Reshape")
def reshape(b: Builder, x: Value, shape: Value, /, *, allowzero: int = 0) -> Value:
    sizes = b.integers(shape, "shape")
    if not allowzero:
        require(0 not in sizes[x.rank :], f"the shape {sizes} copies an axis that {x.shape} lacks")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return b.reshape(x, sizes)


@operator("Flatten")
def flatten(b: Builder, x: Value, /, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for {x.rank} dimensions")
    return b.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@operator("Squeeze")
def squeeze(b: Builder, x: Value, axes_input: Value | None = None, /, *, axes: Integers = ()) -> Value:
    dropped = [normalise_axis(axis, x.rank) for axis in b.integers(axes_input or axes, "axes")]
    dropped = dropped or [axis for axis, size in enumerate(x.shape) if size == 1]
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(b: Builder, x: Value, axes_input: Value | None = None, /, *, axes: Integers = ()) -> Value:
    added, shape = b.integers(axes_input or axes, "axes"), list(x.shape)
    for axis in sorted(normalise_axis(axis, x.rank + len(added)) for axis in added):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@operator("Transpose")
def transpose(b: Builder, x: Value | QuantisedMatrix, /, *, perm: Integers | None = None) -> Value | QuantisedMatrix:
    if isinstance(x, QuantisedMatrix):
        return x.transposed if not perm or [*perm] == [1, 0] else b.transpose(x.expanded(b), perm)
    return b.transpose(x, perm or range(x.rank)[::-1])


@operator("Expand")
def expand(b: Builder, x: Value, shape: Value, /) -> Value:
    return b.expand(x, b.integers(shape, "shape"))


@operator("Tile")
def tile(b: Builder, x: Value, repeats: Value, /) -> Value:
    pairs = list(zip(b.integers(repeats, "repeats"), x.shape, strict=True))
    spaced = b.reshape(x, [size for pair in pairs for size in (1, pair[1])])
    return b.reshape(b.expand(spaced, [size for pair in pairs for size in pair]), [math.prod(pair) for pair in pairs])


@operator("Slice")
def slice_(
    b: Builder,
    x: Value,
    starts_input: Value | None = None,
    ends_input: Value | None = None,
    axes_input: Value | None = None,
    steps_input: Value | None = None,
    /,
    *,
    starts: Integers = (),
    ends: Integers = (),
    axes: Integers = (),
) -> Value:
    starts, ends = b.integers(starts_input or starts, "starts"), b.integers(ends_input or ends, "ends")
    axes = b.integers(axes_input or axes or range(len(starts)), "axes")
    steps = b.integers(steps_input or [1] * len(starts), "steps")
    picks = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[normalise_axis(axis, x.rank)]
        picks[axis % x.rank] = range(size)[max(start, -size) : end : step]
    return b.slice(x, picks)


@operator("Split")
def split_(
    b: Builder,
    x: Value,
    sizes_input: Value | None = None,
    /,
    *,
    axis: int = 0,
    split: Integers = (),
    num_outputs: int = 0,
) -> list[Value]:
    axis = normalise_axis(axis, x.rank)
    total, parts = x.shape[axis], num_outputs or b.output_count
    even = -(-total // parts)
    sizes = b.integers(sizes_input or split, "sizes") or [even] * (parts - 1) + [total - even * (parts - 1)]
    require(sum(sizes) == total and min(sizes) >= 0, f"{total} elements cannot be split as {sizes}")
    return [b.slice(x, {axis: range(*ends)}) for ends in pairwise(accumulate(sizes, initial=0))]


@operator("Concat")
def concat(b: Builder, /, *parts: Value, axis: int) -> Value:
    return b.concat(parts, normalise_axis(axis, parts[0].rank))


@operator("DepthToSpace")
def depth_to_space(b: Builder, x: Value, /, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("mode", mode, ("DCR", "CRD"))
    require(x.rank == 4 and blocksize > 0, f"blocks of {blocksize} do not fit {x.shape}")
    (batch, depth, height, width), block = x.shape, (blocksize, blocksize)
    channels = depth // blocksize**2
    if mode == "DCR":
        x = b.transpose(b.reshape(x, (batch, *block, channels, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        x = b.transpose(b.reshape(x, (batch, channels, *block, height, width)), (0, 1, 4, 2, 5, 3))
    return b.reshape(x, (batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, /, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("mode", mode, ("DCR", "CRD"))
    require(x.rank == 4 and blocksize > 0, f"blocks of {blocksize} do not fit {x.shape}")
    batch, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    x = b.reshape(x, (batch, channels, height, blocksize, width, blocksize))
    x = b.transpose(x, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return b.reshape(x, (batch, channels * blocksize**2, height, width))


@operator("Pad")
def pad(
    b: Builder,
    x: Value,
    pads_input: Value | None = None,
    fill: Value | None = None,
    axes_input: Value | None = None,
    /,
    *,
    mode: str = "constant",
    pads: Integers = (),
    value: float = 0,
) -> Value:
    require_choice("mode", mode, ("constant", "edge", "reflect", "wrap"))
    amounts, axes = b.integers(pads_input or pads, "pads"), b.integers(axes_input or range(x.rank), "axes")
    require(len(amounts) == 2 * len(axes), f"it has {len(amounts)} pads for {len(axes)} axes")
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        axis = normalise_axis(axis, x.rank)
        if mode == "constant":
            x = b.pad(x, axis, before, after, b.reshape(fill, []) if fill and fill.size else value)
            continue
        x = b.pad(x, axis, min(before, 0), min(after, 0), 0)
        if max(before, after) > 0:
            check_shape((max(before, 0) + x.shape[axis] + max(after, 0),))
            sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
            x = b.gather(x, Value.of(sources), axis)
    return x
