"""Passes sums along the rows of a GEMM's output, such as a normalisation's, to the epilogues of later GEMMs.

A row spans several tiles, so its sums are left in parts, as [column group, row, term], and each reader adds the parts
up in a fixed order. A tile leaves its sums in its first group and zeros in its others, so that the layout does not
depend on the tile that autotuning chooses. As in an accumulator fragment, four threads share two rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.codegen.formulas import compute
from compiler.codegen.kernel import Address, Size
from compiler.codegen.language import Index, Val, constant, minimum, select, vector
from compiler.codegen.memory import Pointer, Span
from compiler.cuda import ptx
from compiler.dtypes import FLOAT32
from compiler.gpu.machine import gpu
from compiler.graph.formula import Formula
from compiler.graph.view import View

QUAD = 4


@dataclass(frozen=True)
class RowSums:
    """Writes the parts."""

    terms: tuple[Formula, ...]  # each gives what is summed, from an element
    parts: Pointer

    def of(self, values: Val) -> Val:
        """Returns each term's sum over a vector of one row."""
        summed = (compute(term, lambda _: values).broadcast(values.lanes).split() for term in self.terms)
        return vector([sum(others, first) for first, *others in summed])

    def store(self, sums: Val, row: Val, rows: Index, groups: tuple[Val, Val], most_groups: int) -> None:
        """Takes a thread's sums over some groups of a row, given as the first and the one after the last."""
        total, (first, end) = _across_quad(sums), groups
        for turn in range(0, most_groups, QUAD):
            group = first + gpu().thread_index() % QUAD + turn
            part = select(group.equals(first), total, 0)
            ptx.store_if((row < rows) & (group < end), self.parts + (group * rows + row) * len(self.terms), part)


@dataclass(frozen=True)
class RowStatistics:
    """Reads the parts."""

    formulas: tuple[Formula, ...]  # each gives a statistic, from the sums of the terms
    terms: int
    groups: int
    parts: Pointer

    @staticmethod
    def of(formulas: Sequence[Formula], parts: View) -> RowStatistics:
        groups, _, terms = parts.shape
        return RowStatistics(tuple(formulas), terms, groups, Address(parts))

    def load(self, row: Val, rows: Index) -> Sequence[Val]:
        total = constant(0, FLOAT32).broadcast(self.terms)
        for turn in range(0, self.groups, QUAD):
            group, is_ragged = gpu().thread_index() % QUAD + turn, turn + QUAD > self.groups
            safe = minimum(group, self.groups - 1) if is_ragged else group
            part = self.parts.load(Span((safe * rows + row) * self.terms, self.terms))
            total = total + (select(group < self.groups, part, 0) if is_ragged else part)
        sums = _across_quad(total).split()
        return [compute(formula, sums.__getitem__) for formula in self.formulas]


@dataclass(frozen=True)
class FinishStatistics:
    """A kernel that reads the parts once, for GEMMs that would read them again for each of many tiles."""

    jobs: Size  # whole warps
    statistics: RowStatistics
    rows: Size
    outputs: tuple[Pointer, ...]

    def run(self, job: Val) -> None:
        row = minimum(job // QUAD, self.rows - 1)
        for output, value in zip(self.outputs, self.statistics.load(row, self.rows), strict=True):
            ptx.store_if((job % QUAD).equals(0), output + row, value)


def _across_quad(sums: Val) -> Val:
    return vector([ptx.across_quad(Val.__add__, each) for each in sums.split()])
