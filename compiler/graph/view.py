"""Defines buffers, and strided views of them. Strides and offsets count elements, not bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from compiler.graph.primitives import Shape


@dataclass(eq=False)
class Buffer:
    """A block of device memory. One with `data` is a constant, which is filled when the program loads."""

    size: int
    dtype: np.dtype
    data: np.ndarray | None = None
    is_cold: bool = False  # whether a run reads little or none of its data, so that a CPU need not load it
    holds_blocks: bool = False  # whether it holds one block of a tensor at a time, while its views have the full shape

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class View:
    """A strided tensor in a buffer. An axis of size 1 always has stride 0, so that no code can depend on its stride."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    def __post_init__(self) -> None:
        strides = tuple(stride * (size != 1) for size, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @staticmethod
    def dense(shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> View:
        """Return a view of all of a new buffer. `order` lists the axes from the outermost; the default is row-major."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = size
            size *= shape[axis]
        return View(Buffer(size, dtype), shape, tuple(strides))

    @staticmethod
    def of(data: np.ndarray) -> View:
        """Return a view of a constant. Data that is repeated by broadcasting is stored once."""
        distinct = data[(..., *(slice(None if stride else 1) for stride in data.strides))] if data.size else data
        view = View.dense(distinct.shape, data.dtype)
        view.buffer.data = distinct
        return view.expand(data.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """Its rows and columns, if all axes but the last count as rows."""
        return math.prod(self.shape[:-1]), self.shape[-1]

    @property
    def order(self) -> list[int]:
        """The axes, from the outermost in memory to the innermost."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]) or -math.inf)

    @property
    def is_row_major(self) -> bool:
        return self.strides == View.dense(self.shape, self.dtype).strides

    @property
    def has_contiguous_rows(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def transpose(self, order: Sequence[int]) -> View:
        return replace(self, shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def move_last(self, axis: int) -> View:
        axes = list(range(len(self.shape)))
        moved = axes.pop(axis)
        return self.transpose([*axes, moved])

    def expand(self, shape: Shape) -> View:
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def slice(self, starts: Sequence[int], shape: Shape, steps: Sequence[int] | None = None) -> View:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(stride * step for stride, step in zip(self.strides, steps or [1] * len(shape), strict=True))
        return View(self.buffer, shape, strides, offset)

    def narrow(self, axis: int, start: int, size: int) -> View:
        starts, shape = [0] * len(self.shape), list(self.shape)
        starts[axis], shape[axis] = start, size
        return self.slice(starts, tuple(shape))

    def split(self, axis: int, sizes: Sequence[int]) -> list[View]:
        return [self.narrow(axis, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    def reshape(self, shape: Shape) -> View | None:
        """Return a view of the same elements under another shape, or None if that needs a copy."""
        if not self.size:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        runs = coalesce_axes(self.shape, [self.strides])
        strides = []
        left, stride = 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, (stride,) = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def offsets(self) -> np.ndarray:
        """Return each element's offset from the first, in row-major order."""
        table = np.zeros(1, np.int64)
        for size, stride in zip(self.shape, self.strides, strict=True):
            table = np.add.outer(table, np.arange(size) * stride).ravel()
        return table

    def axes(self, start: int | None, stop: int | None) -> View:
        """Keep only these axes, and fix the others at their first element."""
        return replace(self, shape=self.shape[start:stop], strides=self.strides[start:stop])


def coalesce_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, Shape]]:
    """Merge adjacent axes that are contiguous in all of several views. Return each as (size, stride in each view)."""
    runs: list[tuple[int, Shape]] = []
    for axis, size in enumerate(shape):
        steps = tuple(view[axis] for view in strides)
        if runs and runs[-1][1] == tuple(step * size for step in steps):
            runs[-1] = (runs[-1][0] * size, steps)
        elif size != 1:
            runs.append((size, steps))
    return runs
