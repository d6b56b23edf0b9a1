"""Autotunes a GPU program: times each layer's candidate kernels, keeps the fastest, and caches the choice.

Candidates are timed inside whole runs of the model, so that each finds the GPU's caches as it will in use. A choice's
cache key is the candidates' machine code, their sizes and the GPU's name. Layers of the same shape therefore share a
choice, and so do two commits that generate the same candidates.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler.cache import Cache, digest
from compiler.locks import gpu_lock
from compiler.request import Request
from compiler.runtime.executable import Executable, Step, TensorMap
from compiler.runtime.program import load
from compiler.runtime.tuning_lock import tuning_lock
from compiler.runtime.weights import LoadedWeights

RUNS = 7
STALLED = 2  # times a step's fastest run. Another process's time slice can interrupt the same step in most runs
Candidates = Sequence[Step]


def tune(
    executable: Executable, weights: LoadedWeights, layers: Sequence[Candidates], request: Request, cache: Cache
) -> Executable:
    """Return the executable with one chosen step for each layer. It must hold the code of all the candidates."""
    names = [_cache_key(candidates, request.target.gpu_name) if len(candidates) > 1 else "" for candidates in layers]
    stored = {name: cache.read(name) for name in dict.fromkeys(names) if name}
    chosen = {name: int(choice) for name, choice in stored.items() if choice}
    if len(chosen) < len(stored):
        totals: dict[str, np.ndarray] = {}
        for name, seconds in zip(names, _time_candidates(executable, weights, layers, request), strict=True):
            if name and name not in chosen:
                totals[name] = totals.get(name, 0) + seconds
        chosen |= {name: _store_choice(name, int(seconds.argmin()), cache) for name, seconds in totals.items()}
    steps = tuple(candidates[chosen.get(name, 0)] for name, candidates in zip(names, layers, strict=True))
    code = {step.code: executable.code[step.code] for step in steps}
    return replace(executable, steps=steps, code=code, choices=chosen)


def _time_candidates(
    executable: Executable, weights: LoadedWeights, layers: Sequence[Candidates], request: Request
) -> list[np.ndarray]:
    """Return each candidate's time. The model runs with every layer's first candidate, then its second, and so on."""
    rounds = max(map(len, layers))
    steps = tuple(candidates[turn % len(candidates)] for turn in range(rounds) for candidates in layers)
    with tuning_lock(request.device, exclusive=False):
        runtime = load(replace(executable, steps=steps), weights, request.target, request.device)
    with gpu_lock(request.device), tuning_lock(request.device, exclusive=True):
        runs = np.array([runtime.time_steps() for _ in range(RUNS)])
    seconds = np.nanmedian(np.where(runs > STALLED * runs.min(axis=0), np.nan, runs), axis=0).reshape(rounds, -1)
    return [seconds[: len(candidates), position] for position, candidates in enumerate(layers)]


def _store_choice(name: str, fastest: int, cache: Cache) -> int:
    """Cache the choice and return it, unless another compilation cached its own meanwhile: that one wins."""
    if theirs := cache.read(name):
        return int(theirs)
    cache.write(name, b"%d" % fastest)
    return fastest


def _cache_key(candidates: Candidates, gpu_name: str) -> str:
    """Name a choice by the candidates' code and sizes, but not by their addresses."""

    def sizes(step: Step) -> list[object]:
        return [x.tiling if isinstance(x, TensorMap) else x for x in step.arguments if isinstance(x, int | TensorMap)]

    return "choice-" + digest(gpu_name, [(step.code, step.grid, sizes(step)) for step in candidates])
