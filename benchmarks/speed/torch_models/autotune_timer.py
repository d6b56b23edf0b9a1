"""Times inductor's autotuning candidates under the GPU's lock, which is what bounds a run of the whole zoo."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.select_algorithm import AlgorithmSelectorCache

from benchmarks.speed.gpu_lock import GpuLock

# Inductor takes the fastest of up to 105 runs. A candidate whose fastest of 10 is far behind another's cannot win.
FIRST_LOOK = {"memory_warmup_iters": 40, "benchmark_iters": 5}
FAR_BEHIND = 1.3
# One run shows that a candidate is this many times slower. A depthwise one can take half a second, against 1 ms.
HOPELESS, HOPELESS_MILLISECONDS = 10, 100


class AutotuneTimer:
    """Making one installs it."""

    def __init__(self, lock: GpuLock) -> None:
        self._lock, self._measure = lock, benchmarker.benchmark_gpu
        self._best: float | None = None  # among the choices for one operator, while those are being timed
        benchmarker.benchmark_gpu = self._time
        time_choices = self._one_operator()(AlgorithmSelectorCache.benchmark_choices)
        AlgorithmSelectorCache.benchmark_choices = staticmethod(time_choices)

    @contextmanager
    def _one_operator(self) -> Iterator[None]:
        self._best = math.inf
        try:
            yield
        finally:
            self._best = None

    def _time(self, candidate: Callable[[], object], **options: Any) -> float:
        _run_once(candidate)  # a first call may compile and load the kernel, so it is made before the lock is taken
        with self._lock.held():
            if self._best is None:
                return self._measure(candidate, **options)
            if (taken := _run_once(candidate)) <= max(HOPELESS * self._best, HOPELESS_MILLISECONDS):
                taken = self._measure(candidate, **options | FIRST_LOOK)
            if taken <= FAR_BEHIND * self._best:
                taken = self._measure(candidate, **options)
        self._best = min(self._best, taken)
        return taken


def _run_once(candidate: Callable[[], object]) -> float:
    """Returns the milliseconds, which are inductor's unit."""
    start = time.perf_counter()
    candidate()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)
