"""Loads a CPU executable into this process and runs it on a pool of threads.

It needs llvmlite's linker, but not numba.
"""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Self

import llvmlite.binding as llvm
import numpy as np

from compiler.cpu.architectures import architecture, missing_features
from compiler.runtime.executable import Binding, Executable, Location, Region
from compiler.runtime.weights import LoadedWeights, page_aligned
from compiler.target import Target

COUNTER_BYTES = 128  # so that the executor's counters never share a cache line, which is this long on Apple's cores
KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
Job = Callable[[], None] | None  # None ends a thread


def describe(arch: str | None, precision: str, threads: int, device: int) -> Target:
    """Returns the target for this machine's processor, or for the architecture `arch`."""
    name, features = architecture(arch)
    return Target("cpu", name, precision, features, threads)


class Runtime:
    def __init__(
        self, executable: Executable, weights: LoadedWeights, target: Target, device: int, owner: Self | None = None
    ) -> None:
        if missing := missing_features(target.features):
            raise RuntimeError(f"this processor cannot run code for {target.arch}: it lacks {', '.join(missing)}")
        self._weights = weights
        self._arena: np.ndarray = owner._arena if owner else page_aligned(executable.arena_bytes)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Use JITLink: RuntimeDyld maps code and constants separately, and aborts if they land over 2 GiB apart.
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        self._libraries = {
            name: llvm.JITLibraryBuilder()
            .add_object_img(code)
            .add_current_process()
            .export_symbol("kernel")
            .link(self._linker, name)
            for name, code in {**executable.code, "executor": executable.executor}.items()
        }
        starts = {region: memory.ctypes.data for region, memory in {**weights, Region.ARENA: self._arena}.items()}
        self._arguments = [
            np.array([starts[a.region] + a.offset if isinstance(a, Location) else a for a in step.arguments], np.int64)
            for step in executable.steps
        ]
        kernels = [self._libraries[step.code]["kernel"] for step in executable.steps]
        self._table = np.array([kernels, [each.ctypes.data for each in self._arguments]], np.int64).T.copy()
        self._threads = target.processors
        self._counters = np.zeros((3 + self._threads, COUNTER_BYTES // 8), np.int64)
        self._times = np.zeros((len(kernels) + 1, 2), np.int64)
        is_timed, released, done, claimed = (counter.ctypes.data for counter in self._counters[:4])
        shared = [released, done, claimed, is_timed, time.CLOCK_MONOTONIC_RAW, self._times.ctypes.data]
        self._shared = (ctypes.c_int64 * 8)(self._table.ctypes.data, len(kernels), *shared)
        self._execute = KERNEL(self._libraries["executor"]["kernel"])
        self._jobs, self._lock = SimpleQueue[Job](), threading.Lock()
        # The threads start after linking, so on Arm none can have fetched stale instructions.
        for _ in range(1, self._threads):  # concurrent.futures would refuse work at exit, and delay the exit
            threading.Thread(target=_serve, args=(self._jobs,), daemon=True).start()
            weakref.finalize(self, self._jobs.put, None)
        self._is_running, self._asleep = False, list(range(1, self._threads))

    def write(self, offset: int, data: np.ndarray) -> None:
        np.ndarray(data.shape, data.dtype, self._arena, offset)[...] = data

    def read(self, offset: int, data: np.ndarray) -> None:
        data[...] = np.ndarray(data.shape, data.dtype, self._arena, offset)

    def run(self) -> None:
        try:
            with self._lock:
                self._is_running = True
                while self._asleep:
                    self._jobs.put(partial(self._work, self._asleep.pop()))
            self._execute(self._shared, 0, self._threads)
        finally:
            self._is_running = False

    def run_into(self, outputs: list[tuple[Binding, np.ndarray]]) -> None:
        tables = {step: self._arguments[step].copy() for port, _ in outputs for step, _ in port.pointers}
        for port, array in outputs:
            distance = array.ctypes.data - self._arena.ctypes.data - port.offset
            for step, argument in port.pointers:
                tables[step][argument] += distance
        usual = self._table.copy()
        try:
            self._table[[*tables], 1] = [each.ctypes.data for each in tables.values()]
            self.run()
        finally:
            self._table[...] = usual

    def time_steps(self) -> list[float]:
        self._counters[0] = True
        self.run()
        self._counters[0] = False
        return (np.maximum(np.diff(self._times @ [10**9, 1]), 0) / 1e9).tolist()

    def _work(self, thread: int) -> None:
        """Runs the executor until it gives up waiting for a run, and then marks this thread as asleep.

        A run that starts at that very moment does not wake the thread, so in that case it goes round again.
        """
        while True:
            self._execute(self._shared, thread, self._threads)
            with self._lock:
                if not self._is_running:
                    self._asleep.append(thread)
                    return


def _serve(jobs: SimpleQueue[Job]) -> None:
    while job := jobs.get():
        job()
        del job  # or the runtime would never be freed
