"""Gives one process at a time the GPU, and two quiet cores to time it from."""

import faulthandler
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from compiler.locks import gpu_lock

QUIET_CORES = 2
POLL_SECONDS = 0.002  # max-autotune takes the lock tens of thousands of times, for about 3 ms each
URGENT_POLL_SECONDS = 0.0003  # whoever asks more often gets it more often
LONGEST_SECONDS = 90  # a process that holds the GPU longer has hung, and would stop all others


class GpuLock:
    """Making one moves this thread, and whatever it starts, off the quiet cores."""

    def __init__(self, is_urgent: bool = False) -> None:
        self._poll_seconds = URGENT_POLL_SECONDS if is_urgent else POLL_SECONDS
        self._file = gpu_lock(0)  # the compiler holds it too, while it tunes
        cores = sorted(os.sched_getaffinity(0))
        self._quiet, self._busy = cores[:QUIET_CORES], cores[QUIET_CORES:] or cores
        os.sched_setaffinity(0, self._busy)
        self.waited_seconds = self.held_seconds = 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        """May be nested."""
        if self._file.is_locked:
            yield
            return
        asked = time.perf_counter()
        with self._file.acquire(poll_interval=self._poll_seconds):
            given = time.perf_counter()
            self.waited_seconds += given - asked
            os.sched_setaffinity(0, self._quiet)
            faulthandler.dump_traceback_later(LONGEST_SECONDS, exit=True)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()
                os.sched_setaffinity(0, self._busy)
                self.held_seconds += time.perf_counter() - given

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Also stops the other rows' processes: building a peer uses the GPU too, and takes slices of its time."""
        with self.held():
            others = [process for process in psutil.Process(os.getppid()).children() if process.pid != os.getpid()]
            try:
                send_to_all(others, signal.SIGSTOP)
                yield
            finally:
                send_to_all(others, signal.SIGCONT)


def send_to_all(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
