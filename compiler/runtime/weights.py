"""Loads a program's weights from the cache, where each region is one file with a checksum."""

import mmap
from pathlib import Path

import numpy as np

from compiler.cache import Cache
from compiler.runtime.executable import Executable, Region, WeightsFile
from compiler.target import Target

PAGE = 4096
WORD, CHUNK_BYTES = 8, 1 << 19  # a chunk is still in the processor's cache when it is summed
SUMMING_THREADS, THREAD_BYTES = 4, 32 << 20  # a GPU's weights are summed in parts of this size

LoadedWeights = dict[Region, np.ndarray]


def sum_of_words(data: memoryview) -> int:
    """Sum the 64-bit words, padding the last with zeros. Every load waits for this, and a hash is many times slower."""
    whole = len(data) // WORD * WORD
    return int(np.frombuffer(data[:whole], "<u8").sum()) + int.from_bytes(data[whole:], "little")


def checksum(total: int) -> bytes:
    """Make a checksum from the sum of a file's words. It is inverted, so that a file of zeros does not pass."""
    return (~total % 2**64).to_bytes(WORD, "little")


def find_weights(weights: WeightsFile, cache: Cache, into: np.ndarray | None = None) -> Path | None:
    """Return the file's path, or None if it is missing or damaged. Its content is copied to `into`, if given."""
    if not (path := cache.find(weights.name)) or path.stat().st_size != weights.size + WORD:
        return None
    scratch, total = np.empty(CHUNK_BYTES, np.uint8), 0
    with path.open("rb") as file:
        for start in range(0, weights.size, CHUNK_BYTES):
            chunk = (scratch if into is None else into[start:])[: min(CHUNK_BYTES, weights.size - start)].data
            file.readinto(chunk)
            total += sum_of_words(chunk)
        return path if file.read() == checksum(total) else None


def _map_for_upload(weights: WeightsFile, cache: Cache) -> np.ndarray | None:
    """Map the whole file and check it in place. Return None if it is missing or damaged."""
    from concurrent.futures import ThreadPoolExecutor  # which a CPU's load need not import

    if not (path := cache.find(weights.name)) or path.stat().st_size != weights.size + WORD:
        return None
    with path.open("rb") as file:
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        stored = memoryview(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ))
    content = stored[: weights.size]
    parts = [content[start : start + THREAD_BYTES] for start in range(0, weights.size, THREAD_BYTES)]
    with ThreadPoolExecutor(SUMMING_THREADS) as threads:
        total = sum(threads.map(sum_of_words, parts))
    return np.frombuffer(content, np.uint8) if stored[weights.size :] == checksum(total) else None


def read_weights(executable: Executable, cache: Cache, target: Target) -> LoadedWeights | None:
    """Copy the weights into memory, so that the two sides of a comparison share none. None if the cache lost them.

    Cold weights are memory-mapped instead, so that only what is read takes memory. So are a GPU's, which the
    runtime copies to the device.
    """
    loaded = {}
    for region, weights in executable.weights.items():
        data = _load_for_cpu(weights, region, cache) if target.name == "cpu" else _map_for_upload(weights, cache)
        if data is None:
            return None
        loaded[region] = data
    return loaded


def _load_for_cpu(weights: WeightsFile, region: Region, cache: Cache) -> np.ndarray | None:
    copy = None if region == Region.COLD_WEIGHTS else page_aligned(weights.size)
    if not (path := find_weights(weights, cache, copy)):
        return None
    return np.memmap(path, np.uint8, mode="r", shape=weights.size) if copy is None else copy


def require_weights(executable: Executable, cache: Cache, target: Target) -> LoadedWeights:
    """Load the weights of an executable that was just built, which the cache must therefore have."""
    if (weights := read_weights(executable, cache, target)) is None:
        raise RuntimeError(f"the compiled weights vanished from the cache {cache.folder}")
    return weights


def page_aligned(size: int) -> np.ndarray:
    """Allocate zeroed bytes that start at a page boundary."""
    memory = np.zeros(size + PAGE, np.uint8)
    return memory[-memory.ctypes.data % PAGE :][:size]
