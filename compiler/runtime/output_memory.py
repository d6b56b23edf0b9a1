"""Allocates the arrays into which a CPU's kernels write large outputs directly, so that `run` need not copy them.

Memory is reused once the caller has dropped its array, since the system would first have to zero new pages.
"""

import math
import weakref
from collections import deque

import numpy as np

from compiler.runtime.executable import TAIL_PADDING, Binding
from compiler.runtime.weights import page_aligned

MIN_BYTES = 256 << 10  # a smaller output is copied sooner than an array is set up for it


class OutputMemory:
    """The memory of one output."""

    def __init__(self, binding: Binding) -> None:
        self._binding, self._spare = binding, deque[np.ndarray](maxlen=1)

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        """Return an array for the caller, and a view of the same memory that does not keep it from being reused."""
        shape, dtype = self._binding.shape, self._binding.dtype
        size = math.prod(shape)
        memory = self._spare.pop() if self._spare else page_aligned(size * dtype.itemsize + TAIL_PADDING)
        owner = np.frombuffer(memory.data, dtype, size)  # NumPy makes it the base of all its views, so it outlives them
        weakref.finalize(owner, self._spare.append, memory)
        return owner.reshape(shape), np.ndarray(shape, dtype, memory)
