"""Lays a program's constants end to end, and writes them to the cache."""

import hashlib
from collections.abc import Iterator

import numpy as np

from compiler.cache import Cache, digest
from compiler.executable import SLACK, Place, Region
from compiler.graph.view import Buffer
from compiler.memory_plan import aligned
from compiler.weights import find_weights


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
        if not find_weights(self.name, self.size + SLACK, cache):
            cache.write_file(self.name, self._chunks())

    def _chunks(self) -> Iterator[bytes | memoryview]:
        for _, buffer in self._distinct.values():
            yield self._bytes(buffer)
            yield bytes(aligned(buffer.nbytes) - buffer.nbytes)
        yield bytes(SLACK)

    @staticmethod
    def _bytes(buffer: Buffer) -> memoryview:
        return np.ascontiguousarray(buffer.data).reshape(-1).view(np.uint8).data
