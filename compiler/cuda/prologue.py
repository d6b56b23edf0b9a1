"""Prologue fusion on Hopper: the WGMMA kernel applies a map to its left operand, on the way to the tensor cores.

That saves writing and reading the map's result, as a pre-activation layer of DenseNet would. A thread takes 32 adjacent
bytes of its two rows from each stage, so the weights' depth is permuted to match.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.codegen.kernel import Size
from compiler.codegen.language import Val, Var, constant, loop, minimum, select, vector
from compiler.codegen.memory import Span
from compiler.cuda import ptx, tma
from compiler.cuda.channel_map import ChannelMap
from compiler.cuda.stage_ring import RingCursor
from compiler.cuda.wgmma import TileWork, WgmmaGemm
from compiler.cuda.wgmma_instruction import STEP_BYTES, left_fragments, matrix_descriptor, multiply_into
from compiler.dtypes import FLOAT32, INT32
from compiler.gpu.machine import CHUNK, gpu

ROW_BYTES = tma.SWIZZLE_BYTES
SECTOR_FLOATS = 8


@dataclass(frozen=True, kw_only=True)
class PrologueGemm(WgmmaGemm):
    prologue: ChannelMap
    depth: Size  # whole chunks

    def _await_inputs(self) -> None:
        """Also loads the map's constants into the L1 cache, or else each step would wait for its own from memory."""
        super()._await_inputs()
        for channel in loop(
            gpu().thread_index() * SECTOR_FLOATS, self.depth, self.tile.consumer_threads * SECTOR_FLOATS
        ):
            for value in self.prologue.load_constants(Span(channel)):
                ptx.keep(value.to(FLOAT32))

    def _multiply(self, work: TileWork, bands: Sequence[Val]) -> tuple[list[list[Val]], None]:
        """Each step is waited for, since the next needs its registers. The warpgroups fill each other's gaps."""
        thread, lanes = gpu().thread_index(), CHUNK // self.prologue.dtype.itemsize
        row, chunks = bands[0] + thread // ptx.WARP % 4 * 16 + thread // 4 % 8, [thread % 4 * 2 + i for i in range(2)]
        cursor = RingCursor(self.ring, work.iteration)
        totals = [Var(constant(0, FLOAT32)) for _ in range(self.tile.sums_per_thread)]
        for step in loop(work.first_step, work.end_step, may_unroll=False):
            slot, channels = cursor.take(), [(step * (ROW_BYTES // CHUNK) + chunk) * lanes for chunk in chunks]
            constants = [self.prologue.load_constants(Span(minimum(x, self.depth - lanes), lanes)) for x in channels]
            tma.mbarrier_wait(slot.full, slot.parity)
            rows = [
                [
                    self._mapped(tma.swizzled(slot.stage, row, chunk) + below * ROW_BYTES, channel, given)
                    for chunk, channel, given in zip(chunks, channels, constants, strict=True)
                ]
                for below in (0, 8)
            ]
            start = self.ring.columns_start(0)
            rights = [matrix_descriptor(slot.stage, ROW_BYTES, start + x) for x in range(0, ROW_BYTES, STEP_BYTES)]
            multiply_into(totals, self.prologue.dtype, left_fragments(rows), rights)
            self._release(slot.empty)
        return [[total.get() for total in totals]], None

    def _mapped(self, address: Val, channel: Val, constants: Sequence[Val]) -> Val:
        """Maps one chunk. Past the depth it gives zeros, since the map of TMA's zeros need not be finite."""
        dtype = self.prologue.dtype
        elements = vector(ptx.load_shared(address, INT32, 4)).bitcast_to(dtype).to(FLOAT32)
        words = self.prologue.apply(elements, constants).bitcast_to(INT32)
        return select(channel < self.depth, words, 0).bitcast_to(dtype)
