"""Keeps the result of a DequantizeLinear of constant weights quantised (weight-only quantisation).

The operators in `PACKING_INPUTS` receive it as a `QuantisedMatrix`, and read it with the packed primitives. For any
other reader, the importer expands it to an ordinary constant.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compiler.dtypes import FLOAT32, INT8, NIBBLES, UINT8, compute_dtype
from compiler.graph.graph import Value
from compiler.importer.builder import Builder
from compiler.importer.packing import PackedMatrix, can_pack, to_bytes, unsigned_levels

PACKING_INPUTS = {("Gather", 0), ("Gemm", 1), ("MatMul", 1), ("Transpose", 0)}  # operators, and positions


@dataclass(eq=False)
class QuantisedMatrix:
    integers: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray
    tile: tuple[int, ...]  # the rows and columns that share one scale and zero point
    dtype: np.dtype  # of the dequantised values
    expand: Callable[[Builder], Value]
    _packed: dict[int, PackedMatrix] = field(default_factory=dict)  # each step of a loop reads the same weights
    _expanded: Value | None = None
    rank = 2

    @staticmethod
    def of(
        x: Value,
        scale: Value,
        zero: Value | None,
        axis: int,
        block: int,
        dtype: np.dtype,
        expand: Callable[[Builder], Value],
    ) -> QuantisedMatrix | None:
        """Take the inputs of a DequantizeLinear. Return None unless they are a well-formed constant matrix."""
        zeros = zero.data if zero else np.zeros(scale.shape, x.dtype)
        if x.data is None or scale.data is None or zeros is None or x.rank != 2 or not x.size or not -2 <= axis < 2:
            return None
        tile = [1, 1] if block and scale.size > 1 else [*x.shape]
        if scale.size > 1:
            tile[axis] = max(block, 1)
        shape = tuple(-(-size // step) for size, step in zip(x.shape, tile, strict=True))
        fits = scale.size == zeros.size == 1 or scale.shape == zeros.shape == (shape if block else (shape[axis],))
        has_types = x.dtype == zeros.dtype in (*NIBBLES, INT8, UINT8) and compute_dtype(scale.dtype) == FLOAT32
        if not (fits and has_types and compute_dtype(dtype) == FLOAT32 and block >= 0):
            return None
        return QuantisedMatrix(x.data, scale.data.reshape(shape), zeros.reshape(shape), tuple(tile), dtype, expand)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.integers.shape

    @property
    def bits(self) -> int:
        return 4 if self.integers.dtype in NIBBLES else 8

    @cached_property
    def transposed(self) -> QuantisedMatrix:
        arrays = self.integers.T, self.scales.T, self.zeros.T
        return QuantisedMatrix(*arrays, self.tile[::-1], self.dtype, lambda b: b.transpose(self.expanded(b), (1, 0)))

    def expanded(self, b: Builder) -> Value:
        self._expanded = self._expanded or self.expand(b)
        return self._expanded

    def packed(self, axis: int) -> PackedMatrix | None:
        """Return the matrix with one row for each position of this axis, or None if its blocks do not allow that."""
        matrix = self.transposed if axis else self
        (rows, depth), (height, block) = matrix.shape, matrix.tile
        if axis not in self._packed and can_pack(depth, block):
            levels, picks = to_bytes(unsigned_levels(matrix.integers, self.bits), self.bits), np.arange(rows) // height
            scales, zeros = matrix.scales[picks], unsigned_levels(matrix.zeros, self.bits)[picks]
            self._packed[axis] = PackedMatrix(levels, scales, zeros, self.bits, block, depth)
        return self._packed.get(axis)
