"""Measures one zoo row beside its PyTorch peer on the GPU. Each needs a process of its own."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmarks.speed import torch_models
from benchmarks.speed.gpu_lock import GpuLock
from benchmarks.speed.interleaved_timing import time_interleaved
from benchmarks.speed.torch_models import cuda_graphs
from compiler.runtime.program import Program
from runners.host.caches import cache_root
from runners.zoo import ZooRow
from runners.zoo.feeds import Arrays, NextToken
from tests.support.operation_count import gigaflops, streamed_bytes
from tests.support.programs import compile_row

HEAT_ROUNDS, ROUNDS = 3, 15
BURST_SECONDS, MOST_CALLS, PAUSE = 0.012, 25, 0.03  # short bursts with pauses keep the card at its full clock
PROFILES = 3
IDLE_PROBES, IDLE_SECONDS = 20, 0.001  # a tiny kernel takes over 2 ms if it must wait for another process's time slice
Steps = Mapping[str, Callable[[], object]]


def measure_against_torch(row: ZooRow, lock: GpuLock, autotunes: bool) -> dict[str, Any]:
    """The row's record for the JSON file. A form of the peer that fails is left out, and named under `errors`."""
    batch, errors = row.batch("cuda"), list[str]()
    record: dict[str, Any] = {"gigaflops": gigaflops(row), "errors": errors}
    model, inputs = row.model(cache_root() / "zoo"), row.inputs(batch, seed=0)
    if isinstance(row.recipe.feeds[0], NextToken):
        record["streamed_bytes"] = streamed_bytes(model, inputs)
    start = time.perf_counter()
    program = compile_row(row, model, "cuda")
    record["compile_seconds"] = time.perf_counter() - start

    forwards: dict[str, cuda_graphs.Forward] = {}
    if row.precision in torch_models.DTYPES:
        with _noted(errors, "building the peer"):
            tensors = torch_models.inputs(row, batch, cuda_graphs.DEVICE)
            forwards["uncompiled"] = peer = torch_models.build(row, cuda_graphs.DEVICE)
            torch.backends.cudnn.benchmark = True  # not while building, which does not hold the lock
            with _noted(errors, "torch.compile"):
                forwards["torch.compile"], record["first_call_seconds"] = cuda_graphs.compiled(peer, tensors, lock)
            torch.cuda.empty_cache()  # cuDNN's search leaves gigabytes
            if autotunes:
                with _noted(errors, "max-autotune"):
                    forwards["max-autotune"] = cuda_graphs.autotuned(peer, tensors)
            torch.cuda.empty_cache()

    steps = {"ours": program.bind(inputs)}
    with lock.held():
        steps["ours"]()
        outputs, captured = program.outputs(), {}
        for form, forward in forwards.items():
            with _noted(errors, f"capturing {form}"):
                step = cuda_graphs.Captured(forward, tensors)
                step.check([output.shape for name, output in outputs.items() if torch_models.is_returned(name)])
                captured[form] = step
    with _idle_gpu(lock):
        heat = _timed(captured, HEAT_ROUNDS)
        record["form_seconds"] = seconds = {form: statistics.median(times) for form, times in heat.items()}
        if seconds:
            record["form"] = min(seconds, key=seconds.__getitem__)
            steps["peer"] = captured[record["form"]]
        record["seconds"] = _timed(steps, ROUNDS)
        record["profile"] = _profile(program, inputs)
    if not all(np.isfinite(output).all() for output in outputs.values()):
        raise ValueError("an output of ours is not finite")
    return record | {"lock_seconds": {"held": lock.held_seconds, "waited": lock.waited_seconds}}


def measure_side_by_side(rows: Sequence[ZooRow], batch: int, lock: GpuLock) -> dict[str, Any]:
    """Times our own programs for these rows in turns, all at one batch size."""
    steps = {}
    for row in rows:
        program = compile_row(replace(row, gpu_batch=batch), row.model(cache_root() / "zoo"), "cuda")
        steps[row.name] = program.bind(row.inputs(batch, seed=0))
    with _idle_gpu(lock):
        return {"seconds": _timed(steps, ROUNDS)}


@contextmanager
def _idle_gpu(lock: GpuLock) -> Iterator[None]:
    """Stops the other rows, and waits out the kernels that they have already launched."""
    tiny = torch.zeros(1, device=cuda_graphs.DEVICE)
    probe = {"probe": lambda: tiny.add(1).item()}
    with lock.alone():
        while max(time_interleaved(probe, IDLE_PROBES, calls=1, pause=IDLE_SECONDS)["probe"]) > IDLE_SECONDS:
            pass
        yield


@contextmanager
def _noted(errors: list[str], what: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        errors.append(f"{what}: {traceback.format_exc()}")


def _timed(steps: Steps, rounds: int) -> dict[str, list[float]]:
    slowest = max((once for [once] in time_interleaved(steps, rounds=1, calls=1).values()), default=BURST_SECONDS)
    return time_interleaved(steps, rounds, calls=min(max(int(BURST_SECONDS / slowest), 1), MOST_CALLS), pause=PAUSE)


def _profile(program: Program, inputs: Arrays) -> list[dict[str, object]]:
    runs, kernels = [program.profile(inputs) for _ in range(PROFILES)], program.kernels
    medians = {label: statistics.median(run[label] for run in runs) for label in runs[0]}
    return [
        {"label": label, "kind": kernels[label]["kind"], "microseconds": round(seconds * 1e6, 1)}
        for label, seconds in medians.items()
    ]
