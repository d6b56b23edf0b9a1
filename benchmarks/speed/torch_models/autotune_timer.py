"""Times inductor's autotuning candidates by their work on the GPU alone, and under the GPU's lock.

Inductor's own timer lets the GPU wait for Python. On a slow host it can then read 46 µs for a product that takes 9,
and so chooses by noise.
"""

from collections.abc import Callable

import torch
from torch._inductor.runtime.benchmarking import benchmarker

from benchmarks.speed.gpu_lock import GpuLock

HEAD_START_CYCLES = 3_000_000  # about 1.5 ms, for which the GPU spins while Python queues the runs
MOST_RUNS, FEWEST_RUNS, BURST_MILLISECONDS = 10, 2, 10
ONE_RUN_MILLISECONDS = 100  # no delay matters beside this. A depthwise candidate can take half a second


class AutotuneTimer:
    """Making one installs it."""

    def __init__(self, lock: GpuLock) -> None:
        self._lock = lock
        self._l2_filler = torch.empty(benchmarker.L2_cache_size // 4, dtype=torch.int32, device="cuda")
        benchmarker.benchmark_gpu = self._time

    def _time(self, candidate: Callable[[], object], **_options: object) -> float:
        """Returns the milliseconds of the fastest run from a cold L2 cache, as inductor's timer does."""
        candidate()  # a first call may compile and load the kernel, so it is made before the lock is taken
        torch.cuda.synchronize()
        with self._lock.held():
            if (first := self._fastest(candidate, runs=1)) > ONE_RUN_MILLISECONDS:
                return first
            torch.cuda._sleep(HEAD_START_CYCLES)
            return self._fastest(candidate, runs=min(max(int(BURST_MILLISECONDS / first), FEWEST_RUNS), MOST_RUNS))

    def _fastest(self, candidate: Callable[[], object], runs: int) -> float:
        events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(runs)]
        for start, end in events:
            self._l2_filler.zero_()
            start.record()
            candidate()
            end.record()
        torch.cuda.synchronize()
        return min(start.elapsed_time(end) for start, end in events)
