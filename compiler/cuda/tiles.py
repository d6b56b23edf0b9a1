"""Ranks the tile sizes and split-K factors for a GEMM with a cost model. Given a GPU, autotuning times the best few."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from compiler.cuda import turing
from compiler.cuda.fragments import COLUMN_GROUP
from compiler.cuda.mma import MmaTile
from compiler.cuda.split_k import MAX_CLUSTER_BLOCKS
from compiler.cuda.wgmma import STEP_BYTES, StageRing, WgmmaTile
from compiler.gpu.gemm import largest_filled
from compiler.target import Target

WGMMA_TILES = [
    WgmmaTile(128, 256, 1),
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
MMA_TILES = [MmaTile(128, 128, 64, 32, 3), MmaTile(128, 64, 64, 32, 3), MmaTile(64, 64, 32, 32, 3)]
MAX_CANDIDATES = 7


@dataclass(frozen=True)
class GemmShape:
    """A GEMM's shape, as the WGMMA kernel sees it."""

    rows: int
    columns: int
    groups: int
    steps: int
    row_bytes: int
    taps: int  # taps that share one step's rows


@dataclass(frozen=True)
class TileChoice:
    gemm: GemmShape
    tile: WgmmaTile
    splits: int = 1  # the split-K factor: blocks that share a tile

    @property
    def ring(self) -> StageRing:
        return StageRing(self.tile, self.gemm.row_bytes, self.gemm.taps, self.splits > 1)

    @property
    def tiles(self) -> tuple[int, int]:
        return -(-self.gemm.rows // self.tile.rows), -(-self.gemm.columns // self.tile.columns)

    @property
    def blocks(self) -> int:
        return math.prod(self.tiles) * self.splits

    def fits(self, processors: int) -> bool:
        gemm, tile = self.gemm, self.tile
        is_in_a_group = gemm.groups == 1 or gemm.columns // gemm.groups % tile.columns == 0
        is_one_wave = 2 * self.splits <= gemm.steps and self.blocks <= processors * tile.blocks_per_processor
        return is_in_a_group and self.ring.stages >= 3 and (self.splits == 1 or is_one_wave)

    def cycles(self, processors: int) -> float:
        """Estimates the kernel's time.

        A step is bound by either the tensor cores or its loads. Blocks that share a multiprocessor hide each other's
        epilogues.
        """
        gemm, tile = self.gemm, self.tile
        instructions = tile.rows // 64 * gemm.taps * gemm.row_bytes // STEP_BYTES
        products = instructions * max(tile.columns / 2, (64 + tile.columns) / 4)
        loads = (tile.rows * max(gemm.row_bytes, 96) + gemm.taps * tile.columns * max(gemm.row_bytes, 64)) / 40
        area = tile.rows * tile.columns
        tail = area / (16 * tile.blocks_per_processor) + (self.splits > 1) * (800 + area / 8)
        return -(-self.blocks // processors) * (-(-gemm.steps // self.splits) * max(products, loads) + tail)


def rank_wgmma(forms: Sequence[GemmShape], processors: int) -> list[TileChoice]:
    """Returns the most promising choices, the best first. `forms` are equivalent shapes of the same GEMM."""
    if forms[0].columns <= COLUMN_GROUP // 2:
        choices = [TileChoice(gemm, tile) for gemm in forms for tile in NARROW_TILES]
    else:
        choices = [TileChoice(gemm, tile) for gemm in forms for tile in WGMMA_TILES]
        choices += [
            TileChoice(gemm, tile, splits)
            for gemm in forms
            for tile in SPLIT_K_TILES
            for splits in (2, 4, MAX_CLUSTER_BLOCKS)
        ]
    cycles = {choice: choice.cycles(processors) for choice in choices if choice.fits(processors)}
    ranked = sorted(cycles, key=cycles.__getitem__)[:MAX_CANDIDATES]
    return [choice for choice in ranked if cycles[choice] <= 2 * cycles[ranked[0]]]


def choose_mma(rows: int, columns: int, batches: int, target: Target) -> MmaTile:
    tiles = turing.TILES if target.arch == turing.ARCH else MMA_TILES
    return largest_filled(tiles, rows, columns, batches, target.processors)
