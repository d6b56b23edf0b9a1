"""Loads an executable on a GPU, and replays it as one graph: a launch from Python costs more than a small kernel."""

import ctypes
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from compiler.cuda.driver import attribute, call, driver, encode_tensor_map, find_device
from compiler.executable import Executable, Place, Region, Step, TensorMap
from compiler.target import Target

# With the multiprocessors of a large card of each, for choosing tiles where there is no card to ask.
ARCHITECTURES = {"sm_80": 108, "sm_86": 84, "sm_89": 128, "sm_90": 132, "sm_90a": 132, "sm_100": 148, "sm_120": 170}


def describe(arch: str | None, precision: str, threads: int, device: int) -> Target:
    """The given architecture, which needs no GPU, or that of the device."""
    if arch is not None:
        if arch not in ARCHITECTURES:
            raise ValueError(f"there is no CUDA architecture {arch!r}; there are {', '.join(ARCHITECTURES)}")
        return Target("cuda", arch, precision, processors=ARCHITECTURES[arch])
    card = find_device(device)
    major, minor = attribute(card, "COMPUTE_CAPABILITY_MAJOR"), attribute(card, "COMPUTE_CAPABILITY_MINOR")
    if major < 8:
        raise RuntimeError(f"GPU {device} has compute capability {major}.{minor}, and the kernels need 8.0 or later")
    arch = f"sm_{major}{minor}{'a' * (major == 9)}"
    return Target("cuda", arch, precision, processors=attribute(card, "MULTIPROCESSOR_COUNT"))


class Runtime:
    def __init__(self, executable: Executable, weights: np.ndarray, target: Target, device: int) -> None:
        card = find_device(device)
        self._steps, self._context = executable.steps, call("cuDevicePrimaryCtxRetain", card)
        self._cleanup = ExitStack()
        weakref.finalize(self, _release, self._context, self._cleanup).atexit = False
        self._cleanup.callback(driver.cuDevicePrimaryCtxRelease, card)
        call("cuCtxSetCurrent", self._context)
        self._stream = self._own("cuStreamDestroy", call("cuStreamCreate", 0))  # waits for the blocking copies
        self._starts = {Region.WEIGHTS: self._upload(weights), Region.ARENA: self._allocate(executable.arena_bytes)}
        modules = {
            name: self._own("cuModuleUnload", call("cuModuleLoadData", code)) for name, code in executable.code.items()
        }
        self._functions = {name: call("cuModuleGetFunction", module, b"kernel") for name, module in modules.items()}
        self._arguments = [tuple(map(self._resolve, step.arguments)) for step in self._steps]
        self._graph = self._capture([])

    def write(self, offset: int, data: np.ndarray) -> None:
        call("cuCtxSetCurrent", self._context)
        call("cuMemcpyHtoD", self._starts[Region.ARENA] + offset, data.ctypes.data, data.nbytes)

    def read(self, offset: int, data: np.ndarray) -> None:
        call("cuCtxSetCurrent", self._context)
        call("cuMemcpyDtoH", data.ctypes.data, self._starts[Region.ARENA] + offset, data.nbytes)

    def run(self) -> None:
        self._replay(self._graph)

    def time_steps(self) -> list[float]:
        call("cuCtxSetCurrent", self._context)
        graph, events = self._timed
        self._replay(graph)
        return [call("cuEventElapsedTime", start, end) / 1000 for start, end in pairwise(events)]

    @cached_property
    def _timed(self) -> tuple[Any, list[Any]]:
        events = [self._own("cuEventDestroy", call("cuEventCreate", 0)) for _ in range(len(self._steps) + 1)]
        return self._capture(events), events

    def _replay(self, graph: Any) -> None:
        call("cuGraphLaunch", graph, self._stream)
        call("cuStreamSynchronize", self._stream)

    def _capture(self, events: Sequence[Any]) -> Any:
        """All steps as a graph, with the `events`, if there are any, before and after each."""
        call("cuStreamBeginCapture", self._stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        for position in range(len(self._steps) + 1):
            if events:
                outside = driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
                call("cuEventRecordWithFlags", events[position], self._stream, outside)
            if position < len(self._steps):
                self._launch(self._steps[position], self._arguments[position])
        graph = self._own("cuGraphDestroy", call("cuStreamEndCapture", self._stream))
        return self._own("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0))

    def _launch(self, step: Step, values: tuple[int, ...]) -> None:
        function, grid = self._functions[step.code], step.grid
        assert grid
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", function, limit, grid.shared_bytes)
        arguments = values, (ctypes.c_int64,) * len(values)
        call(
            "cuLaunchKernel",
            function,
            grid.blocks,
            1,
            1,
            grid.threads,
            1,
            1,
            grid.shared_bytes,
            self._stream,
            arguments,
            0,
        )

    def _resolve(self, argument: int | Place | TensorMap) -> int:
        if isinstance(argument, TensorMap):
            descriptor = encode_tensor_map(self._resolve(argument.place), argument.tiling)
            return self._upload(np.frombuffer(descriptor, np.uint8))
        return self._starts[argument.region] + argument.offset if isinstance(argument, Place) else argument

    def _allocate(self, size: int) -> int:
        return int(self._own("cuMemFree", call("cuMemAlloc", size)))

    def _upload(self, data: np.ndarray) -> int:
        address = self._allocate(data.nbytes)
        call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)
        return address

    def _own(self, destroy: str, handle: Any) -> Any:
        self._cleanup.callback(getattr(driver, destroy), handle)
        return handle


def _release(context: Any, cleanup: ExitStack) -> None:
    driver.cuCtxSetCurrent(context)
    cleanup.close()
