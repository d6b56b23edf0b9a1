"""Measures the card's peaks: one large GEMM in the vendor's library at each precision, and its memory bandwidth."""

import statistics
from functools import partial

import torch

from benchmarks.speed.gpu_lock import GpuLock
from benchmarks.speed.interleaved_timing import time_interleaved
from benchmarks.speed.torch_models import DTYPES, cuda_graphs

SIZE = 8192
STREAMED_BYTES = 2 << 30  # far more than the L2 cache holds


def machine() -> str:
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def teraflops(lock: GpuLock) -> dict[str, float]:
    """On random values, since zeros draw less power and so run faster. fp32 means TF32."""
    values, steps = torch.randn(2, SIZE, SIZE, device=cuda_graphs.DEVICE), {}
    operands = {name: values.to(dtype) for name, dtype in DTYPES.items()} | {"int8": (20 * values).to(torch.int8)}
    with lock.held():
        for name, (a, b) in operands.items():
            steps[name] = cuda_graphs.Captured(partial(torch._int_mm if name == "int8" else torch.mm, a, b.T), [])
    with lock.alone():
        times = time_interleaved(steps, rounds=5, calls=3, pause=0.05)
    return {name: 2 * SIZE**3 / statistics.median(seconds) / 1e12 for name, seconds in times.items()}


def bytes_per_second(lock: GpuLock) -> float:
    """The faster of a sum, which only reads, and a copy, whose reads and writes both count."""
    values = torch.randn(STREAMED_BYTES // 4, device=cuda_graphs.DEVICE)
    source, copy = values.chunk(2)
    with lock.held():
        steps = {"sum": cuda_graphs.Captured(torch.sum, [values]), "copy": cuda_graphs.Captured(copy.copy_, [source])}
    with lock.alone():
        times = time_interleaved(steps, rounds=5, calls=10, pause=0.05)
    return STREAMED_BYTES / min(map(statistics.median, times.values()))
