"""The WGMMA kernels' tile, and the ring of stages in shared memory through which its operands pass.

A stage has two mbarriers: `full` completes when its bytes have landed, and `empty` when every warp that multiplies it
has finished. Both operands are K-major and swizzled, in rows of 32, 64 or 128 bytes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from compiler.codegen.language import Val, Var, select
from compiler.cuda import ptx, split_k
from compiler.dtypes import INT32

WARPGROUP = 4 * ptx.WARP
WGMMA_ROWS = 64  # the height of one WGMMA instruction
SHARED_BYTES = 228 * 1024  # shared memory of a multiprocessor; each block also reserves 1 KiB of it
BARRIER_BYTES = 256  # room for the mbarriers of all stages, and for split-K's
MAX_STAGES = 12


@dataclass(frozen=True)
class WgmmaTile:
    rows: int
    columns: int
    blocks_per_processor: int  # with several, one block's epilogue overlaps another's products
    warpgroup_rows: int = WGMMA_ROWS
    teams: int = 1  # with two, they take turns (ping-pong): one multiplies a tile while the other stores the last

    @property
    def team_threads(self) -> int:
        return self.rows // self.warpgroup_rows * WARPGROUP

    @property
    def consumer_threads(self) -> int:
        return self.teams * self.team_threads

    @property
    def sums_per_thread(self) -> int:
        return self.warpgroup_rows * self.columns // WARPGROUP


class Slot(NamedTuple):
    """The addresses of a stage and its two mbarriers, and the parity of their phase."""

    stage: Val
    full: Val
    empty: Val
    parity: Val


@dataclass(frozen=True)
class StageRing:
    """Lays out a block's shared memory. A stage holds rows of `a`, followed by the columns of `b` for each tap."""

    tile: WgmmaTile
    row_bytes: int
    taps: int  # taps that share one stage's rows
    is_split: bool  # whether split-K needs room for its reduction
    stages: int

    @staticmethod
    def largest(tile: WgmmaTile, row_bytes: int, taps: int, is_split: bool) -> StageRing:
        ring = StageRing(tile, row_bytes, taps, is_split, 0)
        available = SHARED_BYTES // tile.blocks_per_processor - 1024 - ring.other_bytes
        return replace(ring, stages=min(available // ring.stage_bytes, MAX_STAGES))

    @property
    def rows(self) -> int:
        return self.tile.rows + self.taps - 1

    def columns_start(self, tap: int) -> int:
        return _aligned(self.rows * self.row_bytes) + tap * self.tile.columns * self.row_bytes

    @property
    def stage_bytes(self) -> int:
        return _aligned(self.columns_start(self.taps))

    @property
    def other_bytes(self) -> int:
        return BARRIER_BYTES + split_k.exchange_bytes(self.tile.rows, self.tile.columns) * self.is_split

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_bytes + self.other_bytes

    def slot(self, number: Val, parity: Val) -> Slot:
        barriers = ptx.shared_memory() + self.stages * self.stage_bytes + number * 16
        return Slot(ptx.shared_memory() + number * self.stage_bytes, barriers, barriers + 8, parity)

    def split_k_barrier(self) -> Val:
        return self.split_k_scratch() - 8

    def split_k_scratch(self) -> Val:
        return ptx.shared_memory() + (self.stages * self.stage_bytes + BARRIER_BYTES)


def _aligned(size: int) -> int:
    """Rounds up to the 1024 bytes that the 128-byte swizzle needs."""
    return size + -size % 1024


class RingCursor:
    """Follows the iterations round the ring. With small tiles, a division in each would bound the kernel."""

    def __init__(self, ring: StageRing, iteration: Val) -> None:
        self._ring, self._number, self._parity = ring, Var(iteration % ring.stages), Var(iteration // ring.stages & 1)

    def take(self, step: int = 1) -> Slot:
        """Returns the current slot, and moves on."""
        number, parity = self._number.get(), self._parity.get()
        wraps = number > self._ring.stages - step - 1
        self._number.set(number + select(wraps, step - self._ring.stages, step))
        self._parity.set(parity ^ wraps.to(INT32))
        return self._ring.slot(number, parity)
