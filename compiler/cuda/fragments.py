"""Applies the epilogue to tensor-core accumulator fragments, and stores them with coalesced vector writes.

A fragment gives each thread two adjacent columns of every eight, and storing those would use only a fraction of each
memory transaction. The right operand's columns are therefore permuted beforehand, so that each thread holds whole
vectors of the output and four threads hold four adjacent ones. The epilogue then reads and writes whole 32-byte sectors
straight from registers, without staging them in shared memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from compiler.codegen.direct_convolution import DirectConvolution, is_finite
from compiler.codegen.epilogue import Epilogue
from compiler.codegen.language import Index, Val, as_index, loop, minimum, select, unravel, vector, when
from compiler.codegen.memory import Span
from compiler.cuda import ptx
from compiler.cuda.channel_map import ChannelMap
from compiler.cuda.row_statistics import RowStatistics, RowSums
from compiler.gpu.machine import gpu

COLUMN_GROUP = 32  # the permutation keeps each column within its group of this many
LOOKAHEAD = 32  # the extras are loaded this many sums ahead of their use
Column = TypeVar("Column", Val, np.ndarray)
Fragment = Sequence[Val]  # a thread's four sums of a 16 x 8 block


def permuted_column(position: Column, lanes: int, adjacent: int = 2) -> Column:
    """Returns the output column at this position of a fragment, in which a thread has this many adjacent elements."""
    thread, own = position // adjacent % 4, position // (4 * adjacent) * adjacent + position % adjacent
    return (own // lanes * 4 + thread) * lanes + own % lanes


def as_fragments(sums: list[Val]) -> list[list[Val]]:
    return [sums[i : i + 4] for i in range(0, len(sums), 4)]


def _own_rows(top: Val) -> list[Val]:
    return [top + gpu().thread_index() % ptx.WARP // 4 + 8 * half for half in range(2)]


@dataclass(frozen=True)
class FragmentEpilogue:
    epilogue: Epilogue
    rows: Index
    columns: Index
    lanes: int  # 16 bytes of the output, unless the tensors are not aligned for that
    ragged: bool = True  # whether a tile can reach past the last column
    line: tuple[Index, Index] | None = None  # (padded width, width): rows past the width of a line are dropped
    direct: DirectConvolution | None = None  # the fallback, if the compiler inserted zeros into the weights
    statistics: tuple[RowStatistics, ...] = ()  # they give the formula's last inputs
    row_sums: RowSums | None = None
    handover: ChannelMap | None = None  # makes the next product's input from the results, in a back-to-back GEMM
    is_stored: bool = True  # not if only that product reads the results

    @property
    def has_many_column_operands(self) -> bool:
        """Whether the registers have no room for all of a tile's biases and gains."""
        return self.epilogue.is_full_size.count(False) + bool(self.statistics) + bool(self.row_sums) > 1

    def load_statistics(self, top: Val) -> list[list[Val]]:
        """Returns the statistics of the thread's two rows, for `store`."""
        rows = [self._output_row(row)[0] for row in _own_rows(top)]
        return [[value for each in self.statistics for value in each.load(row, self.rows)] for row in rows]

    def prefetch(self, top: Val, left: Val, width: int) -> None:
        """Prefetches a warp's 16 rows of residuals into L2, so that they are there when its sums are ready."""
        lane = gpu().thread_index() % ptx.WARP
        for operand in self.epilogue.row(self._output_row(top + lane % 16)[0]).streamed:
            line = 128 // operand.start.dtype.itemsize
            for first in range(0, width, 2 * line):
                column = left + minimum(lane // 16 * line + first, width - 1)
                (operand.start + minimum(column, as_index(self.columns) - 1)).prefetch()

    def store(
        self,
        fragments: Sequence[Fragment],
        top: Val,
        left: Val,
        origin: tuple[Index, Index] = (0, 0),
        seconds: Sequence[Fragment] = (),
        statistics: Sequence[Sequence[Val]] = ((), ()),
    ) -> list[list[Val]]:
        """Applies the epilogue to a warp's 16 rows and stores them. Returns the vectors that each row hands over.

        `origin` is where this GEMM starts in the output. `seconds` are a second product's sums, and the first extra.
        """
        column = left + gpu().thread_index() % 4 * self.lanes
        room, places = as_index(self.columns) - column, [*map(self._output_row, _own_rows(top))]
        epilogues = [self.epilogue.row(row + origin[0]).from_column(column + origin[1]) for row, _ in places]
        # A non-finite input reaches every column of its row, so testing one column is enough.
        are_finite = [is_finite(fragments[0][2 * half]) for half in range(2)] if self.direct else []
        pending, row_sums, handed = [], [list[Val](), list[Val]()], [list[Val](), list[Val]()]
        for first in range(0, 2 * len(fragments), self.lanes):
            span = Span(minimum(room - self.lanes, 4 * first) if self.ragged else 4 * first, self.lanes)
            for half, (_, has_row) in enumerate(places):
                sums, *second = (
                    vector([each[i // 2][2 * half + i % 2] for i in range(first, first + self.lanes)])
                    for each in filter(None, (fragments, seconds))
                )
                exists = has_row & (room > 4 * first) if self.ragged else has_row
                extras = [*second, *epilogues[half].load_extras(span), *statistics[half]]
                pending.append((half, span, exists, sums, extras))
            is_last = first + self.lanes == 2 * len(fragments)
            while len(pending) > (0 if is_last else LOOKAHEAD // self.lanes):
                half, span, exists, sums, extras = pending.pop(0)
                output, result = epilogues[half].output, epilogues[half].apply(sums, extras)
                if self.is_stored:
                    ptx.store_if(exists, output.start + as_index(span.start) * output.step, result)
                if self.handover:
                    constants = self.handover.load_constants(Span(column + span.start, self.lanes))
                    handed[half].append(self.handover.apply(result, constants))
                if self.row_sums:
                    own = self.row_sums.of(result)
                    row_sums[half].append(select(exists, own, 0) if self.ragged else own)
        if self.row_sums:
            first_group, count = left // COLUMN_GROUP, 8 * len(fragments) // COLUMN_GROUP
            groups = first_group, minimum(first_group + count, as_index(self.columns) // COLUMN_GROUP)
            for row, (total, *others) in zip(_own_rows(top), row_sums, strict=True):
                self.row_sums.store(sum(others, total), row, self.rows, groups, count)
        if are_finite:
            with when(~(are_finite[0] & are_finite[1])):
                self._store_directly(are_finite, 2 * len(fragments), top, left, origin)
        return handed

    def _store_directly(
        self, are_finite: Sequence[Val], count: int, top: Val, left: Val, origin: tuple[Index, Index]
    ) -> None:
        """Recomputes the thread's `count` columns by direct convolution, in whichever of its two rows is not finite."""
        assert self.direct
        lane = gpu().thread_index() % ptx.WARP
        for position in loop(0, 2 * count):
            half, own = unravel(position, (2, count))
            row, has_row = self._output_row(top + lane // 4 + 8 * half)
            column = left + (own // self.lanes * 4 + lane % 4) * self.lanes + own % self.lanes
            with when(has_row & (column < self.columns) & ~select(half > 0, are_finite[1], are_finite[0])):
                row, column = row + origin[0], column + origin[1]
                self.epilogue.row(row).finish(Span(column), self.direct.sums(row, column))

    def _output_row(self, row: Val) -> tuple[Val, Val]:
        """Maps a row of the GEMM to a row of the output that is safe to read, and says whether to store it."""
        if not self.line:
            return minimum(row, as_index(self.rows) - 1), row < self.rows
        line, x = unravel(row, (0, self.line[0]))
        row = line * self.line[1] + x
        return minimum(row, as_index(self.rows) - 1), (row < self.rows) & (x < self.line[1])
