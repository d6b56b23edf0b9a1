"""The CPU's blocked GEMM kernel, for MatMul and for convolution as an implicit GEMM.

    c[m, n] = epilogue(sum over runs r and k < length[r] of a[rows[m] + offset[r] + k] * b[depth[r] + k, n])

Each row of `a` is found through a table of offsets and read in contiguous runs, as in an indirect convolution. For a
channels-last image, a row is an output pixel and a run is one tap or one line of its window, so no im2col matrix is
written. A tap that falls in the padding reads from a buffer of zeros, so no padded image is written either.

A job multiplies one block of rows by one panel of `b` (as many columns as the micro-kernel is wide). A thread takes a
slab of adjacent panels together, and their depth in passes (K blocking). A pass's part of the slab stays in the L2
cache for the whole block, and a tile's rows stay in the L1 cache for the whole slab. Quantised weights are unpacked one
pass at a time, to float32 on the stack.

While a tile multiplies, it prefetches its share of the next pass's weights. If the weights stay in the cache anyway and
the layer's input does not, it prefetches the input instead.

Products of bytes stay exact even where the CPU's instruction saturates; see saturation.py.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from compiler.codegen.direct_convolution import DirectConvolution, is_finite
from compiler.codegen.epilogue import Epilogue
from compiler.codegen.gemm_layout import GemmBatches
from compiler.codegen.kernel import Address, Size, Stage
from compiler.codegen.language import Index, Val, as_index, loop, minimum, select, when
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.packed_weights import PackedWeights
from compiler.cpu.dot_products import DotProducts
from compiler.cpu.microkernel import CACHE_LINE, MicroKernel, WeightPrefetch, depth_step, stack_floats
from compiler.cpu.saturation import MIN_BYTES_PER_REPAIR, Run, count_large_pairs, repair_row
from compiler.cpu.unpacking import dequantise_panel
from compiler.dtypes import FLOAT32, HALVES, accumulator_dtype
from compiler.graph.view import View

MAX_BLOCK_ROWS = 256  # the block's partial sums stay on the stack between passes
BALANCED_JOBS_PER_THREAD = 8  # with this many, an uneven share of the jobs hardly matters
MIN_ROWS_TO_WIDEN = 42  # of a block. With fewer rows, each tile converts 16-bit weights as it loads them
PASS_DEPTH = 512  # steps of depth in one pass
SLAB_WORDS = 32 << 10  # of one pass: 128 KiB, so that it and the next fit in any L2 cache
SLAB_COLUMNS = 256
SLAB_PITCH = SLAB_COLUMNS + 16  # of its sums: an odd number of cache lines, so that the rows use every set
USUAL_PREFETCHERS = 4  # rows of tiles that share the prefetches of the next pass
CACHED_BYTES = 256 << 10  # an operand of this size stays in the L2 cache


class Producer(Protocol):
    """A fused earlier layer. It computes each block of `a` just before use, so that the block stays in cache."""

    def produce(self, top: Val, bottom: Val, shift: Val) -> None:
        """Computes these rows, and writes them `shift` elements from where they would lie in the whole matrix."""


class TileRow(NamedTuple):
    """One row of tiles, in one pass of a slab."""

    sums: Val  # the address of its partial sums
    wide: Val  # what `Gemm._widen` returned
    batch: Val
    part: Val  # the thread
    row: Val
    rows: Val
    first_panel: Val
    panels: Val
    first: Val  # of the pass's runs
    stop: Val
    number: Val  # among the block's rows of tiles


@dataclass(frozen=True)
class FusedProducer:
    producer: Producer
    pitch: Size
    block_size: Size  # elements of `a` for each thread


@dataclass(frozen=True)
class PaddingMask:
    inside: Pointer  # for each row, a bit for each tap that lies in the image
    zeros: Pointer


@dataclass(frozen=True)
class Lookahead:
    """What the tiles prefetch. Its sizes count elements of `b`, whatever the type of the input."""

    stride: Size  # for each step of depth
    panel_stride: Size
    tiles: int  # see `WeightPrefetch`
    input: Pointer
    input_size: Size  # or 0, to prefetch the weights
    lead: Size  # rows


@dataclass(frozen=True)
class Gemm:
    tile: MicroKernel
    a: Pointer
    row_offsets: Pointer
    padding: PaddingMask | None
    fusion: FusedProducer | None
    runs: Pointer  # (offset in `a`, depth in `b`, length, tap) for each run
    run_count: Size
    runs_per_pass: Size  # as many as fit in PASS_DEPTH
    b: Pointer
    b_pitch: Index | None  # the stride of its rows, or None if it is packed
    b_panel_stride: Size
    slab_panels: Size
    pass_depth: Size  # of the deepest pass
    widens: bool  # whether each pass first turns its part of `b` into float32, once for all tiles
    ahead: Lookahead
    batches: Pointer  # for each GEMM: offsets in `a` and `b`, then the first row and column of the output
    rows: Size
    columns: Size
    block_rows: Size
    jobs: Size
    epilogue: Epilogue
    quantised: PackedWeights | None  # if `b` is their levels
    direct: DirectConvolution | None = None  # the fallback, if the compiler inserted zeros into `b`

    def program(self, stage: Stage) -> Callable[..., None]:
        height, width = self.tile.height, self.tile.width
        kind = type(self)
        scratch, produce, widen, multiply, finish = map(
            stage, (kind._scratch, kind._produce, kind._widen, kind._multiply, kind._finish)
        )

        def gemm(p: Any, part: int, parts: int) -> None:
            sums = scratch(p)
            panels = (p.columns + width - 1) // width
            blocks = (p.rows + p.block_rows - 1) // p.block_rows
            job, last = p.jobs * part // parts, p.jobs * (part + 1) // parts
            is_first = True
            while job < last:
                batch, block, first = job // panels // blocks, job // panels % blocks, job % panels
                slab = min(p.slab_panels, panels - first, last - job)
                top = block * p.block_rows
                bottom = min(top + p.block_rows, p.rows)
                if first == 0 or is_first:
                    produce(p, part, top, bottom)
                for run in range(0, p.run_count, p.runs_per_pass):
                    stop = min(run + p.runs_per_pass, p.run_count)
                    wide = widen(p, batch, first, slab, run, stop)
                    for index in range((bottom - top + height - 1) // height):
                        row = top + index * height
                        count = min(height, bottom - row)
                        tiles = sums + (index if p.runs_per_pass < p.run_count else 0) * height * SLAB_PITCH * 4
                        multiply(p, tiles, wide, batch, part, row, count, first, slab, run, stop, index)
                        if stop == p.run_count:
                            finish(p, tiles, batch, part, row, count, first, slab)
                job, is_first = job + slab, False

        return gemm

    def _scratch(self) -> Val:
        return stack_floats((MAX_BLOCK_ROWS + self.tile.height) * SLAB_PITCH, self.tile.lanes).address

    def _produce(self, part: Val, top: Val, bottom: Val) -> None:
        if self.fusion:
            self.fusion.producer.produce(top, bottom, self._shift(part, top))

    def _shift(self, part: Val, top: Val) -> Val:
        """Returns the offset of a block's rows from where `row_offsets` puts them."""
        return part * self.fusion.block_size - top * self.fusion.pitch if self.fusion else as_index(0)

    def _pass(self, batch: Val, panel: Val, first: Val, stop: Val) -> tuple[Pointer, Val, Val]:
        """Returns the panel of `b`, and the depths at which these runs start and end."""
        b = self.b + self.batches[batch * 4 + 1] + panel * self.b_panel_stride
        return b, self.runs[first * 4 + 1], self.runs[stop * 4 - 3] + self.runs[stop * 4 - 2]

    def _widen(self, batch: Val, first_panel: Val, panels: Val, first: Val, stop: Val) -> Val | None:
        """Converts one pass of a 16-bit or quantised slab to float32. Returns where its depth 0 would be."""
        if not self.widens:
            return None
        (b, start, end), width = self._pass(batch, first_panel, first, stop), self.tile.width
        slab = stack_floats(SLAB_WORDS, self.tile.lanes) + -start * width
        for panel in loop(0, panels):
            narrow, wide = b + panel * self.b_panel_stride, slab + panel * self.pass_depth * width
            if self.quantised:
                dequantise_panel(self.quantised, first_panel + panel, start, end, wide, self.tile.lanes)
            else:
                for position in loop(start * width, end * width, width):
                    wide.store(Span(position, width), narrow.load(Span(position, width)))
        return slab.address

    def _panels(self, at: TileRow) -> Iterator[tuple[Val, Pointer, Callable[[Val], WeightPrefetch]]]:
        """Emits the loop over a slab. Yields each panel's number, its partial sums, and what to prefetch at a depth."""
        ahead, coming = self.ahead, self._coming(at)
        for panel in loop(0, at.panels):
            with when(at.stop.equals(self.run_count)):
                self._prefetch(at.batch, at.row, at.first_panel + panel)

            def prefetch(depth: Val, start: Pointer = coming + panel * ahead.panel_stride) -> WeightPrefetch:
                return WeightPrefetch(start + depth * ahead.stride, ahead.stride, ahead.tiles)

            yield panel, self._sums(at) + panel * self.tile.width, prefetch

    def _sums(self, at: TileRow) -> Pointer:
        return Pointer.at(at.sums, accumulator_dtype(self.a.dtype))

    def _multiply(self, *position: Val) -> None:
        """Adds one pass of a slab to the partial sums of a `TileRow`."""
        _, wide, batch, part, row, count, first_panel, panels, first, stop, index = at = TileRow(*position)
        a, width = self.a + self.batches[batch * 4] + self._shift(part, row - index * self.tile.height), self.tile.width
        (b, start, end), panel_stride = self._pass(batch, first_panel, first, stop), as_index(self.b_panel_stride)
        pitch = width if self.b_pitch is None else self.b_pitch
        if self.widens:
            b, panel_stride = Pointer.at(wide, FLOAT32), self.pass_depth * width
        is_fetched = self.b_pitch is None and self.tile.height > 1 and not self.quantised

        def runs(top: Val, height: int) -> Iterator[Run]:
            rows = [minimum(top + i, row + count - 1) for i in range(height)]
            for run in loop(first, stop):
                offset, depth, length, tap = (self.runs[run * 4 + i] for i in range(4))
                yield Run([self._start(a + offset, each, tap) for each in rows], depth, length)

        def multiply(tile: MicroKernel) -> None:
            for panel, saved, prefetch in self._panels(at):
                for height in tile.dispatch_height(count):
                    sums = tile.zeros(height, saved.dtype)
                    for run in runs(row, height):
                        weights = b + panel * panel_stride + run.depth * pitch
                        ahead = prefetch(run.depth) if is_fetched else None
                        tile.multiply(sums, run.starts, weights, run.length, self.b_pitch, ahead)
                    tile.add_to(saved, sums, SLAB_PITCH, has_sums=first > 0)

        if not self.tile.dots.saturates:
            multiply(self.tile)
            return
        large = count_large_pairs(runs(row, self.tile.height), self.tile.lanes)
        is_crowded = large * MIN_BYTES_PER_REPAIR > (end - start) * self.tile.height
        with when(is_crowded):
            multiply(replace(self.tile, heights=self.tile.heights[:1], dots=DotProducts()))
        with when(~is_crowded):
            multiply(self.tile)
            for i in loop(0, select(large > 0, count, 0)):
                for run in runs(row + i, 1):
                    repair_row(self.tile, self._sums(at) + i * SLAB_PITCH, run, b, panels, panel_stride)

    def _coming(self, at: TileRow) -> Pointer:
        """Returns what a row of tiles prefetches at depth 0: its share of the next pass, or of the input."""
        (b, start, end), ahead = self._pass(at.batch, at.first_panel, at.first, at.stop), self.ahead
        pitch = self.tile.width if self.b_pitch is None else self.b_pitch
        following = select(at.stop < self.run_count, end * pitch, at.panels * self.b_panel_stride)
        next_pass = b + following + (at.number * (end - start) - start) * ahead.stride
        next_input = Pointer.at(ahead.input.address, b.dtype) + (at.row + ahead.lead) * ahead.input_size // self.rows
        return next_input.or_else(ahead.input_size > 0, next_pass)

    def _start(self, a: Pointer, row: Val, tap: Val) -> Pointer:
        start = a + self.row_offsets[row]
        if not self.padding:
            return start
        return start.or_else((self.padding.inside[row] >> tap & 1) > 0, self.padding.zeros)

    def _prefetch(self, batch: Val, row: Val, panel: Val) -> None:
        top, left = self.batches[batch * 4 + 2] + row, self.batches[batch * 4 + 3] + panel * self.tile.width
        for i in range(self.tile.height):
            self.tile.prefetch(self.epilogue.row(top + i), left)

    def _finish(self, tiles: Val, batch: Val, part: Val, row: Val, count: Val, panel: Val, panels: Val) -> None:
        width = self.tile.width
        top, left = self.batches[batch * 4 + 2] + row, self.batches[batch * 4 + 3] + panel * width
        columns = minimum(self.columns - panel * width, panels * width)
        for i in loop(0, count):
            sums = Pointer.at(tiles, accumulator_dtype(self.a.dtype)) + i * SLAB_PITCH
            if self.has_fallback:
                with when(~is_finite(sums[0])):  # a non-finite input reaches every column, so test one
                    for column in loop(0, columns, width):
                        sums.store(Span(column, width), self._fallback(part, top + i, left + column))
            self.tile.finish(self.epilogue.row(top + i), sums, left, columns)

    @property
    def has_fallback(self) -> bool:
        return self.direct is not None

    def _fallback(self, part: Val, row: Val, column: Val) -> Val:
        """Recomputes one panel of a row whose sums are not finite."""
        assert self.direct
        return self.direct.sums(row, column, self.tile.width)


@dataclass(frozen=True)
class LeftOperand:
    """The matrix `a`. Each row is `length` contiguous elements at each of the offsets in `taps`."""

    batches: GemmBatches
    taps: np.ndarray
    length: int
    inside: np.ndarray | None = None  # see `PaddingMask`
    fusion: FusedProducer | None = None
    streamed: View | None = None  # the layer's input, if it is to be prefetched
    lead: int = 0  # how many rows before its use


@dataclass(frozen=True)
class RightOperand:
    tile: MicroKernel
    panels: View  # [..., panel, row, column]
    is_packed: bool
    columns: int
    quantised: PackedWeights | None = None  # if the panels are their levels
    most_prefetchers: int = USUAL_PREFETCHERS


@dataclass(frozen=True)
class Runs:
    """The depth, cut into runs. See `Gemm.runs` for the table."""

    table: np.ndarray
    piece: int  # the length of the longest
    step: int  # the steps of depth that one instruction multiplies
    per_pass: int  # at most

    @staticmethod
    def of(a: LeftOperand, step: int, unit: int, longest: int, pass_words: int) -> Runs:
        """Each run starts at a multiple of `unit` in `b`, where each tap is padded to one."""
        pitch = a.length + -a.length % unit
        piece = -(-pitch // (math.ceil(pitch / longest) * unit)) * unit
        table = [
            (offset + start, tap * pitch + start, min(piece, a.length - start), tap)
            for tap, offset in enumerate(a.taps)
            for start in range(0, a.length, piece)
        ]
        return Runs(np.array(table, np.int64), piece, step, pass_words * step // piece)


def gemm_kernel(a: LeftOperand, b: RightOperand, epilogue: Epilogue, threads: int, cut: Runs | None = None) -> Gemm:
    starts, table, tile = a.batches.rows, a.batches.table, b.tile
    step, rows, panels = depth_step(starts.dtype), starts.size, b.panels.shape[-3]
    if not cut:
        unit = b.quantised.levels_per_word if b.quantised else step
        cut = Runs.of(replace(a, length=a.length + -a.length % step), step, unit, PASS_DEPTH * step, PASS_DEPTH)
    runs, piece, step = cut.table, cut.piece, cut.step
    passes = -(-len(runs) // cut.per_pass)
    if a.fusion:
        block_rows = a.fusion.block_size.number // a.fusion.pitch.number
    else:  # use equal blocks, and enough of them to balance the threads
        blocks, across = -(-rows // MAX_BLOCK_ROWS), panels * len(table)
        while (
            blocks * across % threads
            and blocks * across < BALANCED_JOBS_PER_THREAD * threads
            and blocks * tile.height < rows
        ):
            blocks += 1
        block_rows = -(-rows // (blocks * tile.height)) * tile.height
    runs_per_pass, tiles = -(-len(runs) // passes), -(-block_rows // tile.height)
    pass_depth = runs_per_pass * piece
    slab_panels = min(SLAB_WORDS // (pass_depth // step * tile.width), SLAB_COLUMNS // tile.width) if tiles > 1 else 1
    slab_panels = -(-panels // -(-panels // slab_panels))
    zeros = Address(View.of(np.zeros(piece, starts.dtype)))
    widens = b.panels.dtype in HALVES and starts.dtype == FLOAT32 and block_rows >= MIN_ROWS_TO_WIDEN
    return Gemm(
        tile=tile,
        a=Address(starts),
        row_offsets=Address(View.of(starts.offsets())),
        padding=None if a.inside is None else PaddingMask(Address(View.of(a.inside)), zeros),
        fusion=a.fusion,
        runs=Address(View.of(runs)),
        run_count=Size(len(runs)),
        runs_per_pass=Size(runs_per_pass),
        b=Address(b.panels),
        b_pitch=None if b.is_packed else Size(b.panels.strides[-2]),
        b_panel_stride=Size(b.panels.strides[-3]),
        slab_panels=Size(slab_panels),
        pass_depth=Size(pass_depth),
        widens=widens or b.quantised is not None,
        ahead=_lookahead(a, b, tiles, slab_panels),
        batches=Address(View.of(table)),
        rows=Size(rows),
        columns=Size(b.columns),
        block_rows=Size(block_rows),
        jobs=Size(len(table) * -(-rows // block_rows) * panels),
        epilogue=epilogue,
        quantised=b.quantised,
    )


def should_stream(image: View, weights: View) -> bool:
    """Says whether the tiles should prefetch this input rather than the weights."""
    return image.is_row_major and weights.buffer.nbytes <= CACHED_BYTES < image.size * image.dtype.itemsize


def _lookahead(a: LeftOperand, b: RightOperand, tiles: int, slab_panels: int) -> Lookahead:
    rows, depth = a.batches.rows, b.panels.shape[-2]
    most = USUAL_PREFETCHERS if a.streamed else b.most_prefetchers
    # A lone row of tiles leaves half of a wide panel to the hardware's prefetcher, but it lags on a narrow one.
    fewest = 1 if tiles == 1 < b.tile.height and b.tile.width * b.panels.dtype.itemsize <= CACHE_LINE else 2
    if a.streamed:
        size = a.streamed.size * a.streamed.dtype.itemsize // b.panels.dtype.itemsize
        stride = -(-size * b.tile.height // (rows.size * slab_panels * depth))
        panel_stride = -(-size * b.tile.height // (rows.size * slab_panels))
    else:
        size, stride, panel_stride = 0, -(-b.tile.width // tiles), b.panels.strides[-3]
    return Lookahead(
        stride=Size(stride),
        panel_stride=Size(panel_stride),
        tiles=next((count for count in (most, USUAL_PREFETCHERS) if count <= tiles), fewest),
        input=Address(a.streamed or rows),
        input_size=Size(size),
        lead=Size(a.lead + 2 * b.tile.height),
    )
