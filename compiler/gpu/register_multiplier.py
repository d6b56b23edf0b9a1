"""Multiplies operands that a warp holds in its registers, with plain multiply-adds.

This is the inner step of the packed product and the GEMV. cuda/mma_multiplier.py and rocm/matrix_instructions.py
override it with matrix instructions. A sum does not depend on the order of its terms, so a lane may supply any elements
of the depth, as long as its inputs and its weights agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compiler.codegen.language import Val, as_index, constant
from compiler.dtypes import FLOAT32
from compiler.gpu.machine import gpu
from compiler.gpu.unpacking import GROUP


class Role(NamedTuple):
    """The row of the inputs and the columns of the weights that a lane supplies, and in which part of the depth."""

    row: Val
    columns: Sequence[Val]
    part: Val


class Total(NamedTuple):
    row: Val
    column: Val
    value: Val


@dataclass(frozen=True)
class RegisterMultiplier:
    """Computes a block of `rows` x `columns` sums. Each call adds `width` terms from each of `parts` lanes."""

    warp: int

    @property
    def rows(self) -> int:
        return 1

    @property
    def columns(self) -> int:
        return self.warp // self.parts

    @property
    def parts(self) -> int:
        """Four lanes read 64 consecutive bytes of a column, which is two whole sectors."""
        return 4

    @property
    def width(self) -> int:
        return GROUP

    @property
    def sums_per_lane(self) -> int:
        return max(self.rows * self.columns // self.warp, 1)

    def role(self) -> Role:
        lane = gpu().thread_index() % self.warp
        return Role(as_index(0), [lane // self.parts], lane % self.parts)

    def zeros(self) -> Val:
        return constant(0, FLOAT32).broadcast(self.sums_per_lane)

    def add_products(self, sums: Val, inputs: Val, weights: Sequence[Val]) -> Val:
        """Adds the lane's inputs times its weights, which are one vector for each of its columns."""
        return sum(map(Val.__mul__, inputs.split(), weights[0].split()), sums)

    def totals(self, sums: Val) -> list[Total]:
        """Returns the lane's finished sums and their places in the block. Several lanes may hold the same one."""
        for distance in 1, 2:
            sums = sums + gpu().shuffle_xor(sums, distance)
        row, (column,), _ = self.role()
        return [Total(row, column, sums)]
