"""Ranks the tile sizes and split-K factors for a GEMM with a cost model. Given a GPU, autotuning times the best few."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from compiler.cuda import turing
from compiler.cuda.fragments import COLUMN_GROUP
from compiler.cuda.mma import MmaTile
from compiler.cuda.split_k import MAX_CLUSTER_BLOCKS
from compiler.cuda.stage_ring import StageRing, WgmmaTile
from compiler.cuda.unpacking_producer import COLUMNS_AT_ONCE
from compiler.cuda.wgmma_instruction import STEP_BYTES
from compiler.gpu.gemm import largest_filled
from compiler.target import Target

WGMMA_TILES = [
    WgmmaTile(128, 256, 1),
    WgmmaTile(128, 192, 1, 128, teams=2),
    WgmmaTile(128, 128, 1, 128, teams=2),
    WgmmaTile(64, 128, 1, teams=2),
    WgmmaTile(192, 192, 1),
    WgmmaTile(128, 192, 1),
    WgmmaTile(128, 128, 1),
    WgmmaTile(128, 128, 2),
    WgmmaTile(192, 128, 1),
    WgmmaTile(256, 128, 1),
    WgmmaTile(128, 160, 1),
    WgmmaTile(128, 96, 2),
    WgmmaTile(256, 64, 1),
    WgmmaTile(192, 64, 1),
    WgmmaTile(128, 64, 2),
    WgmmaTile(64, 128, 2),
    WgmmaTile(64, 64, 3),
    WgmmaTile(256, 32, 1),
    WgmmaTile(256, 32, 2),
    WgmmaTile(128, 32, 2),
    WgmmaTile(128, 32, 3),
    WgmmaTile(64, 32, 4),
]
NARROW_TILES = [WgmmaTile(256, 16, 2), WgmmaTile(128, 16, 4)]  # for at most 16 columns
SPLIT_K_TILES = [WgmmaTile(128, 128, 1), WgmmaTile(64, 128, 1), WgmmaTile(64, 64, 2), WgmmaTile(64, 32, 2)]
UNPACKING_TILES = [
    WgmmaTile(256, 128, 1, 128),
    WgmmaTile(256, 64, 1, 128),
    WgmmaTile(128, 128, 1),
    WgmmaTile(128, 64, 1),
    WgmmaTile(64, 128, 1),
]
TWO_PRODUCT_TILES = [
    WgmmaTile(128, 128, 1),
    WgmmaTile(256, 64, 1),
    WgmmaTile(192, 64, 1),
    WgmmaTile(192, 96, 1),
    WgmmaTile(128, 64, 2),
    WgmmaTile(64, 64, 3),
]
PROLOGUE_TILES = [
    WgmmaTile(128, 256, 1),
    WgmmaTile(192, 128, 1),
    WgmmaTile(128, 128, 1),
    WgmmaTile(64, 128, 2),
    WgmmaTile(64, 64, 3),
    WgmmaTile(64, 32, 4),
]
BACK_TO_BACK_TILES = {  # each with the most sums that a thread has registers for
    WgmmaTile(128, 128, 1): 192,
    WgmmaTile(128, 64, 1): 192,
    WgmmaTile(192, 64, 1): 96,
}
MMA_TILES = [MmaTile(128, 128, 64, 32, 3), MmaTile(128, 64, 64, 32, 3), MmaTile(64, 64, 32, 32, 3)]
MAX_CANDIDATES = 8
MIN_STAGES = 3
LONG_STEPS = 8  # beyond these, a longer ring hides more latency
UNEVEN_ALLOWANCE = 1.04  # keeping the weights in the ring is worth this many more tiles for the busiest block


@dataclass(frozen=True)
class GemmShape:
    """A GEMM's shape, as the WGMMA kernel sees it."""

    rows: int
    columns: int
    groups: int
    steps: int
    row_bytes: int
    taps: int  # taps that share one step's rows
    matrices: int = 1  # multiplied side by side. Each has `columns`
    products: int = 1  # computed one after the other. `steps` counts them all
    is_packed: bool = False
    has_prologue: bool = False
    next_columns: int = 0  # of the next product, in a back-to-back GEMM


@dataclass(frozen=True)
class TileChoice:
    gemm: GemmShape
    tile: WgmmaTile
    processors: int
    splits: int = 1  # the split-K factor: blocks that share a tile

    @property
    def tiles(self) -> tuple[int, int]:
        return -(-self.gemm.rows // self.tile.rows), -(-self.gemm.columns * self.gemm.matrices // self.tile.columns)

    @property
    def blocks(self) -> int:
        return self.tiles[0] if self.gemm.next_columns else math.prod(self.tiles) * self.splits

    @property
    def _resident(self) -> int:
        return self.processors * self.tile.blocks_per_processor

    @property
    def _largest_ring(self) -> StageRing:
        return StageRing.largest(self.tile, self.gemm.row_bytes, self.gemm.taps, self.splits > 1)

    @property
    def is_stationary(self) -> bool:
        """Whether each block keeps its weights in the ring. The blocks must then be a multiple of the tiles across."""
        resident, stages = self._resident - self._resident % self.tiles[1], self._largest_ring.stages
        if self.gemm.is_packed or self.gemm.next_columns or self.blocks <= self._resident or not resident:
            return False
        is_as_even = -(-self.blocks // resident) <= UNEVEN_ALLOWANCE * -(-self.blocks // self._resident)
        return is_as_even and stages - stages % self.gemm.steps >= MIN_STAGES

    @property
    def ring(self) -> StageRing:
        ring = self._largest_ring
        return replace(ring, stages=ring.stages - ring.stages % self.gemm.steps) if self.is_stationary else ring

    @property
    def clusters(self) -> int:
        resident = self._resident - self._resident % self.tiles[1] * self.is_stationary
        return min(self.blocks, resident) // self.splits

    def deepened(self) -> TileChoice:
        """Gives a long product a longer ring, if it has too few blocks to share the multiprocessors."""
        needed = min(-(-self.blocks // self.processors), self.tile.blocks_per_processor)
        is_long = self.gemm.steps > LONG_STEPS * self.splits
        return replace(self, tile=replace(self.tile, blocks_per_processor=needed)) if is_long else self

    def fits(self) -> bool:
        gemm, tile = self.gemm, self.tile
        is_in_a_group = gemm.groups == 1 or gemm.columns // gemm.groups % tile.columns == 0
        is_one_wave = 2 * self.splits <= gemm.steps and self.blocks <= self._resident
        has_halves = gemm.matrices == 1 or tile.columns % (2 * COLUMN_GROUP) == 0
        can_unpack = not gemm.is_packed or tile.columns // gemm.matrices % COLUMNS_AT_ONCE == 0
        has_turns = self.blocks > self.processors * (tile.teams - 1)
        is_allowed = is_in_a_group and has_halves and can_unpack and has_turns
        return is_allowed and self.ring.stages >= MIN_STAGES and (self.splits == 1 or is_one_wave)

    def cycles(self) -> float:
        """Estimates the kernel's time.

        A step is bound by either the tensor cores or its loads. Blocks that share a multiprocessor hide each other's
        epilogues, and so do teams.
        """
        gemm, tile = self.gemm, self.tile
        instructions = tile.rows // 64 * gemm.taps * gemm.row_bytes // STEP_BYTES
        products = instructions * max(tile.columns / 2, (64 + tile.columns) / 4)
        weights = 0 if self.is_stationary else gemm.taps * tile.columns * max(gemm.row_bytes, 64)
        loads = (tile.rows * max(gemm.row_bytes, 96) + weights) / 40
        area = tile.rows * tile.columns
        tail = area / (16 * tile.blocks_per_processor * tile.teams) + (self.splits > 1) * (800 + area / 8)
        turns = -(-self.blocks // self.processors) * (self.tiles[1] if gemm.next_columns else 1)
        return turns * (-(-gemm.steps // self.splits) * max(products, loads) + tail)


def rank_wgmma(forms: Sequence[GemmShape], processors: int) -> list[TileChoice]:
    """Returns the most promising choices, the best first. `forms` are equivalent shapes of the same GEMM."""
    whole, split = _tiles_for(forms[0])
    options = [*product(whole, [1]), *product(split, (2, 4, MAX_CLUSTER_BLOCKS))]
    choices = [TileChoice(gemm, tile, processors, splits) for gemm in forms for tile, splits in options]
    cycles = {choice.deepened(): choice.cycles() for choice in choices if choice.fits()}
    ranked = sorted(cycles, key=cycles.__getitem__)[:MAX_CANDIDATES]
    return [choice for choice in ranked if cycles[choice] <= 2 * cycles[ranked[0]]]


def _tiles_for(gemm: GemmShape) -> tuple[list[WgmmaTile], list[WgmmaTile]]:
    """Returns the tiles to try without split-K, and those to try with it."""
    if gemm.next_columns:
        return [
            tile
            for tile, most in BACK_TO_BACK_TILES.items()
            if gemm.columns % tile.columns == 0 and tile.columns * gemm.products + gemm.next_columns <= 2 * most
        ], []
    if gemm.has_prologue:
        return PROLOGUE_TILES, SPLIT_K_TILES
    if gemm.products > 1:
        return TWO_PRODUCT_TILES, []
    whole = UNPACKING_TILES if gemm.is_packed else WGMMA_TILES
    if gemm.matrices > 1:  # split-K would give the two sums of a result to different blocks
        return whole, []
    if gemm.is_packed:
        return whole, [tile for tile in SPLIT_K_TILES if tile in whole]
    return (NARROW_TILES, []) if gemm.columns <= COLUMN_GROUP // 2 else (whole, SPLIT_K_TILES)


def choose_mma(rows: int, columns: int, batches: int, target: Target) -> MmaTile:
    tiles = turing.TILES if target.arch == turing.ARCH else MMA_TILES
    return largest_filled(tiles, rows, columns, batches, target.processors)
