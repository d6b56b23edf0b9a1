"""The kernel that runs a whole model: it walks a table of steps, on as many threads as call it.

Each step has `parts` parts. A thread draws a ticket for the next part, waits until all earlier steps are done, and
runs it. No part belongs to a thread, so a thread that the system keeps waiting holds up nobody before it draws.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from compiler.codegen.kernel import Size, Stage
from compiler.codegen.language import Val, builder, call, llvm_type
from compiler.codegen.memory import Pointer
from compiler.dtypes import INT64

SPINS = 2000  # a few microseconds; after that the thread that is awaited may need this core
I64 = llvm_type(INT64)


@dataclass(frozen=True)
class Walker:
    """The runtime passes the arguments, in this order. The sizes that are addresses point to 64-bit integers."""

    table: Size  # for each step, the addresses of its kernel and of its arguments
    steps: Size
    drawn: Size  # the counters, both 0 at the start
    done: Size
    clock: Size  # its number, for clock_gettime
    times: Size  # 0, or room for seconds and nanoseconds at the start and after each step

    def program(self, stage: Stage) -> Callable[..., None]:
        draw, finish, done, run, stamp, give_way = map(
            stage, (Walker._draw, Walker._finish, Walker._done, Walker._run, Walker._stamp, Walker._give_way)
        )

        def walk(p: Any, _: int, parts: int) -> None:
            while True:
                ticket = draw(p)
                step = min(ticket // parts, p.steps)
                spins = 0
                while done(p) < step * parts:
                    spins += 1
                    if spins > SPINS:
                        give_way(p)
                if step == p.steps:
                    return
                if p.times and ticket == 0:
                    stamp(p, 0)
                run(p, step, ticket % parts, parts)
                if finish(p) % parts == parts - 1 and p.times:
                    stamp(p, step + 1)

        return walk

    def _draw(self) -> Val:
        return _increment(self.drawn)

    def _finish(self) -> Val:
        return _increment(self.done)

    def _done(self) -> Val:
        return Val(builder().load_atomic(Pointer.at(self.done, INT64).llvm, "acquire", 8), INT64)

    def _run(self, step: Val, part: Val, parts: Val) -> None:
        table = Pointer.at(self.table, INT64)
        kernel = builder().inttoptr(table[step * 2].llvm, ir.FunctionType(ir.VoidType(), [I64] * 3).as_pointer())
        builder().call(kernel, [table[step * 2 + 1].llvm, part.llvm, parts.llvm])

    def _stamp(self, position: Val) -> None:
        call("clock_gettime", ir.IntType(32), self.clock.llvm, (self.times + position * 16).llvm)

    def _give_way(self) -> None:
        call("sched_yield", ir.IntType(32))


def _increment(counter: Val) -> Val:
    return Val(builder().atomic_rmw("add", Pointer.at(counter, INT64).llvm, I64(1), "acq_rel"), INT64)
