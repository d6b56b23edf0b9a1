"""One matrix kernel for MatMul and for every dense convolution.

    c[m, n] = epilogue(sum over runs r and k < length[r] of a[rows[m] + offset[r] + k] * b[depth[r] + k, n])

A row of `a` is wherever the table `rows` says, and is read in runs. For a convolution of a padded, channels-last
image, a row is an output pixel and a run is a line of its window, so no im2col matrix is ever written.

A tile of `heights[0]` x `vectors` sums stays in registers: it fills them, but for one row of `b` and one element of
`a`. `b` is read in panels as wide as a tile; a constant `b` is packed so that each panel is contiguous.

Integers are multiplied two steps of `k` at a time, as x86 does in one instruction. Their `b` is always packed, with
each pair side by side and a zero to end a run of odd length, so what `a` holds beyond that run does not count.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Size, Stage
from compiler.codegen.language import Index, Val, Var, builder, constant, llvm_type, loop, minimum, select, stack, when
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import spans
from compiler.dtypes import FLOAT32, INT32, INT64, LEVELS, sum_type

MAX_BLOCK_ROWS = 256  # of partial sums that wait on the stack between passes
CACHE_LINE = 64


@dataclass(frozen=True)
class Gemm:
    heights: tuple[int, ...]  # of the tile, and of lower ones for the last rows
    vectors: int
    lanes: int
    a: Pointer
    row_offsets: Pointer
    runs: Pointer  # (offset, depth, length) for each
    run_count: Size
    runs_per_pass: Size  # as many as keep that part of a panel in the cache while all tiles of a block use it
    b: Pointer
    b_row_stride: Index  # built in when packed
    b_panel_stride: Size
    pass_size: Size  # elements of a packed panel that one pass reads; 0 if it is not packed
    batches: Pointer  # for each: offsets in a and b, then the first row and column of the output
    rows: Size
    columns: Size
    ragged: bool
    block_rows: Size
    jobs: Size
    epilogue: Epilogue

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def program(self, stage: Stage) -> Callable[..., None]:
        height, width = self.heights[0], self.width
        scratch, prefetch, multiply, finish = map(stage, (Gemm._scratch, Gemm._prefetch, Gemm._multiply, Gemm._finish))

        def gemm(p: Any, part: int, parts: int) -> None:
            sums = scratch(p)
            panels = (p.columns + width - 1) // width
            blocks = (p.rows + p.block_rows - 1) // p.block_rows
            for job in range(p.jobs * part // parts, p.jobs * (part + 1) // parts):
                batch, block, panel = job // panels // blocks, job // panels % blocks, job % panels
                top = block * p.block_rows
                bottom = min(top + p.block_rows, p.rows)
                run = 0
                while run < p.run_count:
                    stop = min(run + p.runs_per_pass, p.run_count)
                    for row in range(top, bottom, height):
                        count = min(height, bottom - row)
                        tile = sums + (row - top if p.runs_per_pass < p.run_count else 0) * width * 4
                        if stop == p.run_count:
                            prefetch(p, batch, row, count, panel)
                        multiply(p, tile, batch, row, count, panel, run, stop, (row - top) // height)
                        if stop == p.run_count:
                            finish(p, tile, batch, row, count, panel)
                    run = stop

        return gemm

    def _scratch(self) -> Val:
        room = stack(llvm_type(FLOAT32, self.lanes), (MAX_BLOCK_ROWS + self.heights[0]) * self.vectors)
        return Val(builder().ptrtoint(room, llvm_type(INT64)), INT64)

    def _multiply(
        self, tile: Val, batch: Val, row: Val, count: Val, panel: Val, run: Val, stop: Val, turn: Val
    ) -> None:
        """Add one pass to a tile of sums, with the lowest tile that has `count` rows."""
        a = self.a + self.batches[batch * 4]
        b = self.b + self.batches[batch * 4 + 1] + panel * self.b_panel_stride
        for height, lower in zip(self.heights, (*self.heights[1:], 0), strict=True):
            with when((count <= height) & (count > lower)):
                rows = [a + self.row_offsets[row + minimum(count - 1, i)] for i in range(height)]
                self._tile(Pointer.at(tile, sum_type(a.dtype)), rows, b, run, stop, turn)

    def _tile(self, saved: Pointer, rows: list[Pointer], b: Pointer, first: Val, stop: Val, turn: Val) -> None:
        cells = [Span(i * self.lanes, self.lanes) for i in range(len(rows) * self.vectors)]
        sums = [Var(constant(0, saved.dtype).spread(self.lanes)) for _ in cells]
        with when(first > 0):
            for total, cell in zip(sums, cells, strict=True):
                total.set(saved.load(cell))
        # The first tiles of a block fetch the next pass's weights from memory, each one line of every row.
        line, step = CACHE_LINE // b.dtype.itemsize, 2 if self.a.dtype == LEVELS else 1
        ahead = select(turn * line < self.width * step, self.pass_size + turn * line, 0)
        for run in loop(first, stop):
            offset, depth, length = (self.runs[run * 3 + i] for i in range(3))
            starts, panel = [row + offset for row in rows], b + depth * self.b_row_stride
            for k in loop(0, length, step):
                b_row = panel + k * self.b_row_stride
                weights = [b_row.load(Span(i * self.lanes * step, self.lanes * step)) for i in range(self.vectors)]
                (b_row + ahead).prefetch()
                for i, start in enumerate(starts):
                    x = start.load(Span(k, step))
                    for weight, total in zip(weights, sums[i * self.vectors :], strict=False):
                        total.set((x * weight if step == 1 else _paired_products(x, weight)) + total.get())
        for total, cell in zip(sums, cells, strict=True):
            saved.store(cell, total.get())

    def _prefetch(self, batch: Val, row: Val, count: Val, panel: Val) -> None:
        """Ask for the tile's residual and output now, so that they arrive while it multiplies."""
        left = self.batches[batch * 4 + 3] + panel * self.width
        for i in loop(0, count):
            here = self.epilogue.row(self.batches[batch * 4 + 2] + row + i)
            for operand in (*here.streamed, here.output):
                for column in range(0, self.width, CACHE_LINE // operand.start.dtype.itemsize):
                    (operand.start + left + column).prefetch()

    def _finish(self, tile: Val, batch: Val, row: Val, count: Val, panel: Val) -> None:
        left = self.batches[batch * 4 + 3] + panel * self.width
        top = self.batches[batch * 4 + 2] + row
        width = minimum(self.columns - panel * self.width, self.width)
        for i in loop(0, count):
            here, sums = self.epilogue.row(top + i), Pointer.at(tile, sum_type(self.a.dtype)) + i * self.width
            for span in spans(0, width, self.lanes, self.ragged):
                here.finish(Span(left + span.start, span.lanes, span.count), sums.load(Span(span.start, span.lanes)))


def _paired_products(pair: Val, weights: Val) -> Val:
    """Two levels times each two neighbouring weights, summed: the form in which LLVM recognises `pmaddwd`."""
    lanes = weights.lanes // 2
    products = pair.bits_as(INT32).spread(lanes).bits_as(LEVELS).to(INT32) * weights.to(LEVELS).to(INT32)
    return products.part(0, lanes, 2) + products.part(1, lanes, 2)
