"""Ranks the ways to tile a product, from its shape. With a GPU at hand, compiler/tuning.py times the first few."""

from dataclasses import dataclass

from compiler.cuda.clusters import MAX_BLOCKS
from compiler.cuda.fragments import GROUP
from compiler.cuda.mma import MmaTile
from compiler.cuda.wgmma import WgmmaTile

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
    WgmmaTile(128, 64, 2),
    WgmmaTile(64, 128, 2),
    WgmmaTile(64, 64, 3),
    WgmmaTile(256, 32, 2),
    WgmmaTile(128, 32, 3),
    WgmmaTile(64, 32, 4),
]
NARROW_TILES = [WgmmaTile(256, 16, 2), WgmmaTile(128, 16, 4)]  # for at most 16 columns, which are packed for them
SPLIT_TILES = [WgmmaTile(128, 128, 1), WgmmaTile(64, 128, 1), WgmmaTile(64, 64, 2), WgmmaTile(64, 32, 2)]
MMA_TILES = [MmaTile(128, 128, 64, 32, 3), MmaTile(128, 64, 64, 32, 3), MmaTile(64, 64, 32, 32, 3)]
CANDIDATES = 8


@dataclass(frozen=True)
class Work:
    """A product's shape, as the `wgmma` kernel sees it."""

    rows: int
    columns: int
    groups: int
    steps: int
    row_bytes: int

    def tiles(self, tile: WgmmaTile) -> tuple[int, int]:
        return -(-self.rows // tile.rows), -(-self.columns // tile.columns)


def rank_wgmma(work: Work, processors: int) -> list[tuple[WgmmaTile, int]]:
    """Tiles, each with the number of blocks that share one. By a rough count of cycles: a step waits for the tensor
    cores or for its bytes, and blocks that share a multiprocessor hide each other's epilogues.
    """

    def blocks(tile: WgmmaTile, parts: int) -> int:
        down, across = work.tiles(tile)
        return down * across * parts

    def cost(choice: tuple[WgmmaTile, int]) -> float:
        tile, parts = choice
        area = tile.rows * tile.columns
        step = max(area * work.row_bytes / 4096, (tile.rows + tile.columns) * max(work.row_bytes, 64) / 40)
        tail = area / (16 * tile.blocks_per_processor) + (parts > 1) * (800 + area / 8)
        return -(-blocks(tile, parts) // processors) * (-(-work.steps // parts) * step + tail)

    if work.columns <= GROUP // 2:
        return [(tile, 1) for tile in NARROW_TILES]
    choices = [(tile, 1) for tile in WGMMA_TILES] + [
        (tile, parts)
        for tile in SPLIT_TILES
        for parts in (2, 4, MAX_BLOCKS)
        if 2 * parts <= work.steps and blocks(tile, parts) <= processors * tile.blocks_per_processor
    ]
    fitting = [each for each in choices if work.groups == 1 or work.columns // work.groups % each[0].columns == 0]
    ranked = sorted(fitting, key=cost)[:CANDIDATES]
    return [choice for choice in ranked if cost(choice) <= 2 * cost(ranked[0])]


def choose_mma(rows: int, columns: int, batches: int, processors: int) -> MmaTile:
    """The largest tile that is mostly filled and still gives every multiprocessor work."""
    for tile in MMA_TILES:
        count = batches * -(-rows // tile.rows) * -(-columns // tile.columns)
        if count >= processors and count * tile.rows * tile.columns <= 1.4 * batches * rows * columns:
            return tile
    return MMA_TILES[-1]
