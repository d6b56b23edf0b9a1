"""Generates the kernel for the `CacheWrite` primitive, for every target."""

from __future__ import annotations

import math
from dataclasses import dataclass

from compiler.codegen.kernel import Size, sizes
from compiler.codegen.language import Index, Val, machine, unravel, when
from compiler.codegen.maps import VectorisedAxis
from compiler.codegen.memory import Span
from compiler.codegen.operands import Operand, Workers
from compiler.dtypes import INT64
from compiler.graph.view import View


@dataclass(frozen=True)
class CacheWriteKernel:
    """Copies each token's row to its position in the cache, and touches no other element.

    A position outside the cache is skipped. A separate index check reports it, if the model forbids it.
    """

    jobs: Size
    row_sizes: tuple[Index, ...]  # batch, heads and tokens
    update: Operand
    starts: Operand
    cache: Operand
    row: VectorisedAxis
    capacity: Size
    # The cache again, as a declared read: what an earlier kernel writes there must come first, since it stays.
    earlier_contents: Operand

    def run(self, job: Val) -> None:
        sequence, head, token, piece = unravel(job, (*self.row_sizes, self.row.pieces))
        position = self.starts.load(Span(sequence)).to(INT64) + token.to(INT64)
        with when(position.is_within(self.capacity)):
            source = self.update.at([sequence, head, token])
            target = self.cache.at([sequence, head, position.to(machine().index)])
            for span in self.row.spans(piece):
                target.store(span, source.load(span))


def cache_write_kernel(update: View, starts: View, cache: View, workers: Workers) -> CacheWriteKernel:
    row = VectorisedAxis.of([update, cache], workers)
    return CacheWriteKernel(
        jobs=Size(math.prod(update.shape[:-1]) * row.piece_count),
        row_sizes=sizes(update.shape[:-1]),
        update=Operand.of(update),
        starts=Operand.of(starts),
        cache=Operand.of_output(cache),
        row=row,
        capacity=Size(cache.shape[2]),
        earlier_contents=Operand.of(cache),
    )
