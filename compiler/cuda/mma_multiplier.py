"""Implements the `RegisterMultiplier` of the packed product and of the GEMV with `mma.sync`.

The instruction multiplies 16 rows by 8 columns. It computes the transposed product here, with the weights as its left
operand, so that a single token wastes as little of it as possible.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.codegen.language import Val, as_index, select, unravel, vector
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


@dataclass(frozen=True)
class DiagonalMultiplier(MmaMultiplier):
    """Multiplies one row by two columns, with every lane in another part of the depth.

    A warp then reads 512 consecutive bytes of a column. Each quad's inputs and weights meet on the diagonal of the
    instruction's result, and the rest of that is dropped.
    """

    @property
    def rows(self) -> int:
        return 1

    @property
    def columns(self) -> int:
        return 2

    @property
    def parts(self) -> int:
        return self.warp

    @property
    def sums_per_lane(self) -> int:
        return 4

    def role(self) -> Role:
        return Role(as_index(0), [as_index(0), as_index(1)], gpu().thread_index() % self.warp)

    def totals(self, sums: Val) -> list[Total]:
        quad, member = unravel(self.role().part, (8, 4))
        values, is_odd = sums.split(), quad % 2 > 0
        # The lane that holds an element of the diagonal takes the first column's, and its neighbour the second's.
        first, second = (select(member.equals(quad // 2), select(is_odd, values[i + 1], values[i]), 0) for i in (0, 2))
        is_second = member % 2 > 0
        total = select(is_second, second, first) + gpu().shuffle_xor(select(is_second, first, second), 1)
        for distance in 2, 4, 8, 16:
            total = total + gpu().shuffle_xor(total, distance)
        return [Total(as_index(0), member % 2, total)]
