"""Implements the portable kernels' multipliers with AMD's matrix instructions: MFMA on CDNA, and WMMA on RDNA.

Each instruction adds A times B to a 16 x 16 block D. Lane n supplies part of row n % 16 of A and of column n % 16 of B,
and receives part of that column of D. The kernels need adjacent elements of a row, so they compute the transposed
product, with their right operand as A.

A sum does not depend on which part of the depth a lane supplies, as long as A and B agree. Each lane therefore loads a
whole 16-byte chunk and feeds several instructions from it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from compiler.codegen.half_floats import as_llvm_halves
from compiler.codegen.language import Val, call, unravel
from compiler.codegen.memory import Span
from compiler.dtypes import BFLOAT16, FLOAT16, FLOAT32
from compiler.gpu.machine import CHUNK, gpu
from compiler.gpu.register_multiplier import RegisterMultiplier, Role, Total
from compiler.gpu.shared_tiles import SharedTile
from compiler.gpu.warp_multiplier import BLOCK_COLUMNS, Accumulators, WarpMultiplier


@dataclass(frozen=True)
class MatrixInstruction(WarpMultiplier):
    intrinsic: str  # its name in LLVM, after "llvm.amdgcn."
    depth: int
    width: int  # elements of each operand per lane. If that is the whole depth, both half-waves supply them
    alternates: bool = False  # whether D's rows alternate between the half-waves, instead of eight each

    @property
    def rows(self) -> int:
        return 16

    def add_products(self, sums: Accumulators, left: SharedTile, right: SharedTile, depth: int) -> None:
        parts, lane = self.depth // self.width, gpu().thread_index() % self.warp
        count = max(self.width, math.gcd(CHUNK // left.start.dtype.itemsize, depth // parts))
        row, own = lane % self.rows, lane // self.rows % parts * count
        column = row % 2 * self.run + row // 2 if self.alternates else row
        for first in range(0, depth, parts * count):
            lefts = [left.at(row + i * self.rows, own).load_raw(Span(first, count)) for i in range(len(sums))]
            for j, totals in enumerate(zip(*sums, strict=True)):
                values = right.at(column + j * BLOCK_COLUMNS, own).load_raw(Span(first, count))
                for start in range(0, count, self.width):
                    for total, others in zip(totals, lefts, strict=True):
                        total.set(self.issue(values, others, start, total.get()))

    def _operand(self, values: Val, start: int) -> Any:
        part = values.part(start, self.width)
        return as_llvm_halves(part) if part.dtype == FLOAT16 else part.llvm

    def issue(self, weights: Val, inputs: Val, start: int, sums: Val) -> Val:
        """Adds one instruction's products, of the `width` elements from `start` on."""
        a, b = self._operand(weights, start), self._operand(inputs, start)
        no_broadcasts = [ir.IntType(32)(0)] * 3 if self.intrinsic.startswith("mfma") else []
        return Val(call(f"llvm.amdgcn.{self.intrinsic}", sums.llvm.type, a, b, sums.llvm, *no_broadcasts), FLOAT32)


@dataclass(frozen=True)
class MatrixMultiplier(RegisterMultiplier):
    instruction: MatrixInstruction

    @property
    def rows(self) -> int:
        return self.instruction.rows

    @property
    def columns(self) -> int:
        return BLOCK_COLUMNS

    @property
    def parts(self) -> int:
        return self.instruction.depth // self.instruction.width

    @property
    def width(self) -> int:
        return max(super().width, self.instruction.width)

    def role(self) -> Role:
        part, row = unravel(gpu().thread_index() % self.warp, (0, self.rows))
        column = row % 2 * self.instruction.run + row // 2 if self.instruction.alternates else row
        return Role(row, [column], part % self.parts)

    def add_products(self, sums: Val, inputs: Val, weights: Sequence[Val]) -> Val:
        for start in range(0, self.width, self.instruction.width):
            sums = self.instruction.issue(weights[0], inputs, start, sums)
        return sums

    def totals(self, sums: Val) -> list[Total]:
        row, column = self.instruction.thread_origin()
        return [Total(row, column + i, value) for i, value in enumerate(sums.split())]


_CDNA1 = {
    FLOAT32: MatrixInstruction(64, "mfma.f32.16x16x4f32", 4, 1),
    FLOAT16: MatrixInstruction(64, "mfma.f32.16x16x16f16", 16, 4),
    BFLOAT16: MatrixInstruction(64, "mfma.f32.16x16x8bf16", 8, 2),
}
_CDNA2 = _CDNA1 | {BFLOAT16: MatrixInstruction(64, "mfma.f32.16x16x16bf16.1k", 16, 4)}
INSTRUCTIONS = {  # by family, and then by the operands' type
    "CDNA1": _CDNA1,
    "CDNA2": _CDNA2,
    "CDNA3": _CDNA2,
    "CDNA4": _CDNA2,
    "RDNA3": {
        FLOAT16: MatrixInstruction(32, "wmma.f32.16x16x16.f16.v8f32.v16f16", 16, 16, alternates=True),
        BFLOAT16: MatrixInstruction(32, "wmma.f32.16x16x16.bf16.v8f32.v16i16", 16, 16, alternates=True),
    },
    "RDNA4": {
        FLOAT16: MatrixInstruction(32, "wmma.f32.16x16x16.f16.v8f32.v8f16", 16, 8),
        BFLOAT16: MatrixInstruction(32, "wmma.f32.16x16x16.bf16.v8f32.v8i16", 16, 8),
    },
}
