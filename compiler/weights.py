"""A program's constants: one file in the cache, and one block of memory when it is loaded."""

from pathlib import Path

import numpy as np

from compiler.cache import Cache
from compiler.executable import Executable

PAGE = 4096


def find_weights(name: str, size: int, cache: Cache) -> Path | None:
    path = cache.find(name)
    return path if path and path.stat().st_size == size else None


def read_weights(executable: Executable, cache: Cache) -> np.ndarray | None:
    """A copy, so that two processes that are being compared share no memory. None if the cache has lost them."""
    if not (path := find_weights(executable.weights, executable.weights_bytes, cache)):
        return None
    weights = page_aligned(executable.weights_bytes)
    with path.open("rb") as file:
        file.readinto(weights.data)
    return weights


def fresh_weights(executable: Executable, cache: Cache) -> np.ndarray:
    """Of an executable that has only just been built."""
    if (weights := read_weights(executable, cache)) is None:
        raise RuntimeError(f"the compiled weights vanished from the cache {cache.folder}")
    return weights


def page_aligned(size: int) -> np.ndarray:
    """Zeroed bytes."""
    memory = np.zeros(size + PAGE, np.uint8)
    return memory[-memory.ctypes.data % PAGE :][:size]
