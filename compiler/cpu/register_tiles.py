"""Chooses the shape of the micro-kernel's register tile for each CPU."""

from compiler.target import Target

Heights = tuple[int, ...]  # the full height, followed by shorter ones for the last rows
Tiles = dict[int, Heights]

# For each width in vectors, the heights whose accumulators leave just enough registers for the operands.
SIXTEEN_REGISTERS: Tiles = {2: (6, 4, 2), 1: (8, 4, 2)}
AVX512: Tiles = {4: (6, 4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}
AVX512_TALL: Tiles = {3: (8, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}
NEON: Tiles = {4: (4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}  # each row takes a register too
SHORT_AND_WIDE = {1: (8, 4, 2, 1), 2: (4, 2, 1)}  # for so many rows, the widths that 16 registers hold
FEW_ROWS = 32


def register_tiles(target: Target) -> Tiles:
    """Returns the heights of the tile of each width, widest first."""
    return NEON if target.is_arm else AVX512 if target.registers == 32 else SIXTEEN_REGISTERS


def tall_tiles(rows: int, target: Target, most_vectors: int = 3) -> Tiles | None:
    """Returns taller tiles, if few rows fill those exactly.

    Few rows are bound by prefetching the weights, of which every row of tiles does an equal share. A short last one has
    no time to hide its share.
    """
    if register_tiles(target) is not AVX512 or rows > FEW_ROWS or rows % 8:
        return None
    return {vectors: heights for vectors, heights in AVX512_TALL.items() if vectors <= most_vectors}


def wide_tiles(rows: int, target: Target) -> Tiles | None:
    """Returns wider tiles, if so few rows would leave too few sums to hide a multiply-add's latency."""
    if register_tiles(target) is not SIXTEEN_REGISTERS or rows not in SHORT_AND_WIDE:
        return None
    return dict.fromkeys(SHORT_AND_WIDE[rows], (rows,))
