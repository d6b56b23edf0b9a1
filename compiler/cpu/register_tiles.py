"""Chooses the shape of the micro-kernel's register tile for each CPU."""

from compiler.target import Target

Heights = tuple[int, ...]  # the full height, followed by shorter ones for the last rows

# For each width in vectors, the heights whose accumulators leave just enough registers for the operands.
SIXTEEN_REGISTERS = {2: (6, 4, 2), 1: (8, 4, 2)}
AVX512 = {4: (6, 4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}
NEON = {4: (4, 2), 3: (6, 4, 2), 2: (8, 4, 2), 1: (8, 4, 2)}  # it multiplies by lane, so each row takes a register too


def register_tiles(target: Target) -> dict[int, Heights]:
    """Returns the heights of the tile of each width, widest first."""
    return NEON if target.is_arm else AVX512 if target.registers == 32 else SIXTEEN_REGISTERS
