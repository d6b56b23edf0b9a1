"""Loads an executable on a GPU and replays it as one CUDA or HIP graph.

Launching kernels one by one from Python would cost more than the small ones take to run.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from compiler.runtime.executable import Executable, Location, Region, Step, TensorMap
from compiler.runtime.weights import LoadedWeights


@dataclass(frozen=True)
class Driver:
    """A vendor's driver library, with its names for the calls that take the same arguments in CUDA and in HIP."""

    call: Callable[..., Any]  # given a name and arguments, returns what the call made, or raises
    release: Callable[[str, Any], object]  # ignores failure: after a kernel's fault, every call fails
    allocate: str
    free: str
    fill: str
    to_device: str
    to_host: str
    load_module: str
    unload_module: str
    find_function: str
    create_stream: str
    destroy_stream: str
    wait: str
    create_event: str
    destroy_event: str
    milliseconds: str
    create_graph: str
    destroy_graph: str
    instantiate: str
    destroy_instance: str
    launch_graph: str


class KernelArguments:
    """A launch's `kernelParams`: an array of pointers to 64-bit values. `address` is valid while this object lives."""

    def __init__(self, values: Sequence[int]) -> None:
        self._values = np.array(values, np.uint64)
        self._pointers = self._values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        self.address = self._pointers.ctypes.data


def with_magic_multiplier(size: int) -> int:
    """Encodes a size as a kernel argument, with its multiplier in the upper half. See `MagicDivisor` in machine.py."""
    factor = (((1 << (size - 1).bit_length()) - size) << 32) // size + 1 if size > 0 else 0
    return factor << 32 | size & 0xFFFFFFFF


class GraphRuntime(ABC):
    def __init__(
        self,
        executable: Executable,
        weights: LoadedWeights,
        driver: Driver,
        select: Callable[[], None],
        owner: Self | None,
    ) -> None:
        """`select` makes the GPU current for the calling thread, since any thread may use or free the program."""
        self._steps, self._driver, self._select = executable.steps, driver, select
        self._cleanup = ExitStack()
        weakref.finalize(self, _release, select, self._cleanup, executable.code).atexit = False
        self._select()
        # A blocking stream, so it waits for copies.
        self._stream = self._own(driver.destroy_stream, driver.create_stream, 0)
        self._owner = owner  # kept alive, since it frees the memory
        self._starts: dict[Region, int] = owner._starts if owner else self._place(weights, executable.arena_bytes)
        modules = {
            name: self._own(driver.unload_module, driver.load_module, code) for name, code in executable.code.items()
        }
        self._functions = {name: driver.call(driver.find_function, each, b"kernel") for name, each in modules.items()}

    @abstractmethod
    def _add_kernel(self, graph: Any, step: Step) -> Any:
        """Adds the step to the graph, and returns its node."""

    @abstractmethod
    def _add_edge(self, graph: Any, first: Any, second: Any, step: Step) -> None:
        """Makes the node `second`, which runs `step`, wait for the node `first`."""

    @abstractmethod
    def _run_timed(self) -> Iterable[tuple[Any, Any]]:
        """Runs the steps one at a time and waits. Returns the events recorded before and after each."""

    def write(self, offset: int, data: np.ndarray) -> None:
        self._select()
        self._driver.call(self._driver.to_device, self._starts[Region.ARENA] + offset, data.ctypes.data, data.nbytes)

    def read(self, offset: int, data: np.ndarray) -> None:
        self._select()
        self._driver.call(self._driver.to_host, data.ctypes.data, self._starts[Region.ARENA] + offset, data.nbytes)

    def run(self) -> None:
        self._select()
        self._replay(self._graph)

    def time_steps(self) -> list[float]:
        self._select()
        return [self._driver.call(self._driver.milliseconds, *events) / 1000 for events in self._run_timed()]

    @cached_property
    def _graph(self) -> Any:
        graph = self._new_graph()
        nodes = [self._add_kernel(graph, step) for step in self._steps]
        for step, node in zip(self._steps, nodes, strict=True):
            for earlier in step.after:
                self._add_edge(graph, nodes[earlier], node, step)
        return self._instantiate(graph)

    def _replay(self, graph: Any) -> None:
        driver = self._driver
        driver.call(driver.launch_graph, graph, self._stream)
        driver.call(driver.wait, self._stream)

    def _arguments(self, step: Step) -> KernelArguments:
        return KernelArguments([*map(self._resolve, step.arguments)])

    def _resolve(self, argument: int | Location | TensorMap) -> int:
        if isinstance(argument, Location):
            return self._starts[argument.region] + argument.offset
        assert isinstance(argument, int)
        return with_magic_multiplier(argument)

    def _new_graph(self) -> Any:
        return self._own(self._driver.destroy_graph, self._driver.create_graph, 0)

    def _instantiate(self, graph: Any) -> Any:
        return self._own(self._driver.destroy_instance, self._driver.instantiate, graph, 0)

    def _new_event(self) -> Any:
        return self._own(self._driver.destroy_event, self._driver.create_event, 0)

    def _place(self, weights: LoadedWeights, arena_bytes: int) -> dict[Region, int]:
        starts = {region: self._upload(data) for region, data in weights.items()}
        starts[Region.ARENA] = self._allocate(arena_bytes)
        self._driver.call(self._driver.fill, starts[Region.ARENA], 0, arena_bytes)  # tuning runs with no inputs
        return starts

    def _allocate(self, size: int) -> int:
        return int(self._own(self._driver.free, self._driver.allocate, size))

    def _upload(self, data: np.ndarray) -> int:
        address = self._allocate(data.nbytes)
        self._driver.call(self._driver.to_device, address, data.ctypes.data, data.nbytes)
        return address

    def _own(self, destroy: str, create: str, *arguments: Any) -> Any:
        """Creates a driver object, which is destroyed when this runtime is collected."""
        handle = self._driver.call(create, *arguments)
        self._cleanup.callback(self._driver.release, destroy, handle)
        return handle


def _release(select: Callable[[], None], cleanup: ExitStack, code: object) -> None:
    """Frees the driver's objects.

    `code` is kept alive until now, because HIP does not copy the modules that it loads.
    """
    with cleanup, suppress(RuntimeError):
        select()
