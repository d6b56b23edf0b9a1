"""Chooses the shape of the micro-kernel's register tile for each CPU."""

from compiler.target import Target

Heights = tuple[int, ...]  # the full height, followed by shorter ones for the last rows
Tiles = dict[int, Heights]

# For each width in vectors, the heights whose accumulators leave just enough registers for the operands.
SIXTEEN_REGISTERS: Tiles = {2: (6, 4, 2), 1: (8, 4, 2)}
AVX512: Tiles = {4: (6, 4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}
NEON: Tiles = {4: (4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}  # each row takes a register too


def register_tiles(target: Target) -> Tiles:
    """Returns the heights of the tile of each width, widest first."""
    return NEON if target.is_arm else AVX512 if target.registers == 32 else SIXTEEN_REGISTERS
