"""Chooses the shape of the micro-kernel's register tile for each CPU."""

from compiler.target import Target

Heights = tuple[int, ...]  # the full height, followed by shorter ones for the last rows
Tiles = dict[int, Heights]

# For each width in vectors, the heights whose accumulators leave just enough registers for the operands.
SIXTEEN_REGISTERS: Tiles = {2: (6, 4, 2), 1: (8, 4, 2)}
AVX512: Tiles = {4: (6, 4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}
AVX512_TALL: Tiles = {3: (8, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}
NEON: Tiles = {4: (4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}  # each row takes a register too
FEW_ROWS = 32


def register_tiles(target: Target) -> Tiles:
    """Returns the heights of the tile of each width, widest first."""
    return NEON if target.is_arm else AVX512 if target.registers == 32 else SIXTEEN_REGISTERS


def streaming_tiles(rows: int, target: Target, most_vectors: int = 3) -> Tiles:
    """Returns the tiles for weights that come from memory, and that each of `rows` rows reads once.

    Few rows are bound by prefetching, of which every row of tiles does an equal share. A short last one has no time to
    hide its share, so the tile is made taller if that leaves none. Entry points that share weights need one width.
    """
    tiles = register_tiles(target)
    if tiles is AVX512 and rows <= FEW_ROWS and rows % 8 == 0 and not target.shares_weights:
        return {vectors: heights for vectors, heights in AVX512_TALL.items() if vectors <= most_vectors}
    return tiles
