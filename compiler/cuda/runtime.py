"""Runs an executable on an NVIDIA GPU, as a CUDA graph."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from compiler.cuda.driver import (
    DRIVER,
    TENSOR_MAP_BYTES,
    add_edge,
    add_kernel,
    attribute,
    call,
    encode_tensor_map,
    find_device,
    has_edge_data,
    shrink_l1,
)
from compiler.gpu.runtime import GraphRuntime
from compiler.runtime.executable import Executable, Location, Step, TensorMap
from compiler.runtime.weights import LoadedWeights
from compiler.target import Target

# Each architecture has the multiprocessor count of a common card, for choosing tiles when no GPU is present.
ARCHITECTURES = {
    "sm_75": 40,
    "sm_80": 108,
    "sm_86": 84,
    "sm_89": 128,
    "sm_90": 132,
    "sm_90a": 132,
    "sm_100": 148,
    "sm_120": 170,
}


def describe(arch: str | None, precision: str, threads: int, device: int) -> Target:
    """Returns the target for `arch`, which needs no GPU, or else for the device."""
    if arch is not None:
        if arch not in ARCHITECTURES:
            raise ValueError(f"there is no CUDA architecture {arch!r}; there are {', '.join(ARCHITECTURES)}")
        return Target("cuda", arch, precision, processors=ARCHITECTURES[arch])
    card = find_device(device)
    major, minor = attribute(card, "COMPUTE_CAPABILITY_MAJOR"), attribute(card, "COMPUTE_CAPABILITY_MINOR")
    name = call("cuDeviceGetName", 256, card).partition(b"\0")[0].decode()
    if (major, minor) < (7, 5):
        raise RuntimeError(
            f"GPU {device} ({name}) has compute capability {major}.{minor}, and the kernels need 7.5 or later. "
            "Choose a T4 or a newer card, or the target cpu"
        )
    arch = f"sm_{major}{minor}{'a' * (major == 9)}"
    return Target("cuda", arch, precision, processors=attribute(card, "MULTIPROCESSOR_COUNT"), gpu_name=name)


def supports_dependent_launch(arch: str) -> bool:
    """Says whether the architecture has programmatic dependent launch (PDL).

    With PDL a kernel can start while its producers still run, and wait for them itself.
    """
    return int(arch.removeprefix("sm_").removesuffix("a")) >= 90


class Runtime(GraphRuntime):
    def __init__(
        self, executable: Executable, weights: LoadedWeights, target: Target, device: int, owner: Self | None = None
    ) -> None:
        super().__init__(executable, weights, DRIVER, partial(call, "cuCtxSetCurrent", _context(device)), owner)
        self._has_dependent_launch = supports_dependent_launch(target.arch) and has_edge_data()
        # Preloaded weights delay the running kernel's loads. A small L1 cache holds fewer of them in flight.
        if self._has_dependent_launch and any(step.grid and step.grid.preloads_weights for step in self._steps):
            for code in {step.code for step in self._steps if step.is_brief}:
                shrink_l1(self._functions[code])
        maps = dict.fromkeys(x for step in self._steps for x in step.arguments if isinstance(x, TensorMap))
        descriptors = b"".join(encode_tensor_map(self._resolve(x.place), x.tiling) for x in maps)
        first = self._upload(np.frombuffer(descriptors, np.uint8)) if maps else 0
        self._maps = {x: first + number * TENSOR_MAP_BYTES for number, x in enumerate(maps)}

    def _add_kernel(self, graph: Any, step: Step, after: Sequence[Any] = ()) -> Any:
        assert step.grid
        return add_kernel(graph, self._functions[step.code], step.grid, self._arguments(step), [*after])

    def _add_edge(self, graph: Any, first: Any, second: Any, step: Step) -> None:
        add_edge(graph, first, second, self._has_dependent_launch and step.is_brief)

    def _run_timed(self) -> Iterable[tuple[Any, Any]]:
        graph, events = self._timed
        self._replay(graph)
        return pairwise(events)

    @cached_property
    def _timed(self) -> tuple[Any, list[Any]]:
        """A graph that runs the steps one at a time, and the events that it records between them."""
        graph, events = self._new_graph(), [self._new_event() for _ in range(len(self._steps) + 1)]
        last = call("cuGraphAddEventRecordNode", graph, [], 0, events[0])
        for step, event in zip(self._steps, events[1:], strict=True):
            last = call("cuGraphAddEventRecordNode", graph, [self._add_kernel(graph, step, [last])], 1, event)
        return self._instantiate(graph), events

    def _resolve(self, argument: int | Location | TensorMap) -> int:
        return self._maps[argument] if isinstance(argument, TensorMap) else super()._resolve(argument)


@cache
def _context(device: int) -> Any:
    """Retains the primary context until the process ends: creating one takes longer than loading most programs."""
    return call("cuDevicePrimaryCtxRetain", find_device(device))
