"""Loads an executable on a GPU, and replays it as one graph: a launch from Python costs more than a small kernel."""

import weakref
from contextlib import ExitStack
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from compiler.cuda.driver import (
    TENSOR_MAP_BYTES,
    add_edge,
    add_kernel,
    attribute,
    call,
    driver,
    encode_tensor_map,
    find_device,
)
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
    name = call("cuDeviceGetName", 256, card).partition(b"\0")[0].decode()
    return Target("cuda", arch, precision, processors=attribute(card, "MULTIPROCESSOR_COUNT"), card=name)


def starts_early(arch: str) -> bool:
    """Whether a kernel can start while those before it still run, and wait for them itself."""
    return int(arch.removeprefix("sm_").removesuffix("a")) >= 90


def with_reciprocal(size: int) -> int:
    """A size as kernels take it: see division.py."""
    factor = (((1 << (size - 1).bit_length()) - size) << 32) // size + 1 if size > 0 else 0
    return factor << 32 | size & 0xFFFFFFFF


class Runtime:
    def __init__(self, executable: Executable, weights: np.ndarray, target: Target, device: int) -> None:
        self._steps, self._context = executable.steps, _context(device)
        self._cleanup = ExitStack()
        weakref.finalize(self, _release, self._context, self._cleanup).atexit = False
        call("cuCtxSetCurrent", self._context)
        self._stream = self._own("cuStreamDestroy", call("cuStreamCreate", 0))  # waits for the blocking copies
        self._starts = {Region.WEIGHTS: self._upload(weights), Region.ARENA: self._allocate(executable.arena_bytes)}
        call("cuMemsetD8", self._starts[Region.ARENA], 0, executable.arena_bytes)  # tuning runs with no inputs
        modules = {
            name: self._own("cuModuleUnload", call("cuModuleLoadData", code)) for name, code in executable.code.items()
        }
        self._functions = {name: call("cuModuleGetFunction", module, b"kernel") for name, module in modules.items()}
        self._starts_early = starts_early(target.arch)
        maps = dict.fromkeys(x for step in self._steps for x in step.arguments if isinstance(x, TensorMap))
        descriptors = b"".join(encode_tensor_map(self._resolve(x.place), x.tiling) for x in maps)
        first = self._upload(np.frombuffer(descriptors, np.uint8)) if maps else 0
        self._maps = {x: first + number * TENSOR_MAP_BYTES for number, x in enumerate(maps)}

    def write(self, offset: int, data: np.ndarray) -> None:
        call("cuCtxSetCurrent", self._context)
        call("cuMemcpyHtoD", self._starts[Region.ARENA] + offset, data.ctypes.data, data.nbytes)

    def read(self, offset: int, data: np.ndarray) -> None:
        call("cuCtxSetCurrent", self._context)
        call("cuMemcpyDtoH", data.ctypes.data, self._starts[Region.ARENA] + offset, data.nbytes)

    def run(self) -> None:
        call("cuCtxSetCurrent", self._context)
        self._replay(self._graph)

    def time_steps(self) -> list[float]:
        call("cuCtxSetCurrent", self._context)
        graph, events = self._timed
        self._replay(graph)
        return [call("cuEventElapsedTime", start, end) / 1000 for start, end in pairwise(events)]

    @cached_property
    def _graph(self) -> Any:
        graph = self._own("cuGraphDestroy", call("cuGraphCreate", 0))
        nodes = [self._kernel_node(graph, step, []) for step in self._steps]
        for step, node in zip(self._steps, nodes, strict=True):
            for earlier in step.after:
                add_edge(graph, nodes[earlier], node, self._starts_early and step.is_brief)
        return self._own("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0))

    @cached_property
    def _timed(self) -> tuple[Any, list[Any]]:
        """The steps one at a time, and the events before and after each."""
        graph = self._own("cuGraphDestroy", call("cuGraphCreate", 0))
        events = [self._own("cuEventDestroy", call("cuEventCreate", 0)) for _ in range(len(self._steps) + 1)]
        last = call("cuGraphAddEventRecordNode", graph, [], 0, events[0])
        for step, event in zip(self._steps, events[1:], strict=True):
            last = call("cuGraphAddEventRecordNode", graph, [self._kernel_node(graph, step, [last])], 1, event)
        return self._own("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0)), events

    def _replay(self, graph: Any) -> None:
        call("cuGraphLaunch", graph, self._stream)
        call("cuStreamSynchronize", self._stream)

    def _kernel_node(self, graph: Any, step: Step, after: list[Any]) -> Any:
        assert step.grid
        return add_kernel(graph, self._functions[step.code], step.grid, [*map(self._resolve, step.arguments)], after)

    def _resolve(self, argument: int | Place | TensorMap) -> int:
        if isinstance(argument, TensorMap):
            return self._maps[argument]
        if isinstance(argument, Place):
            return self._starts[argument.region] + argument.offset
        return with_reciprocal(argument)

    def _allocate(self, size: int) -> int:
        return int(self._own("cuMemFree", call("cuMemAlloc", size)))

    def _upload(self, data: np.ndarray) -> int:
        address = self._allocate(data.nbytes)
        call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)
        return address

    def _own(self, destroy: str, handle: Any) -> Any:
        self._cleanup.callback(getattr(driver, destroy), handle)
        return handle


@cache
def _context(device: int) -> Any:
    """Kept until the process ends: making one takes longer than loading most programs."""
    return call("cuDevicePrimaryCtxRetain", find_device(device))


def _release(context: Any, cleanup: ExitStack) -> None:
    driver.cuCtxSetCurrent(context)
    cleanup.close()
