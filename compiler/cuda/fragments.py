"""From tensor-core sums to memory.

Tensor cores leave each thread two neighbouring columns of every eight. Storing those would use a quarter of each
access. So the right operand's columns are shuffled within groups of 32, such that a thread's four pairs are eight
neighbouring columns of the output: the epilogue then reads and writes whole 16-byte vectors, straight from registers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.language import Index, Val, as_index, minimum, vector
from compiler.codegen.memory import Span
from compiler.cuda import ptx

GROUP = 32
LOOKAHEAD = 2  # groups whose extras are fetched before they are needed
Column = TypeVar("Column", Val, np.ndarray)
Fragment = Sequence[Val]  # a thread's four sums of a 16 x 8 block


def shuffled(position: Column, group: int = GROUP) -> Column:
    """The output column that the tensor cores compute at this position. A tile of 16 columns has half a group."""
    return (position & -group) + (position & 6) * (group // 8) + ((position & group - 8) >> 2) + (position & 1)


@dataclass(frozen=True)
class Results:
    epilogue: Epilogue
    rows: Index
    columns: Index
    lanes: int  # 8, unless the tensors are not aligned for that
    ragged: bool  # whether a tile can reach past the last column

    def prefetch(self, top: Val, left: Val, width: int) -> None:
        """Ask for a warp's 16 rows of residuals now, so that they are in the cache when its sums are ready."""
        lane = ptx.thread_number() % ptx.WARP
        for operand in self.epilogue.row(minimum(top + lane % 16, as_index(self.rows) - 1)).streamed:
            line = 128 // operand.start.dtype.itemsize
            for first in range(0, width, 2 * line):
                column = left + minimum(lane // 16 * line + first, width - 1)
                (operand.start + minimum(column, as_index(self.columns) - 1)).prefetch()

    def store(self, fragments: Sequence[Fragment], top: Val, left: Val, origin: tuple[Index, Index] = (0, 0)) -> None:
        """Finish a warp's 16 rows. `origin` is where this product starts among the output's rows and columns."""
        lane = ptx.thread_number() % ptx.WARP
        rows = [top + lane // 4 + 8 * half for half in range(2)]
        ends = [self.epilogue.row(minimum(row, as_index(self.rows) - 1) + origin[0]) for row in rows]
        pending, blocks = [], min(len(fragments), GROUP // 8)  # of a group
        for group in range(len(fragments) // blocks):
            for first in range(0, 2 * blocks, self.lanes):
                column = left + lane % 4 * (2 * blocks) + (group * GROUP + first)
                safe = minimum(column, as_index(self.columns) - self.lanes) if self.ragged else column
                span = Span(safe + origin[1], self.lanes)
                for half, (row, end) in enumerate(zip(rows, ends, strict=True)):
                    sums = [fragments[4 * group + i // 2][2 * half + i % 2] for i in range(first, first + self.lanes)]
                    exists = (row < self.rows) & (column < self.columns) if self.ragged else row < self.rows
                    pending.append((end, span, exists, vector(sums), end.fetch(span)))
            is_last = group == len(fragments) // blocks - 1
            while len(pending) > (0 if is_last else LOOKAHEAD * 2):
                end, span, exists, result, extras = pending.pop(0)
                pointer = end.output.start + as_index(span.start) * end.output.step
                ptx.store_if(exists, pointer, end.apply(result, extras))
