"""A program's constants: one file in the cache, and one block of memory when it is loaded."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from compiler.cache import Cache, digest
from compiler.executable import SLACK, Executable, Place, Region
from compiler.graph.view import Buffer
from compiler.memory_plan import aligned

PAGE = 4096


class Weights:
    """The constant buffers, end to end. Equal ones are stored once."""

    def __init__(self, buffers: list[Buffer]) -> None:
        self.size = 0
        self.places: dict[Buffer, Place] = {}
        self._distinct: dict[str, tuple[Place, Buffer]] = {}
        for buffer in dict.fromkeys(buffers):
            content = hashlib.sha256(self._bytes(buffer)).hexdigest()
            if content not in self._distinct:
                self._distinct[content] = Place(Region.WEIGHTS, self.size), buffer
                self.size += aligned(buffer.nbytes)
            self.places[buffer] = self._distinct[content][0]
        self.name = "weights-" + digest(*self._distinct, self.size)

    def save(self, cache: Cache) -> None:
        """Programs with the same weights share one file."""
        if not _find(self.name, self.size + SLACK, cache):
            cache.write_file(self.name, self._chunks())

    def _chunks(self) -> Iterator[bytes | memoryview]:
        for _, buffer in self._distinct.values():
            yield self._bytes(buffer)
            yield bytes(aligned(buffer.nbytes) - buffer.nbytes)
        yield bytes(SLACK)

    @staticmethod
    def _bytes(buffer: Buffer) -> memoryview:
        return np.ascontiguousarray(buffer.data).reshape(-1).view(np.uint8).data


def _find(name: str, size: int, cache: Cache) -> Path | None:
    path = cache.find(name)
    return path if path and path.stat().st_size == size else None


def read_weights(executable: Executable, cache: Cache) -> np.ndarray | None:
    """A copy, so that two processes that are being compared share no memory. None if the cache has lost them."""
    if not (path := _find(executable.weights, executable.weights_bytes, cache)):
        return None
    weights = page_aligned(executable.weights_bytes)
    with path.open("rb") as file:
        file.readinto(weights.data)
    return weights


def page_aligned(size: int) -> np.ndarray:
    """Zeroed bytes."""
    memory = np.zeros(size + PAGE, np.uint8)
    return memory[-memory.ctypes.data % PAGE :][:size]
