"""Chooses a product's tile from its shape. benchmarks/cuda_tiles.py times every choice."""

from compiler.cuda.mma import MmaTile
from compiler.cuda.wgmma import WgmmaTile

WGMMA_TILES = [
    WgmmaTile(128, 256, 1),
    WgmmaTile(128, 192, 1),
    WgmmaTile(128, 128, 1),
    WgmmaTile(128, 128, 2),
    WgmmaTile(192, 128, 1),
    WgmmaTile(256, 128, 1),
    WgmmaTile(256, 64, 1),
    WgmmaTile(128, 64, 2),
    WgmmaTile(64, 128, 2),
    WgmmaTile(64, 64, 3),
]
MMA_TILES = [MmaTile(128, 128, 64, 32, 3), MmaTile(128, 64, 64, 32, 3), MmaTile(64, 64, 32, 32, 3)]


def choose_wgmma(rows: int, columns: int, steps: int, processors: int) -> WgmmaTile:
    """By a rough count of cycles: a step waits for the tensor cores or for its bytes, and blocks that share a
    multiprocessor hide each other's epilogues.
    """

    def cost(tile: WgmmaTile) -> float:
        rounds = -(-(-(-rows // tile.rows) * -(-columns // tile.columns)) // processors)
        area = tile.rows * tile.columns
        step = max(area / 32, tile.stage_bytes / 40)
        return rounds * (steps * step + area / (16 * tile.blocks_per_processor))

    return min(WGMMA_TILES, key=cost)


def choose_mma(rows: int, columns: int, batches: int, processors: int) -> MmaTile:
    """The largest tile that is mostly filled and still gives every multiprocessor work."""
    for tile in MMA_TILES:
        count = batches * -(-rows // tile.rows) * -(-columns // tile.columns)
        if count >= processors and count * tile.rows * tile.columns <= 1.4 * batches * rows * columns:
            return tile
    return MMA_TILES[-1]
