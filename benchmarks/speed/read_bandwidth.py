"""Reads memory as fast as some threads can, which bounds a kernel that streams its weights."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from numba import njit, types
from numba.extending import intrinsic

from benchmarks.speed.cpu_peers import seconds_of
from compiler.codegen.kernel import Size, Stage, numba_function
from compiler.codegen.language import Val, Var, constant, loop
from compiler.codegen.memory import Pointer, Span
from compiler.cpu.machine import CpuMachine
from compiler.dtypes import INT32
from compiler.runtime.weights import page_aligned

LINE, VISIT = 16, 64  # words in a cache line, and in the piece of a stream that is read before the next stream's
PATTERNS = [(1, 0), (1, 1024), (4, 0), (4, 512), (8, 0), (8, 256), (16, 256)]  # streams, and words to prefetch ahead


@dataclass(frozen=True)
class SumOfStreams:
    start: Size
    length: Size  # of each stream
    streams: Size
    ahead: Size

    def program(self, stage: Stage) -> Callable[..., Any]:
        add = stage(SumOfStreams._add)
        return lambda p: add(p)

    def _add(self) -> Val:
        total = Var(constant(0, INT32).broadcast(LINE))
        for position in loop(0, self.length, VISIT):
            for stream in loop(0, self.streams):
                for line in range(0, VISIT, LINE):
                    words = Pointer.at(self.start, INT32) + stream * self.length + position + line
                    (words + self.ahead).prefetch()
                    total.set(total.get() + words.load(Span(0, LINE)))
        return sum(total.get().split())


def fastest_read(size: int, threads: int) -> Callable[[], None]:
    """A step that reads `size` bytes, in the fastest of several patterns. Many cores need more than one stream."""
    function, parameters = numba_function(SumOfStreams(*map(Size, range(4))), CpuMachine(), types, intrinsic)
    add, pool, memory = njit(function, nogil=True), ThreadPoolExecutor(threads), page_aligned(size)
    memory[:] = 1  # untouched pages would all be one page of zeros
    share = size // INT32.itemsize // threads // LINE * LINE

    def read(streams: int, ahead: int) -> None:
        starts = (memory.ctypes.data + thread * share * INT32.itemsize for thread in range(threads))
        length = share // streams // VISIT * VISIT
        first, *others = (parameters.instance_class(start, length, streams, ahead) for start in starts)
        futures = [pool.submit(add, other) for other in others]
        add(first)
        for future in futures:
            future.result()

    steps = [partial(read, *pattern) for pattern in PATTERNS]
    return min(steps, key=lambda step: min(seconds_of(step) for _ in range(5)))
