"""Packs a program's constants into one file for each region, and writes the files to the cache."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from compiler.cache import Cache, digest
from compiler.graph.view import Buffer
from compiler.planning.memory_plan import aligned
from compiler.runtime.executable import ALIGNMENT, TAIL_PADDING, Location, Region, WeightsFile
from compiler.runtime.weights import WORD, checksum, find_weights, sum_of_words

PART_ROWS = 16  # a matrix is looked for inside a larger one at multiples of this many rows


class WeightPlan:
    """Places the constants of one program, or of several entry points, which then share what they have in common."""

    def __init__(self) -> None:
        self._regions = {Region.WEIGHTS: _PackedWeights(Region.WEIGHTS)}

    def add(self, buffers: list[Buffer]) -> dict[Buffer, Location]:
        """Return the locations of one entry point's buffers."""
        locations = self._regions[Region.WEIGHTS].add([buffer for buffer in buffers if not buffer.is_cold])
        if cold := [buffer for buffer in buffers if buffer.is_cold]:
            locations |= self._regions.setdefault(Region.COLD_WEIGHTS, _PackedWeights(Region.COLD_WEIGHTS)).add(cold)
        return locations

    def save(self, cache: Cache) -> dict[Region, WeightsFile]:
        for weights in self._regions.values():
            weights.save(cache)
        return {region: weights.file for region, weights in self._regions.items()}


class _PackedWeights:
    """Constant buffers laid end to end. Buffers with equal content are stored once."""

    def __init__(self, region: Region) -> None:
        self._region, self._size = region, 0
        self._distinct: dict[str, tuple[Location, Buffer]] = {}

    @property
    def file(self) -> WeightsFile:
        return WeightsFile("weights-" + digest(*self._distinct, self._size + WORD), self._size + TAIL_PADDING)

    def add(self, buffers: list[Buffer]) -> dict[Buffer, Location]:
        earlier, locations = _RowIndex(self._distinct.values()), {}
        for buffer in dict.fromkeys(buffers):
            content = hashlib.sha256(self._bytes(buffer)).hexdigest()
            if content in self._distinct:
                locations[buffer] = self._distinct[content][0]
            elif part := earlier.find(buffer):
                locations[buffer] = part
            else:
                locations[buffer] = Location(self._region, self._size)
                self._distinct[content] = locations[buffer], buffer
                self._size += aligned(buffer.nbytes)
        return locations

    def save(self, cache: Cache) -> None:
        """Write the file unless the cache has it, so that programs with the same weights share one."""
        if not find_weights(self.file, cache):
            cache.write_file(self.file.name, self._chunks())

    def _chunks(self) -> Iterator[bytes | memoryview]:
        total = 0
        for _, buffer in self._distinct.values():
            yield (data := self._bytes(buffer))
            total += sum_of_words(data)
            yield bytes(aligned(buffer.nbytes) - buffer.nbytes)
        yield bytes(TAIL_PADDING) + checksum(total)

    @staticmethod
    def _bytes(buffer: Buffer) -> memoryview:
        return np.ascontiguousarray(buffer.data).reshape(-1).view(np.uint8).data


class _RowIndex:
    """Finds a matrix that is a run of another's rows, as when only one entry point keeps merged layers whole."""

    def __init__(self, placed: Iterable[tuple[Location, Buffer]]) -> None:
        self._tails: defaultdict[int, list[tuple[Location, np.ndarray]]] = defaultdict(list)  # by the first row's hash
        for location, buffer in placed:
            if (matrix := _as_matrix(buffer)) is not None:
                for row in range(0, len(matrix), PART_ROWS):
                    start = Location(location.region, location.offset + row * matrix[0].nbytes)
                    if start.offset % ALIGNMENT == 0:
                        self._tails[hash(matrix[row].tobytes())].append((start, matrix[row:]))

    def find(self, buffer: Buffer) -> Location | None:
        if (matrix := _as_matrix(buffer)) is None:
            return None
        tails = self._tails.get(hash(matrix[0].tobytes()), ())
        return next((start for start, tail in tails if tail[: len(matrix)].tobytes() == matrix.tobytes()), None)


def _as_matrix(buffer: Buffer) -> np.ndarray | None:
    assert buffer.data is not None
    return matrix if (matrix := buffer.data.squeeze()).ndim == 2 and matrix.size else None
