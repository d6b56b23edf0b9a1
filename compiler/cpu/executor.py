"""Runs a whole model in native code with a work-stealing executor, on as many threads as call it.

Each step (one kernel launch) is split into one part for each thread. A thread claims its own part first, since its
cache may still hold that data, and then steals any part that is unclaimed. A thread that the operating system has
descheduled therefore delays nobody, unless it is in the middle of a part.

The step counters keep growing from run to run. Thread 0 releases a run's steps, and returns when they are done. The
other threads then spin for a moment, because waking a thread takes longer than a small model's whole run.

Only `released` and `done` order memory: each is added to with release order after the writes that it announces, and
read with acquire order. Arm needs both. A claim announces nothing, so it can be relaxed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from llvmlite import ir

from compiler.codegen.kernel import Size, Stage
from compiler.codegen.language import Val, builder, call, llvm_type, when
from compiler.codegen.memory import Pointer
from compiler.cpu.runtime import COUNTER_BYTES
from compiler.dtypes import BOOL, INT64
from compiler.target import Target

SPINS = 2000  # a few microseconds; after that, yield in case the awaited thread needs this core
IDLE_YIELDS = 1000  # under a millisecond
FULL_SYSTEM = 15  # the only option of Arm's `isb`
I64 = llvm_type(INT64)


@dataclass(frozen=True)
class WorkStealingExecutor:
    """runtime.py passes these arguments in this order. Those that are addresses point to 64-bit integers."""

    table: Size  # for each step, the addresses of its kernel and of its arguments
    steps: Size
    released: Size  # address of the count of steps released. All counters start at 0
    done: Size  # address of the count of parts finished
    claimed: Size  # address of one counter for each part: the steps in which it has been claimed
    is_timed: Size
    clock: Size  # the clock's ID, for clock_gettime
    times: Size  # address of a timespec for the start, and one for the end of each step
    is_arm: bool

    @staticmethod
    def of(target: Target) -> WorkStealingExecutor:
        arguments = {field.name: Size(0) for field in fields(WorkStealingExecutor) if field.type == "Size"}
        return WorkStealingExecutor(**arguments, is_arm=target.is_arm)

    def program(self, stage: Stage) -> Callable[..., None]:
        read, add, claim, run, record_time, wait = map(
            stage,
            (
                WorkStealingExecutor._read,
                WorkStealingExecutor._add,
                WorkStealingExecutor._claim,
                WorkStealingExecutor._run,
                WorkStealingExecutor._record_time,
                WorkStealingExecutor._wait,
            ),
        )

        def execute(p: Any, thread: int, parts: int) -> None:
            if thread == 0:
                if read(p, p.is_timed):
                    record_time(p, 0)
                add(p, p.released, p.steps)
            step, waited = read(p, p.done) // parts, 0
            while True:
                if step < read(p, p.released):
                    for distance in range(parts):
                        part = (thread + distance) % parts
                        if claim(p, part, step):
                            is_timed = read(p, p.is_timed)
                            run(p, step % p.steps, part, parts)
                            if is_timed:
                                record_time(p, step % p.steps + 1)
                            add(p, p.done, 1)
                    waited = 0
                    while read(p, p.done) < (step + 1) * parts:
                        waited += 1
                        wait(p, waited)
                    step, waited = read(p, p.done) // parts, 0
                elif thread == 0 or waited > SPINS + IDLE_YIELDS:
                    return
                else:
                    waited += 1
                    wait(p, waited)

        return execute

    def _read(self, counter: Val) -> Val:
        return Val(builder().load_atomic(Pointer.at(counter, INT64).llvm, "acquire", 8), INT64)

    def _add(self, counter: Val, amount: Val) -> None:
        builder().atomic_rmw("add", Pointer.at(counter, INT64).llvm, amount.llvm, "acq_rel")

    def _claim(self, part: Val, step: Val) -> Val:
        counter = Pointer.at(self.claimed + part * COUNTER_BYTES, INT64).llvm
        return Val(
            builder().extract_value(builder().cmpxchg(counter, step.llvm, (step + 1).llvm, "monotonic"), 1), BOOL
        )

    def _run(self, step: Val, part: Val, parts: Val) -> None:
        table = Pointer.at(self.table, INT64)
        kernel = builder().inttoptr(table[step * 2].llvm, ir.FunctionType(ir.VoidType(), [I64] * 3).as_pointer())
        builder().call(kernel, [table[step * 2 + 1].llvm, part.llvm, parts.llvm])

    def _record_time(self, position: Val) -> None:
        """Every part of a step records the time when it ends, and the last one overwrites the others."""
        call("clock_gettime", ir.IntType(32), self.clock.llvm, (self.times + position * 16).llvm)

    def _wait(self, waited: Val) -> None:
        if self.is_arm:  # the usual spin-wait hint there, since `yield` does nothing on most cores
            call("llvm.aarch64.isb", ir.VoidType(), ir.IntType(32)(FULL_SYSTEM))
        with when(waited > SPINS):
            call("sched_yield", ir.IntType(32))
