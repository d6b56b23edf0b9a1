"""Measures one core's peak FLOP rate, with fused multiply-adds that touch no memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from numba import njit, types
from numba.extending import intrinsic

from benchmarks.speed.cpu_peers import seconds_of
from compiler.codegen.kernel import Size, Stage, numba_function
from compiler.codegen.language import Val, Var, lane_numbers, loop
from compiler.cpu.machine import CpuMachine
from compiler.cpu.runtime import describe
from compiler.dtypes import FLOAT32, INT32

CHAINS = 12  # independent sums: enough to hide the latency of two units, and they fit in 16 registers
TURNS, TRIES = 1_000_000, 30


@dataclass(frozen=True)
class FmaLoop:
    lanes: int
    turns: Size

    def program(self, stage: Stage) -> Callable[..., Any]:
        spin = stage(FmaLoop._spin)
        return lambda p: spin(p)

    def _spin(self) -> Val:
        factor = 1 / (lane_numbers(self.lanes) + self.turns).to(FLOAT32)
        sums = [Var(factor + chain) for chain in range(CHAINS)]
        for _ in loop(0, self.turns):
            for total in sums:
                total.set(total.get() * factor + 1)
        return sum(sum(total.get() for total in sums).split()).to(INT32)


@cache
def _compiled(lanes: int) -> Callable[[], object]:
    function, parameters = numba_function(FmaLoop(lanes, Size(TURNS)), CpuMachine(), types, intrinsic)
    return partial(njit(function), parameters.instance_class(TURNS))


def peak_gigaflops() -> float:
    """In float32. The best of many short tries, since nothing can make one too fast."""
    lanes = describe(None, "fp32", 1, 0).lanes
    return 2 * lanes * CHAINS * TURNS / min(seconds_of(_compiled(lanes)) for _ in range(TRIES)) / 1e9
