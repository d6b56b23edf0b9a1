"""A GEMM that scales its operands in blocks, and multiplies them in a faster arithmetic; see block_scaling.py.

A job first scales its block of rows into its thread's scratch memory, as one record for each run and row of tiles. A
run is one block of depth. A record holds its rows' units, then their excesses, then the values as [grain, row, step],
so that a tile reads it as one stream.

A row that cannot be scaled, because it holds an infinity, a NaN, extreme sizes or an outlier that would drown the
rest, gets a unit of NaN. Its sums are then recomputed by plain multiply-adds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from compiler.codegen.formulas import reduce_lanes
from compiler.codegen.kernel import Size
from compiler.codegen.language import Val, Var, as_index, constant, count_lanes, loop, maximum, minimum, select, when
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import spans
from compiler.cpu.block_scaling import BLOCK, GRAIN, SQUARES, ScaledArithmetic
from compiler.cpu.gemm import SLAB_PITCH, Gemm, TileRow
from compiler.cpu.microkernel import MicroKernel, WeightPrefetch, depth_step
from compiler.dtypes import FLOAT32

DROWNED = 2.0**-16  # a lane's share of the squares, beside an activation that is 1,000 times the others
UNIT, EXCESS = 0, 1
HEADER_BYTES = 2 * GRAIN * FLOAT32.itemsize


@dataclass(frozen=True, kw_only=True)
class ScaledGemm(Gemm):
    arithmetic: ScaledArithmetic
    ragged: bool  # whether a run may end within a GRAIN
    factors: Pointer
    blocks: Pointer
    records: Pointer
    block_tiles: Size  # the rows of tiles in a block

    def _record(self, part: Val, run: Val, index: Val) -> Pointer:
        """Returns one run of the block's `index`-th row of tiles."""
        number = (part * self.run_count + run) * self.block_tiles + index
        return self.records + number * record_size(self.tile, self.records.dtype)

    def _header(self, record: Pointer, field: int) -> Pointer:
        return Pointer.at(record.address, FLOAT32) + field * GRAIN

    def _values(self, record: Pointer) -> Pointer:
        return record + HEADER_BYTES // record.dtype.itemsize

    def _produce(self, part: Val, top: Val, bottom: Val) -> None:
        """Scales the block. The last row is repeated to fill its tile, since stale data might be slow denormals."""
        super()._produce(part, top, bottom)
        height, a = self.tile.height, self.a + self._shift(part, top)
        for index in loop(0, (bottom - top + (height - 1)) // height):
            for run in loop(0, self.run_count):
                offset, depth, length, tap = (self.runs[run * 4 + i] for i in range(4))
                for step in (self._measure, self._scale):  # each in its own loop, so that the rows' latencies overlap
                    for i in loop(0, height, may_unroll=False):
                        x = self._start(a + offset, minimum(top + index * height + i, bottom - 1), tap)
                        step(x, self.factors + depth, length, self._record(part, run, index), i)

    def _equalised(self, x: Pointer, factors: Pointer, length: Val) -> Iterator[tuple[Val, Val]]:
        for span in spans(0, length, GRAIN, self.ragged):
            yield as_index(span.start), x.load(span) * factors.load(replace(span, count=None))

    def _measure(self, x: Pointer, factors: Pointer, length: Val, record: Pointer, row: Val) -> None:
        """Stores the unit, and in place of the excess the factor."""
        squares, units = Var(constant(0, FLOAT32).broadcast(GRAIN)), self._header(record, UNIT)
        for _, value in self._equalised(x, factors, length):
            squares.set(value * value + squares.get())
        total = reduce_lanes("add", squares.get())
        factor, unit = self.arithmetic.scale(maximum(total, SQUARES[0]))
        self._header(record, EXCESS).store(Span(row), factor)
        units.store(Span(row), unit)
        is_drowned = (squares.get() > 0) & (squares.get() < total * DROWNED)
        has_outlier = count_lanes(is_drowned) > GRAIN // 2
        with when(~((total > SQUARES[0]) & (total < SQUARES[1])) | has_outlier):
            units.store(Span(row), constant(0, FLOAT32))
            for _, value in self._equalised(x, factors, length):
                with when(count_lanes(~value.equals(0)) > 0):
                    units.store(Span(row), constant(math.nan, FLOAT32))

    def _scale(self, x: Pointer, factors: Pointer, length: Val, record: Pointer, row: Val) -> None:
        excesses, excess = self._header(record, EXCESS), Var(constant(0, FLOAT32).broadcast(GRAIN))
        factor = excesses[row]
        for k, value in self._equalised(x, factors, length):
            converted, terms = self.arithmetic.convert(value * factor)
            self._values(record).store(Span(k * self.tile.height + row * GRAIN, GRAIN), converted)
            if terms is not None:
                excess.set(terms + excess.get())
        excesses.store(Span(row), reduce_lanes("add", excess.get()))

    def _multiply(self, *position: Val) -> None:
        at = TileRow(*position)
        for panel, saved, prefetch in self._panels(at):
            for height in self.tile.dispatch_height(at.rows):
                for run in loop(at.first, at.stop):
                    record, ahead = self._record(at.part, run, at.number), prefetch(self.runs[run * 4 + 1])
                    products = self._products(record, height, at.first_panel + panel, run, ahead)
                    self.tile.add_to(saved, products, SLAB_PITCH, has_sums=run > 0)

    def _products(self, record: Pointer, height: int, panel: Val, run: Val, ahead: WeightPrefetch) -> list[list[Var]]:
        """Multiplies one run of a tile, and takes the scales out again."""
        tile, block = self.tile, self._block(panel, run)
        rows, weights = self._values(record), self._weights(panel, self.runs[run * 4 + 1])

        def of_row_and_column(field: int, i: int, j: int) -> tuple[Val, Val]:
            return self._header(record, field)[i], block.load(Span(field * tile.width + j * tile.lanes, tile.lanes))

        sums = [
            [Var(self.arithmetic.start(*of_row_and_column(EXCESS, i, j))) for j in range(tile.vectors)]
            for i in range(height)
        ]
        for k in loop(0, self.runs[run * 4 + 2], GRAIN):
            ahead.issue(k, GRAIN * tile.width)
            self.arithmetic.multiply(tile, sums, rows + k * tile.height, weights + k * tile.width)

        def unscaled(i: int, j: int) -> Val:
            row_unit, column_unit = of_row_and_column(UNIT, i, j)
            return sums[i][j].get().to(FLOAT32) * column_unit * row_unit

        return [[Var(unscaled(i, j)) for j in range(tile.vectors)] for i in range(height)]

    def _weights(self, panel: Val, depth: Val) -> Pointer:
        return self.b + panel * self.b_panel_stride + depth * self.tile.width

    def _block(self, panel: Val, run: Val) -> Pointer:
        return self.blocks + (panel * self.run_count + run) * (2 * self.tile.width)

    @property
    def has_fallback(self) -> bool:
        return True

    def _fallback(self, part: Val, row: Val, column: Val) -> Val:
        width, step = self.tile.width, depth_step(self.b.dtype)
        a, panel = self.a + self._shift(part, row - row % self.block_rows), column // width
        total = Var(constant(0, FLOAT32).broadcast(width))
        for run in loop(0, self.run_count):
            offset, depth, length, tap = (self.runs[run * 4 + i] for i in range(4))
            x, units = self._start(a + offset, row, tap), self._block(panel, run).load(Span(UNIT * width, width))
            partial = Var(constant(0, FLOAT32).broadcast(width))
            for k in loop(0, length, may_unroll=False):
                steps = self._weights(panel, depth + k - k % step).load(Span(0, width * step))
                weights = select((k % step).equals(0), steps.part(0, width, step), steps.part(step - 1, width, step))
                partial.set(x[k] * (weights.to(FLOAT32) * units * self.factors[depth + k]) + partial.get())
            total.set(total.get() + partial.get())
        return total.get()


def record_size(tile: MicroKernel, dtype: np.dtype) -> int:
    return HEADER_BYTES // dtype.itemsize + BLOCK * tile.height
