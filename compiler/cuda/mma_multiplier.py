"""Implements the packed product's `RegisterMultiplier` with `mma.sync`.

The instruction multiplies 16 rows by 8 columns. It computes the transposed product here, with the weights as its left
operand, so that a single token wastes as little of it as possible.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.codegen.language import Val, vector
from compiler.cuda import ptx
from compiler.dtypes import FLOAT32, INT32
from compiler.gpu.machine import gpu
from compiler.gpu.register_multiplier import RegisterMultiplier, Role, Total


@dataclass(frozen=True)
class MmaMultiplier(RegisterMultiplier, ptx.WarpMma):
    @property
    def rows(self) -> int:
        return 8

    @property
    def columns(self) -> int:
        return 16

    def role(self) -> Role:
        lane = gpu().thread_index() % self.warp
        return Role(lane // 4, [lane // 4, lane // 4 + 8], lane % 4)

    def add_products(self, sums: Val, inputs: Val, weights: Sequence[Val]) -> Val:
        totals, (row, upper, lower) = sums.split(), map(_registers, (inputs, *weights))
        for i in range(0, len(row), 2):
            totals = self._mma(inputs.dtype, [upper[i], lower[i], upper[i + 1], lower[i + 1]], row[i : i + 2], totals)
        return vector(totals)

    def totals(self, sums: Val) -> list[Total]:
        _, columns, part = self.role()
        return [Total(2 * part + i % 2, columns[i // 2], value) for i, value in enumerate(sums.split())]


def _registers(values: Val) -> list[Val]:
    words = values.bitcast_to(INT32).split()
    return [*map(ptx.round_to_tf32, words)] if values.dtype == FLOAT32 else words
