"""The matrix kernel for Hopper (sm_90a), for constant weights: about twice as fast there as the general one.

Blocks are persistent and take tiles in turn. One thread feeds a ring of stages in shared memory through the copy
engine, which also gathers a convolution's windows and fills its padding with zeros. Each warpgroup multiplies 64
rows of a stage with `wgmma`. A stage has two barriers: `full` when its bytes have landed, `empty` when every
multiplying warp is done with it. The feeder runs ahead into the next tile while the others store.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from compiler.codegen.kernel import Size, Stage
from compiler.codegen.language import Index, Val, Var, constant, loop, unravel, when
from compiler.codegen.memory import Pointer
from compiler.cuda import ptx
from compiler.cuda.fragments import Results
from compiler.cuda.mma import ROW_BYTES
from compiler.dtypes import FLOAT32, INT32, INT64
from compiler.executable import Grid

WARPGROUP = 4 * ptx.WARP
SHARED_BYTES = 228 * 1024  # of a multiprocessor; each block costs 1 KiB of it besides what it asks for
MAX_STAGES = 6
DESCRIPTOR = 1 << 62 | 64 << 32 | 1 << 16  # of a matrix in shared memory: 128-byte swizzle, 1024 bytes to 8 rows
COPY = "cp.async.bulk.tensor.{}.mbarrier::complete_tx::bytes [$0], "


@dataclass(frozen=True)
class WgmmaTile:
    rows: int
    columns: int
    blocks_per_processor: int  # with several, one block's epilogue overlaps another's products

    @property
    def multipliers(self) -> int:
        return self.rows // 64 * WARPGROUP

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * ROW_BYTES

    @property
    def stages(self) -> int:
        return min((SHARED_BYTES // self.blocks_per_processor - 1024) // (self.stage_bytes + 16), MAX_STAGES)


@dataclass(frozen=True)
class Windows:
    """A convolution over two spatial axes. Each tuple is (height, width)."""

    stops: tuple[Index, ...]
    strides: tuple[Index, ...]
    pads: tuple[Index, ...]
    reach: tuple[Index, ...]  # the window's size times its dilation
    dilations: tuple[Index, ...]


@dataclass(frozen=True)
class WgmmaGemm:
    tile: WgmmaTile
    a: Pointer  # both are tensor maps
    b: Pointer
    windows: Windows | None
    channels: Size  # the depth of one tap
    steps: Size  # for each tile
    column_tiles: Size
    tiles: Size
    blocks: Size
    results: Results

    @property
    def blocks_per_processor(self) -> int:
        return self.tile.blocks_per_processor

    @property
    def grid(self) -> Grid:
        return Grid(
            self.blocks.number, self.tile.multipliers + ptx.WARP, self.tile.stages * (self.tile.stage_bytes + 16)
        )

    def program(self, stage: Stage) -> Callable[..., None]:
        from compiler.cuda.numba_cuda import cuda

        start, feed, multiply = map(stage, (WgmmaGemm._start, WgmmaGemm._feed, WgmmaGemm._multiply))
        feeder = self.tile.multipliers

        def wgmma_gemm(p: Any) -> None:
            warp = start(p)
            tile, turn = cuda.blockIdx.x, 0
            if warp * 32 >= feeder:
                while cuda.threadIdx.x == feeder and tile < p.tiles:
                    turn = feed(p, tile, turn)
                    tile += p.blocks
            else:
                while tile < p.tiles:
                    turn = multiply(p, tile, turn, warp)
                    tile += p.blocks

        return wgmma_gemm

    def _ring(self, turn: Val) -> tuple[Val, Val, Val, Val]:
        """The stage that a turn uses, its `full` and `empty` barriers, and the parity of its round."""
        tile, slot = self.tile, turn % self.tile.stages
        barriers = ptx.shared_memory() + tile.stages * tile.stage_bytes + slot * 16
        return ptx.shared_memory() + slot * tile.stage_bytes, barriers, barriers + 8, turn // tile.stages & 1

    def _corner(self, tile: Val) -> tuple[Val, Val]:
        return tile // self.column_tiles * self.tile.rows, tile % self.column_tiles * self.tile.columns

    def _start(self) -> Val:
        """Set the barriers up. Gives the warp's number in a form that the assembler knows all its lanes share."""
        thread = ptx.thread_number()
        with when(thread < self.tile.stages):
            _, full, empty, _ = self._ring(thread)
            ptx.asm("mbarrier.init.shared::cta.b64 [$0], 1;", full)
            ptx.asm(f"mbarrier.init.shared::cta.b64 [$0], {self.tile.multipliers // ptx.WARP};", empty)
            ptx.asm("fence.proxy.async.shared::cta;")
        ptx.barrier()
        return ptx.asm("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", thread // ptx.WARP, results=[INT32])[0]

    def _feed(self, tile: Val, first_turn: Val) -> Val:
        top, left = self._corner(tile)
        per_step, steps_done = ROW_BYTES // self.a.dtype.itemsize, Var(constant(0, INT32))

        def feed_tap(copy_a: Callable[[Val, Val, Val], None]) -> None:
            for channel in loop(0, self.channels, per_step):
                stage, full, empty, parity = self._ring(first_turn + steps_done.get())
                _wait(empty, parity ^ 1)
                ptx.asm(f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {self.tile.stage_bytes};", full)
                copy_a(stage, channel, full)
                _copy_box(self.b, left, stage + self.tile.rows * ROW_BYTES, steps_done.get() * per_step, full)
                steps_done.set(steps_done.get() + 1)

        if windows := self.windows:
            sample, *pixel = unravel(top, (0, *windows.stops))
            y, x = (at * step - pad for at, step, pad in zip(pixel, windows.strides, windows.pads, strict=True))
            for down in loop(0, windows.reach[0], windows.dilations[0]):
                for right in loop(0, windows.reach[1], windows.dilations[1]):
                    feed_tap(partial(_copy_windows, self.a, (x, y, sample), (right, down)))
        else:
            feed_tap(partial(_copy_box, self.a, top))
        return (first_turn + self.steps) % (2 * self.tile.stages)

    def _multiply(self, tile: Val, first_turn: Val, warp: Val) -> Val:
        top, left = self._corner(tile)
        self.results.prefetch(top + warp * 16, left, self.tile.columns)
        sums = [Var(constant(0, FLOAT32)) for _ in range(self.tile.columns // 2)]
        end = first_turn + self.steps
        for turn in loop(first_turn, end):
            stage, full, _, parity = self._ring(turn)
            _wait(full, parity)
            totals = [total.get() for total in sums]
            ptx.asm("wgmma.fence.sync.aligned;")
            a, b = stage + warp // 4 * 64 * ROW_BYTES, stage + self.tile.rows * ROW_BYTES
            for offset in range(0, ROW_BYTES, 32):
                totals = self._wgmma(a + offset, b + offset, totals)
            ptx.asm("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;")  # for the step before
            for total, value in zip(sums, totals, strict=True):
                total.set(value)
            with when(turn > first_turn):
                self._release(turn - 1)
        totals = ptx.asm("wgmma.wait_group.sync.aligned 0;", updates=[total.get() for total in sums])
        self._release(end - 1)
        self.results.store([totals[i : i + 4] for i in range(0, len(totals), 4)], top + warp * 16, left)
        return end % (2 * self.tile.stages)

    def _wgmma(self, a: Val, b: Val, totals: list[Val]) -> list[Val]:
        dtype, count = self.a.dtype, len(totals)
        name, shape = ptx.TYPE_NAMES[dtype], f"m64n{self.tile.columns}k{32 // dtype.itemsize}"
        flags = "1, 1, 1" if dtype == FLOAT32 else "1, 1, 1, 0, 0"  # add to the sums; no negation, no transposition
        text = f"wgmma.mma_async.sync.aligned.{shape}.f32.{name}.{name} {ptx.registers(0, count)}"
        descriptors = [(address >> 4).to(INT64) | DESCRIPTOR for address in (a, b)]
        return ptx.asm(f"{text}, ${count}, ${count + 1}, {flags};", *descriptors, updates=totals)

    def _release(self, turn: Val) -> None:
        with when((ptx.thread_number() % ptx.WARP).equals(0)):
            ptx.asm("mbarrier.arrive.shared::cta.b64 _, [$0];", self._ring(turn)[2])


def _wait(barrier: Val, parity: Val) -> None:
    text = "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra AGAIN; }"
    ptx.asm(text, barrier, parity)


def _copy_box(tensor_map: Pointer, row: Val, to: Val, column: Val, barrier: Val) -> None:
    text = COPY.format("2d.shared::cluster.global") + "[$1, {$2, $3}], [$4];"
    ptx.asm(text, to, tensor_map.address, column, row, barrier)


def _copy_windows(
    tensor_map: Pointer, corner: tuple[Val, ...], tap: tuple[Val, ...], to: Val, channel: Val, barrier: Val
) -> None:
    """One tap of a tile's windows, from the first one's corner on."""
    text = COPY.format("4d.shared::cluster.global.im2col") + "[$1, {$2, $3, $4, $5}], [$6], {$7, $8};"
    ptx.asm(text, to, tensor_map.address, channel, *corner, barrier, *(distance.to(ptx.INT16) for distance in tap))
