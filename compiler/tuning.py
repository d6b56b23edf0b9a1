"""Chooses among each layer's candidate kernels by timing them on the GPU, and remembers the choice.

Candidates are timed within whole runs of the model, so that each finds the caches as it will later. A choice is named
by the candidates' machine code, their sizes and the card. So layers of one shape share it, and two commits that
generate the same candidates choose alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler.cache import Cache, digest
from compiler.cuda.runtime import Runtime
from compiler.executable import Executable, Step, TensorMap
from compiler.locks import gpu_lock
from compiler.request import Request
from compiler.weights import fresh_weights

RUNS = 7
Candidates = Sequence[Step]


def tune(executable: Executable, layers: Sequence[Candidates], request: Request, cache: Cache) -> Executable:
    """`executable` has the code of all candidates. The result has one step for each layer."""
    names = [_name(candidates, request.target.card) if len(candidates) > 1 else "" for candidates in layers]
    choices = {name: cache.read(name) for name in names if name}
    if None in choices.values():
        totals: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))
        for name, seconds in zip(names, time_candidates(executable, layers, request, cache), strict=True):
            totals[name] = totals[name] + seconds if name else totals[name]
        for name in choices:
            if cache.read(name) is None:
                cache.write(name, b"%d" % totals[name].argmin())
    chosen = {name: int(cache.read(name) or 0) for name in choices}
    steps = tuple(candidates[chosen.get(name, 0)] for name, candidates in zip(names, layers, strict=True))
    code = {step.code: executable.code[step.code] for step in steps}
    return replace(executable, steps=steps, code=code, choices=chosen)


def time_candidates(
    executable: Executable, layers: Sequence[Candidates], request: Request, cache: Cache
) -> list[np.ndarray]:
    """Each candidate's seconds. The model runs once with each layer's first, then with each one's second, and so on."""
    rounds = max(map(len, layers))
    steps = tuple(candidates[turn % len(candidates)] for turn in range(rounds) for candidates in layers)
    weights = fresh_weights(executable, cache)
    runtime = Runtime(replace(executable, steps=steps), weights, request.target, request.device)
    with gpu_lock(request.device):
        seconds = np.median([runtime.time_steps() for _ in range(RUNS)], axis=0).reshape(rounds, -1)
    return [seconds[: len(candidates), position] for position, candidates in enumerate(layers)]


def _name(candidates: Candidates, card: str) -> str:
    """Without addresses."""

    def sizes(step: Step) -> list[object]:
        return [x.tiling if isinstance(x, TensorMap) else x for x in step.arguments if isinstance(x, int | TensorMap)]

    return "choice-" + digest(card, [(step.code, step.grid, sizes(step)) for step in candidates])
