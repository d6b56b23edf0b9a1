"""Runs the measuring loop for a harness: every benchmark gets its first pairs, and only undecided ones get more."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

from bot.core.formats.result import Row
from bot.judge.row import judge_row
from bot.measure.context import RunContext
from bot.measure.harness.chunks import next_chunk
from bot.measure.harness.pairs import time_pair
from bot.measure.harness.row import BenchmarkRow, Runs
from bot.measure.harness.side import HarnessSide
from bot.measure.loop import StoppingRule
from bot.measure.row_state import RowState
from bot.measure.time_left import FIRST_PAIRS
from bot.plan.rows import Plan
from runners.errors import MachineError
from runners.host.cgroups import throttled_periods
from runners.profiling.workload import Workload

# A first pair can show a slow start-up that the listing hid, such as a shared fixture. If the chunk should then be this
# many times as large, it starts again, and the pair is dropped.
REGROWTH = 3


def measure_benchmarks(
    context: RunContext, plan: Plan, suites: Mapping[str, HarnessSide], pairs_wanted: StoppingRule
) -> list[Row]:
    """Measure this shard's benchmarks, and return their rows unjudged, except those during which the machine failed."""
    return _Loop(context, plan, suites, pairs_wanted).run()


class _Loop:
    def __init__(self, context: RunContext, plan: Plan, suites: Mapping[str, HarnessSide], rule: StoppingRule) -> None:
        self._context, self._suites, self._rule, self._planned = context, suites, rule, len(plan.rows)
        self._deadline = time.monotonic() + (context.options.budget_seconds or math.inf)
        plans = [each for each in plan.rows if each.shard == context.options.shard.index and each.is_benchmark]
        folder = context.workspace.scratch
        states = [RowState(context, each, folder / f"benchmark-{index}") for index, each in enumerate(plans)]
        self._rows = [BenchmarkRow(state, suites) for state in states]
        self._goal = {row.name: 0 for row in self._rows}  # the number of pairs at which the rule is asked again
        self._open = [row for row in self._rows if row.sides_to_run()]

    def run(self) -> list[Row]:
        context = self._context
        while self._open and self._in_time():
            context.progress.log(f"Timing {len(self._open)} of {len(self._rows)} benchmarks")
            self._run_stage()
            self._open = [row for row in self._open if self._wants_pair(row, may_ask=True)]
        if self._open:
            context.notes.append(f"The time budget ended with {len(self._open)} of {len(self._rows)} rows undecided.")
        rows = [row for row in self._rows if row.name not in context.machine_faults]
        self._profile(rows)
        context.notes += [note for row in rows for note in row.state.notes]
        return [row.as_row() for row in rows]

    def _profile(self, rows: list[BenchmarkRow]) -> None:
        """Profile the red rows, the worst first, since the time for that may not reach them all."""
        judged = [(judge_row(row.as_row(), self._planned), row.state) for row in rows]
        for row, state in sorted(judged, key=lambda each: each[0].rate_change or 0.0):
            state.record_profile(row, partial(self._workload, state))

    def _workload(self, row: RowState, side: str, seconds: float) -> Workload | None:
        return self._suites[side].workload(row.plan.name, seconds, row.plan.limits)

    def _in_time(self) -> bool:
        # However short the budget, something is measured.
        return time.monotonic() < self._deadline or not any(row.state.pairs for row in self._rows)

    def _wants_pair(self, row: BenchmarkRow, may_ask: bool) -> bool:
        """Return whether the row is short of its goal. Only if it `may_ask` does the rule set a further goal."""
        if row.name in self._context.machine_faults or not row.sides_to_run():
            return False
        taken = len(row.state.pairs)
        if taken and taken >= self._goal[row.name] and (may_ask or not self._goal[row.name]):
            self._goal[row.name] = taken + self._rule(row.as_row(), self._planned)
        return not taken or taken < self._goal[row.name]

    def _run_stage(self) -> None:
        """Take each open row to its next interim analysis, a chunk at a time."""
        waiting = self._open
        while waiting and self._in_time():
            chunk = next_chunk(waiting, self._suites)
            try:
                self._time_chunk(chunk, waiting)
            except MachineError as error:
                self._context.machine_faults |= dict.fromkeys((row.name for row in chunk), str(error))
                self._context.progress.log(f"{_describe(chunk)}: the machine failed")
            waiting = [row for row in waiting if self._wants_pair(row, may_ask=False)]

    def _time_chunk(self, chunk: list[BenchmarkRow], waiting: list[BenchmarkRow]) -> None:
        """Take pairs while any row wants them. One that no longer runs on the same sides waits for another chunk."""
        sides, orders = chunk[0].sides_to_run(), _balanced_orders()
        group, is_first = chunk[0].name if len(chunk) > 1 else None, not chunk[0].state.pairs
        while chunk and self._in_time():
            taken, runs = len(chunk[0].state.pairs), self._take_pair(chunk, sides[:: next(orders)])
            if runs is None:
                for row in chunk:
                    row.runs_alone = True
                return
            if not taken and len(next_chunk(waiting, self._suites)) >= REGROWTH * len(chunk):
                return
            for row, own in zip(chunk, runs, strict=True):
                row.record_pair(own)
                row.process_group = group if is_first else row.process_group
            staying = (row for row in chunk if row.sides_to_run() == sides and len(row.state.pairs) > taken)
            chunk = [row for row in staying if self._wants_pair(row, may_ask=False)]

    def _take_pair(self, chunk: list[BenchmarkRow], order: Sequence[str]) -> list[Runs] | None:
        context = self._context
        self._show_time_left()
        with context.lock_device(), context.progress.timing():
            context.progress.doing(f"{_describe(chunk)}: timing pair {len(chunk[0].state.pairs) + 1}")
            started, throttled = time.monotonic(), throttled_periods()
            runs = time_pair(chunk, [self._suites[side] for side in order])
            share = (time.monotonic() - started) / len(chunk)
            was_throttled = throttled_periods() > throttled
        for row in chunk:
            context.pair_seconds.setdefault(row.name, []).append(share)
        context.record_conditions(context.device.clock_mhz(), was_throttled)
        context.workspace.require_own_imports()
        return runs

    def _show_time_left(self) -> None:
        if known := self._context.pair_seconds:
            rows = (row for row in self._open if row.sides_to_run())
            due = sum(max((self._goal[row.name] or FIRST_PAIRS) - len(row.state.pairs), 0) for row in rows)
            seconds = due * fmean(each[-1] for each in known.values())
            self._context.progress.expect(min(seconds, self._deadline - time.monotonic()))


def _balanced_orders() -> Iterator[int]:
    """Yield steps for a slice, so that each side goes first in one of every two pairs, in random order."""
    while True:
        yield from random.sample([1, -1], 2)


def _describe(chunk: list[BenchmarkRow]) -> str:
    return chunk[0].name + (f" and {len(chunk) - 1} more" if len(chunk) > 1 else "")
