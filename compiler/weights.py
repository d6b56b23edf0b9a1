"""A program's constants: one file in the cache, and one block of memory when it is loaded."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from compiler.cache import Cache
from compiler.executable import Executable, Place, Region

PAGE = 4096
MAPPED_BYTES = 1 << 30  # of tables, past which a run reads too little of them to be worth a copy


def find_weights(name: str, size: int, cache: Cache) -> Path | None:
    path = cache.find(name)
    return path if path and path.stat().st_size == size else None


def read_weights(executable: Executable, cache: Cache) -> np.ndarray | None:
    """A copy, so that two processes that are being compared share no memory. None if the cache has lost them.

    Weights that are nearly all huge tables, as a recommender's are, are mapped instead: only what is read takes memory.
    """
    if not (path := find_weights(executable.weights, executable.weights_bytes, cache)):
        return None
    if _table_bytes(executable) > max(MAPPED_BYTES, 0.9 * executable.weights_bytes):
        return np.memmap(path, np.uint8, mode="r")
    weights = page_aligned(executable.weights_bytes)
    with path.open("rb") as file:
        file.readinto(weights.data)
    return weights


def _table_bytes(executable: Executable) -> int:
    """Of the constants that gathers read. Each ends where the next starts."""
    kinds = {
        argument.offset: step.kind
        for step in executable.steps
        for argument in step.arguments
        if isinstance(argument, Place) and argument.region == Region.WEIGHTS
    }
    bounds = pairwise([*sorted(kinds), executable.weights_bytes])
    return sum(end - start for start, end in bounds if kinds[start] == "gather")


def fresh_weights(executable: Executable, cache: Cache) -> np.ndarray:
    """Of an executable that has only just been built."""
    if (weights := read_weights(executable, cache)) is None:
        raise RuntimeError(f"the compiled weights vanished from the cache {cache.folder}")
    return weights


def page_aligned(size: int) -> np.ndarray:
    """Zeroed bytes."""
    memory = np.zeros(size + PAGE, np.uint8)
    return memory[-memory.ctypes.data % PAGE :][:size]
