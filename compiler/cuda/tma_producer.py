"""Fills the WGMMA kernel's stages by TMA, from one thread.

TMA's im2col mode also gathers a convolution's windows, and fills its padding with zeros. A convolution with stride 1
can load a line of its window once for all of that line's taps. The GEMM's rows then run over the padded width of the
image, so that the next tap is the same stage, one row further on. The results that fall in the padding are dropped.

If all of a block's tiles have the same columns, and the ring is a whole number of tiles long, each stage always holds
the same weights. They are then loaded only once (weight-stationary).
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from compiler.codegen.kernel import Size
from compiler.codegen.language import Index, Val, Var, loop, minimum, select, unravel, when
from compiler.codegen.memory import Pointer
from compiler.cuda import tma
from compiler.cuda.stage_ring import RingCursor, StageRing
from compiler.cuda.wgmma import TileWork
from compiler.dtypes import INT32

PREFETCHED_STEPS = 16  # steps whose weights a block prefetches into L2 before its input is ready


@dataclass(frozen=True)
class Im2colGeometry:
    """The windows of a convolution over two spatial axes. Each tuple is (height, width)."""

    output_sizes: tuple[Index, ...]
    strides: tuple[Index, ...]
    pads: tuple[Index, ...]
    dilations: tuple[Index, ...]
    width: Size  # of the window; 1 if the taps of a line share a stage
    steps_per_tap: Size
    group_columns: Size  # a whole number of tiles, if there are several groups
    group_channels: Size


@dataclass(frozen=True)
class TmaProducer:
    a: Pointer  # a tensor map, as is each matrix of `b`
    b: tuple[Pointer, ...]
    im2col: Im2colGeometry | None
    loads_of_b: Size  # the iterations that load it

    threads = arrivals = 1
    registers = 40

    @property
    def dtype(self) -> np.dtype:
        return self.a.dtype

    @property
    def matrices(self) -> int:
        return len(self.b)

    def prefetch(self, ring: StageRing, work: TileWork) -> None:
        tma.prefetch_tensor_map(self.a)
        first, end = work.first_step * ring.taps, work.end_step * ring.taps
        stop = select(work.top > 0, first + 1, minimum(end, first + PREFETCHED_STEPS))
        for step in loop(first, stop, may_unroll=False):
            for b in self.b:
                tma.prefetch_tile(b, work.left, step * (ring.row_bytes // self.dtype.itemsize))

    def fill(self, ring: StageRing, work: TileWork) -> None:
        per_step, b_bytes = ring.row_bytes // self.dtype.itemsize, ring.tile.columns * ring.row_bytes
        if im2col := self.im2col:
            sample, *pixel = unravel(work.top, (0, *im2col.output_sizes))
            y, x = (at * step - pad for at, step, pad in zip(pixel, im2col.strides, im2col.pads, strict=True))
            first_channel = work.left // im2col.group_columns * im2col.group_channels
            down, right, piece = map(Var, unravel(work.first_step, (0, im2col.width, im2col.steps_per_tap)))
        cursor = RingCursor(ring, work.iteration)
        for step in loop(work.first_step, work.end_step, may_unroll=False):
            stage, full, empty, parity = cursor.take()
            needs_b = work.iteration + (step - work.first_step) < self.loads_of_b
            tma.mbarrier_wait(empty, parity ^ 1)
            tma.mbarrier_expect_bytes(full, needs_b.to(INT32) * (ring.taps * b_bytes) + ring.rows * ring.row_bytes)
            depths = [step]  # in `b`
            if im2col:
                tap = right.get() * im2col.dilations[1], down.get() * im2col.dilations[0]
                channel = first_channel + piece.get() * per_step
                tma.load_im2col(self.a, (channel, x, y, sample), tap, stage, full)
                if ring.taps > 1:
                    taps = (down.get() * ring.taps + i for i in range(ring.taps))
                    depths = [each * im2col.steps_per_tap + piece.get() for each in taps]
                down.set(down.get() + _add_carry(right, _add_carry(piece, 1, im2col.steps_per_tap), im2col.width))
            else:
                tma.load_tile(self.a, work.top, step * per_step, stage, full)
            with when(needs_b):
                for (i, depth), (j, b) in product(enumerate(depths), enumerate(self.b)):
                    to = stage + (ring.columns_start(i) + j * b_bytes // self.matrices)
                    tma.load_tile(b, work.left, depth * per_step, to, full)


def _add_carry(digit: Var, carry: Index, base: Index) -> Val:
    """Adds a carry to one digit of a mixed-radix counter, and returns the next carry."""
    value = digit.get() + carry
    digit.set(select(value < base, value, 0))
    return (~(value < base)).to(INT32)
