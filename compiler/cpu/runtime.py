"""Loads an executable into this process and runs it. Needs llvmlite's linker, and not numba."""

import ctypes
import platform
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from compiler.executable import Executable, Place, Region
from compiler.target import Target
from compiler.weights import page_aligned

AVX2 = "+avx,+avx2,+bmi2,+f16c,+fma"
LEVELS = {"x86-64-v3": AVX2, "x86-64-v4": f"{AVX2},+avx512bw,+avx512dq,+avx512f,+avx512vl"}
KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def describe(arch: str | None, precision: str, threads: int, device: int) -> Target:
    """This machine's processor, or with `arch` a level of x86-64."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if arch is None:
        return Target("cpu", llvm.get_host_cpu_name(), precision, llvm.get_host_cpu_features().flatten(), threads)
    if arch not in LEVELS or platform.machine() != "x86_64":
        raise ValueError(f"there is no CPU architecture {arch!r}; on x86-64 there are {', '.join(LEVELS)}")
    return Target("cpu", arch, precision, LEVELS[arch], threads)


class Runtime:
    def __init__(self, executable: Executable, weights: np.ndarray, target: Target, device: int) -> None:
        host = llvm.get_host_cpu_features()
        if missing := [f[1:] for f in target.features.split(",") if f.startswith("+") and not host.get(f[1:])]:
            raise RuntimeError(f"this processor cannot run code for {target.arch}: it lacks {', '.join(missing)}")
        self._weights, self._arena = weights, page_aligned(executable.arena_bytes)
        # The older linker maps code and constants separately, and aborts if they land over 2 GiB apart.
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        self._libraries = {
            name: llvm.JITLibraryBuilder()
            .add_object_img(code)
            .add_current_process()
            .export_symbol("kernel")
            .link(self._linker, name)
            for name, code in {**executable.code, "walker": executable.walker}.items()
        }
        starts = {Region.WEIGHTS: weights.ctypes.data, Region.ARENA: self._arena.ctypes.data}
        self._arguments = [
            np.array([starts[a.region] + a.offset if isinstance(a, Place) else a for a in step.arguments], np.int64)
            for step in executable.steps
        ]
        kernels = [self._libraries[step.code]["kernel"] for step in executable.steps]
        self._table = np.array([kernels, [each.ctypes.data for each in self._arguments]], np.int64).T.copy()
        self._counters = np.zeros((2, 16), np.int64)  # each in a cache line of its own
        self._times = np.zeros((len(kernels) + 1, 2), np.int64)
        shared = [self._table.ctypes.data, len(kernels), *(c.ctypes.data for c in self._counters), time.CLOCK_MONOTONIC]
        self._plain, self._timed = ((ctypes.c_int64 * 6)(*shared, times) for times in (0, self._times.ctypes.data))
        self._walk = KERNEL(self._libraries["walker"]["kernel"])
        self._threads = target.processors
        self._helpers = ThreadPoolExecutor(self._threads)  # they sleep between runs

    def write(self, offset: int, data: np.ndarray) -> None:
        ctypes.memmove(self._arena.ctypes.data + offset, data.ctypes.data, data.nbytes)

    def read(self, offset: int, data: np.ndarray) -> None:
        ctypes.memmove(data.ctypes.data, self._arena.ctypes.data + offset, data.nbytes)

    def run(self) -> None:
        self._run(self._plain)

    def time_steps(self) -> list[float]:
        self._run(self._timed)
        return (np.maximum(np.diff(self._times @ [10**9, 1]), 0) / 1e9).tolist()

    def _run(self, arguments: ctypes.Array[ctypes.c_int64]) -> None:
        self._counters.fill(0)
        helpers = [self._helpers.submit(self._walk, arguments, 0, self._threads) for _ in range(self._threads - 1)]
        self._walk(arguments, 0, self._threads)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
