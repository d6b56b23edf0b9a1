"""The GEMM micro-kernel, a register tile that every CPU matrix kernel uses, and the packing of its weights.

The tile's `height` x `vectors` accumulators fill the vector registers, except for one row of the right operand and one
broadcast element of the left. Arm multiplies by any lane of a register, so it loads a vector of each left row instead.
The right operand is read in panels as wide as the tile. A constant one is packed, so that each panel is contiguous.

For operands narrower than float32, one dot-product instruction multiplies as many steps of depth as fill 32 bits.
Packing puts those steps side by side and pads the depth with zeros, so whatever integers lie past the end of the left
operand add nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from llvmlite import ir

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.gemm_layout import zero_padded
from compiler.codegen.language import (
    Index,
    Val,
    Var,
    as_index,
    builder,
    constant,
    llvm_type,
    loop,
    machine,
    minimum,
    stack,
    when,
)
from compiler.codegen.memory import Pointer, Span
from compiler.cpu.dot_products import DotProducts, dot_products
from compiler.cpu.register_tiles import Heights, Tiles, register_tiles
from compiler.dtypes import BFLOAT16, FLOAT32, INT32, QUANTISED_DTYPE, UINT8
from compiler.graph.view import View
from compiler.target import Target

CACHE_LINE = 64
PAGE = 4096
STREAMS = 4  # pages that are prefetched side by side
UNROLL = 4  # steps in one turn of the loop. Its own instructions count, since two hardware threads share a decoder


@dataclass(frozen=True)
class WeightPrefetch:
    """What to prefetch while a tile multiplies: from `start` on, `stride` elements for each step of depth."""

    start: Pointer
    stride: Index
    tiles: int = 2  # at least this many tiles take turns at a panel, so each needs only that share of a row

    def issue(self, step: Val, elements: int) -> None:
        """Prefetches this tile's share of so many elements.

        Memory delivers several pages at once faster than one after another, so a position in a group of pages stands
        for one in each page of the next group.
        """
        lines = -(-elements * self.start.dtype.itemsize // (self.tiles * CACHE_LINE))
        streams, address = 1 if lines % STREAMS else STREAMS, (self.start + step * self.stride).address
        if streams > 1:
            group = streams * PAGE
            address = (address & -group) + group + ((address & group - 1) >> streams.bit_length() - 1)
        for stream, line in product(range(streams), range(lines // streams)):
            (Pointer.at(address, UINT8) + (stream * PAGE + line * CACHE_LINE)).prefetch()


@dataclass(frozen=True)
class MicroKernel:
    heights: Heights
    vectors: int
    lanes: int
    dots: DotProducts

    @staticmethod
    def of(rows: int, columns: int, target: Target, tiles: Tiles | None = None) -> MicroKernel:
        """Chooses the widest tile that wastes less than an eighth of its work on columns past the end."""
        needed, tiles = -(-columns // target.lanes), tiles or register_tiles(target)
        vectors = next(each for each in tiles if -needed % each < needed / 8)
        return MicroKernel((1,) if rows == 1 else tiles[vectors], vectors, target.lanes, dot_products(target))

    @staticmethod
    def widest(target: Target) -> int:
        """Returns the width of the widest tile."""
        return max(register_tiles(target)) * target.lanes

    @property
    def height(self) -> int:
        return self.heights[0]

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def dispatch_height(self, count: Val) -> Iterator[int]:
        """Emits the caller's loop body once for each height.

        The shortest tile that holds `count` rows is the one that runs.
        """
        for height, lower in zip(self.heights, (*self.heights[1:], 0), strict=True):
            with when((count <= height) & (count > lower)):
                yield height

    def stack_buffer(self, rows: int) -> Pointer:
        """Allocates rows of float32, as wide as the tile, on the stack."""
        return stack_floats(rows * self.width, self.lanes)

    def zeros(self, height: int, dtype: np.dtype = FLOAT32) -> list[list[Var]]:
        return [[Var(constant(0, dtype).broadcast(self.lanes)) for _ in range(self.vectors)] for _ in range(height)]

    def cells(self, sums: list[list[Var]], pitch: Index) -> Iterator[tuple[Var, Span]]:
        """Yields each accumulator with its position in a matrix whose rows are `pitch` apart."""
        for i, row in enumerate(sums):
            for j, total in enumerate(row):
                yield total, Span(as_index(pitch) * i + j * self.lanes, self.lanes)

    def add_to(self, saved: Pointer, sums: list[list[Var]], pitch: Index, has_sums: Val) -> None:
        """Stores the sums in a matrix, and adds what was there if it `has_sums`.

        Those are added last, so that a long sum is rounded at its full size only once for each call.
        """
        with when(has_sums):
            for total, cell in self.cells(sums, pitch):
                total.set(total.get() + saved.load(cell))
        for total, cell in self.cells(sums, pitch):
            saved.store(cell, total.get())

    def multiply(
        self,
        sums: list[list[Var]],
        rows: Sequence[Pointer],
        panel: Pointer,
        depth: Index,
        pitch: Index | None = None,
        ahead: WeightPrefetch | None = None,
    ) -> None:
        """Adds the product of the rows and a panel to the sums. A panel that is not packed needs a `pitch`."""
        dtype, done = rows[0].dtype, as_index(0)
        step, pitch = depth_step(dtype), self.width if pitch is None else pitch
        # Where bytes are multiplied as x - 128, the sums of a row of zeros are what every row must take away.
        zero_row = self.zeros(1, INT32) if dtype == UINT8 and self.dots.centres_bytes else []

        def multiply_steps(first: Val, count: int) -> None:
            """Loads `count` lanes of each row at once, and multiplies each lane by its row of the panel."""

            @cache  # and not before its first use, where x86 has a register for it
            def left(i: int) -> Val:
                if i == len(rows):
                    return constant(0, INT32).broadcast(count)
                return machine().load((rows[i] + first).llvm, FLOAT32 if step == 1 else INT32, count, None)

            for lane in range(count):
                row = panel + (first + lane * step) * pitch
                weights = [_weights(row + j * self.lanes * step, self.lanes, dtype) for j in range(self.vectors)]
                for i, totals in enumerate(sums + zero_row):
                    for weight, total in zip(weights, totals, strict=True):
                        total.set(self.dots.by_lane(total.get(), left(i), lane, weight, dtype))

        unrolls = len(rows) == self.height and self.dots.unrolls(dtype)  # the shorter tiles are not worth the code
        for steps in (UNROLL, 1) if unrolls else (1,):
            count = steps if self.dots.multiplies_by_lane else 1
            stop = as_index(depth) - (as_index(depth) % (steps * step) if steps > 1 else 0)
            for k in loop(done, stop, steps * step):
                if ahead:
                    ahead.issue(k, steps * step * self.width)
                for first in range(0, steps, count):
                    multiply_steps(k + first * step, count)
            done = stop
        for excesses, totals in product(zero_row, sums):
            for excess, total in zip(excesses, totals, strict=True):
                total.set(total.get() - excess.get())

    def finish(self, epilogue: Epilogue, sums: Pointer, left: Val, count: Val) -> None:
        """Applies the epilogue to `count` sums of a row.

        A full panel goes as one wide vector, so that latencies overlap.
        """
        whole = count - count % self.width
        for column in loop(0, whole, self.width):
            epilogue.finish(Span(left + column, self.width), sums.load(Span(column, self.width)))
        for column in loop(whole, count, self.lanes):
            span = Span(left + column, self.lanes, minimum(count - column, self.lanes))
            epilogue.finish(span, sums.load(Span(column, self.lanes)))

    def prefetch(self, epilogue: Epilogue, left: Val) -> None:
        """Prefetches a row's residual and output, so that they arrive while the tile multiplies."""
        for operand in (*epilogue.streamed, epilogue.output):
            for column in range(0, self.width, CACHE_LINE // operand.start.dtype.itemsize):
                (operand.start + left + column).prefetch()

    def pack(self, matrices: np.ndarray, step: int = 1) -> View:
        """Packs [..., k, n] as [..., n / width, k, width]. The data is only rearranged when the weights are saved."""
        if matrices.dtype == QUANTISED_DTYPE and fits_bytes(matrices):
            matrices = matrices.astype(np.int8)
        padded = zero_padded(zero_padded(matrices, -1, self.width), -2, step)
        *batch, depth, columns = padded.shape
        split = padded.reshape(*batch, depth // step, step, columns // self.width, self.width)
        view = View.dense((*batch, columns // self.width, depth, self.width), padded.dtype)
        view.buffer.data = np.moveaxis(split, (-2, -3), (-4, -1))
        return view


def in_order(total: Val) -> Val:
    """Makes x86 code finish this sum here, in a register. Otherwise LLVM reorders an unrolled tile, and spills it."""
    kind = ir.FunctionType(total.llvm.type, [total.llvm.type])
    return Val(builder().asm(kind, "", "=v,0", [total.llvm], side_effect=True), total.dtype)


def stack_floats(count: int, lanes: int) -> Pointer:
    """Allocates float32 on the stack, aligned for vectors of so many lanes."""
    memory = stack(llvm_type(FLOAT32, lanes), -(-count // lanes))
    return Pointer(builder().bitcast(memory, llvm_type(FLOAT32).as_pointer()), FLOAT32)


def fits_bytes(levels: np.ndarray) -> bool:
    return bool(levels.min(initial=0) >= -128 and levels.max(initial=0) <= 127)


def depth_step(dtype: np.dtype) -> int:
    """Returns the steps of depth that one instruction multiplies, for a left operand of this type."""
    return FLOAT32.itemsize // dtype.itemsize


def _weights(start: Pointer, lanes: int, left: np.dtype) -> Val:
    if left in (UINT8, BFLOAT16):
        return machine().load(start.llvm, INT32, lanes, None)
    return start.load(Span(0, lanes * depth_step(left))).to(left)
