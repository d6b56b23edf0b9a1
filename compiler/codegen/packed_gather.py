"""Generates the kernel for the `PackedGather` primitive, a lookup in a quantised embedding table, for every target."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from compiler.codegen.epilogue import as_matrices
from compiler.codegen.gather import clamped_index
from compiler.codegen.kernel import Size
from compiler.codegen.language import Index, Val, lane_numbers, unravel
from compiler.codegen.memory import Span
from compiler.codegen.operands import Operand, Workers
from compiler.codegen.packed_weights import PackedWeights
from compiler.dtypes import FLOAT32, INT32
from compiler.graph.view import View


@dataclass(frozen=True)
class PackedGatherKernel:
    """Dequantises rows of a table. A job takes `lanes` levels of one word. An index out of range is clamped."""

    jobs: Size
    row_sizes: tuple[Index, ...]
    pieces: Size  # the jobs of one row
    lanes: int
    table: PackedWeights
    entries: Size
    indices: Operand
    output: Operand

    def run(self, job: Val) -> None:
        *coordinates, piece = unravel(job, (*self.row_sizes, self.pieces))
        table, packing, first = self.table, self.table.packing, piece * self.lanes
        index = clamped_index(self.indices.at(coordinates).load(Span()), self.entries)
        panel, row = index // table.panel, index % table.panel
        shifts = (lane_numbers(self.lanes) + (first % table.levels_per_word).to(INT32)) * packing.bits
        levels = table.words(panel, first // table.levels_per_word)[row] >> shifts & (1 << packing.bits) - 1
        scale, zero = table.parameters(panel, first // packing.block, Span(row))
        centred = levels.to(FLOAT32) - (packing.middle if zero is None else zero.to(FLOAT32))
        self.output.at(coordinates).store(Span(first, self.lanes), centred * scale)


def packed_gather_kernel(
    table: PackedWeights, entries: int, indices: View, output: View, workers: Workers
) -> PackedGatherKernel:
    lanes = math.gcd(table.levels_per_word, output.shape[-1], workers.lanes_for([output]))
    spread = replace(indices, shape=output.shape, strides=(*indices.strides, 0))
    row_sizes, (picks,), target = as_matrices([spread], output)
    jobs, pieces = Size(output.size // lanes), Size(output.shape[-1] // lanes)
    return PackedGatherKernel(jobs, row_sizes, pieces, lanes, table, Size(entries), picks, target)
