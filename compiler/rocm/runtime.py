"""Runs an executable on an AMD GPU, as a HIP graph."""

from collections.abc import Iterable
from ctypes import c_void_p
from functools import cached_property, partial
from typing import Any, Self

from compiler.gpu.runtime import GraphRuntime, KernelArguments
from compiler.rocm.architectures import Architecture, find_architecture
from compiler.rocm.hip import DRIVER, MAX_GRID_THREADS, Dim3, KernelNode, Properties, call, find_device
from compiler.runtime.executable import Executable, Step
from compiler.runtime.weights import LoadedWeights
from compiler.target import Target


def describe(arch: str | None, precision: str, threads: int, device: int) -> Target:
    """Returns the target for `arch`, which needs no GPU, or else for the device."""
    if arch is not None:
        row = find_architecture(arch)
        return Target("rocm", row.name, precision, processors=row.processors)
    try:
        card = find_device(device)
    except RuntimeError as error:
        raise RuntimeError(f"{error}. Compiling alone needs only an `arch`") from None
    row = _architecture_of(card, device)
    units = card.multiProcessorCount * (2 if row.wave == 32 else 1)  # on RDNA, HIP counts pairs of compute units
    return Target("rocm", row.name, precision, processors=units, gpu_name=f"{card.name.decode()} ({row.name})")


def _architecture_of(card: Properties, device: int) -> Architecture:
    try:
        return find_architecture(card.gcnArchName.decode())
    except ValueError as error:
        raise ValueError(
            f"GPU {device} is the {card.name.decode()}, and {error}. Choose another GPU or, if this one runs the code "
            "of a listed one, set HSA_OVERRIDE_GFX_VERSION, such as to 10.3.0 for gfx1030"
        ) from None


class Runtime(GraphRuntime):
    def __init__(
        self, executable: Executable, weights: LoadedWeights, target: Target, device: int, owner: Self | None = None
    ) -> None:
        if (arch := _architecture_of(find_device(device), device).name) != target.arch:
            raise RuntimeError(f"GPU {device} cannot run code for {target.arch}: it is a {arch}")
        for step in executable.steps:  # a timed launch would wrap the count, and run only some of the blocks
            if step.grid and (threads := step.grid.blocks * step.grid.threads) > MAX_GRID_THREADS:
                raise ValueError(
                    f"The {step.kind} of {step.label} needs {threads:,} threads, and HIP launches at most "
                    f"{MAX_GRID_THREADS:,}. Use a smaller batch"
                )
        super().__init__(executable, weights, DRIVER, partial(call, "hipSetDevice", device), owner)

    def _add_kernel(self, graph: Any, step: Step) -> Any:
        assert step.grid
        arguments = self._arguments(step)
        node = KernelNode(
            func=self._functions[step.code],
            gridDim=Dim3(step.grid.blocks, 1, 1),
            blockDim=Dim3(step.grid.threads, 1, 1),
            sharedMemBytes=step.grid.shared_bytes,
            kernelParams=arguments.address,
        )
        return call("hipGraphAddKernelNode", graph, None, 0, node)

    def _add_edge(self, graph: Any, first: Any, second: Any, step: Step) -> None:
        call("hipGraphAddDependencies", graph, c_void_p(first), c_void_p(second), 1)

    def _run_timed(self) -> Iterable[tuple[Any, Any]]:
        """Launches each kernel with its own pair of events: HIP does not time them reliably inside a graph."""
        for step, arguments, events in self._timed:
            assert step.grid
            all_threads, block = (step.grid.blocks * step.grid.threads, 1, 1), (step.grid.threads, 1, 1)
            launch = self._functions[step.code], *all_threads, *block, step.grid.shared_bytes, self._stream
            call("hipExtModuleLaunchKernel", *launch, arguments.address, None, *events, 0)
        call(DRIVER.wait, self._stream)
        return [events for _, _, events in self._timed]

    @cached_property
    def _timed(self) -> list[tuple[Step, KernelArguments, tuple[Any, Any]]]:
        return [(step, self._arguments(step), (self._new_event(), self._new_event())) for step in self._steps]
