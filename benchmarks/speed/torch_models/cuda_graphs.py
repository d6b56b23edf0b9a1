"""Compiles a peer with torch.compile, and captures it, compiled or not, as one CUDA graph."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor, nn
from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

from benchmarks.speed.gpu_lock import GpuLock
from benchmarks.speed.torch_models.autotune_timer import AutotuneTimer

DEVICE = "cuda"
MEMORY_SHARE = 0.3  # of the card for one process: cuDNN's search would take all that is free as its workspace
Forward = Callable[..., Tensor | tuple[Tensor, ...]]


def configure(lock: GpuLock, compile_threads: int) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    torch._inductor.config.freezing = True  # weights are constants, so BatchNorm folds
    torch._inductor.config.compile_threads = compile_threads
    # Inductor's workers set this for themselves. With another assembler, this process would miss their kernels in
    # Triton's cache, and compile each candidate again, one at a time.
    _set_triton_ptxas_path()
    torch.cuda.set_per_process_memory_fraction(MEMORY_SHARE)
    AutotuneTimer(lock)
    warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")


def autotuned(model: nn.Module, inputs: Sequence[Tensor]) -> Forward:
    """torch.compile's form in the mode max-autotune, less its own CUDA graph, since `Captured` makes one.

    Its first run goes on compiling for minutes, so only each timing of a candidate takes the lock.
    """
    forward = torch.compile(model, mode="max-autotune-no-cudagraphs", dynamic=False)
    forward(*inputs)
    return forward


def compiled(model: nn.Module, inputs: Sequence[Tensor], lock: GpuLock) -> tuple[Forward, float]:
    """torch.compile's form, and the seconds of its first call, less those spent waiting for the GPU.

    Only running takes the lock: the first run is when cuDNN and inductor time their candidates.
    """

    def inductor(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
        return lock.held()(torch._dynamo.lookup_backend("inductor")(graph, examples))

    forward = torch.compile(model, backend=inductor, dynamic=False)
    start = time.perf_counter() - lock.waited_seconds
    forward(*inputs)
    return forward, time.perf_counter() - lock.waited_seconds - start


@cache
def _stream() -> torch.cuda.Stream:
    """The default stream cannot be captured."""
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    return stream


class Captured:
    """A call as one CUDA graph. Calling it replays the graph and waits, as the compiler's own step does."""

    def __init__(self, forward: Forward, inputs: Sequence[Tensor]) -> None:
        self._stream, self._graph = _stream(), torch.cuda.CUDAGraph()
        self._kept = forward, inputs  # the graph holds only their addresses
        forward(*inputs)
        torch.cuda.set_sync_debug_mode("error")  # a wait for the GPU would spoil this capture and later ones
        try:
            forward(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(self._graph, stream=self._stream):
            outputs = forward(*inputs)
        self._outputs = (outputs,) if isinstance(outputs, Tensor) else outputs

    def __call__(self) -> None:
        self._graph.replay()
        self._stream.synchronize()

    def check(self, shapes: Sequence[tuple[int, ...]]) -> None:
        """Raises ValueError unless a replay gives outputs of these shapes, finite and not all zero."""
        self()
        if sorted(found := [tuple(x.shape) for x in self._outputs]) != sorted(shapes):
            raise ValueError(f"the peer's outputs have the shapes {found}, and ours have {list(shapes)}")
        if not all(x.isfinite().all() and x.any() for x in self._outputs):
            raise ValueError("an output of the peer is not finite, or is all zero")
