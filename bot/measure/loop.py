"""Runs the measuring loop: every row gets its first pairs, and further time goes only to the undecided rows.

Rows are prepared in batches, and timed one at a time between the batches.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from bot.core.formats.result import Row, Status
from bot.judge.row import judge_row
from bot.measure.batches import prepare_batch, rows_at_once
from bot.measure.context import RunContext
from bot.measure.resource_needs import ResourceNeeds, estimate_needs, why_it_cannot_fit
from bot.measure.row import RowMeasurement
from bot.measure.row_state import RowState
from bot.measure.time_left import TimeLeft
from bot.plan.rows import Plan
from bot.plan.shards import expected_seconds
from runners.errors import MachineError
from runners.host import eviction
from runners.host.resources import memory_capacity
from runners.models.client import model_worker

# Takes a row and the number of rows in the whole plan. Returns how many pairs to take before asking again; 0 stops.
StoppingRule = Callable[[Row, int], int]

BATCH_SHARE = 0.25  # of the remaining budget, after which a batch takes no more rows, so that some get timed
LEASE_POLL_SECONDS = 0.2


def measure_rows(context: RunContext, plan: Plan, pairs_wanted: StoppingRule) -> list[Row]:
    """Measure this shard's rows, except a harness's, and return them unjudged.

    A row during which the machine failed is left out.
    """
    return [] if all(row.is_benchmark for row in plan.rows) else _Loop(context, plan, pairs_wanted).run()


class _Loop:
    def __init__(self, context: RunContext, plan: Plan, pairs_wanted: StoppingRule) -> None:
        self._context, self._rule, self._planned = context, pairs_wanted, len(plan.rows)
        self._deadline = time.monotonic() + (context.options.budget_seconds or math.inf)
        plans = [each for each in plan.rows if each.shard == context.options.shard.index and not each.is_benchmark]
        states = [RowState(context, each, context.workspace.scratch / f"row-{i}") for i, each in enumerate(plans)]
        self._rows = {state.plan.name: RowMeasurement(state) for state in states}
        self._waiting = list(self._rows)  # not yet prepared
        self._open: list[str] = []  # prepared, but undecided
        self._begun: list[str] = []
        self._at_once = rows_at_once(context)
        self._lease = ExitStack()
        self._time_left, self._preparing_seconds = TimeLeft(states, self._at_once), 0.0

    def run(self) -> list[Row]:
        with self._lease:
            self._lease.enter_context(eviction.cache_lease())
            self._show_time_left()
            self._find_model_files()
            self._drop_rows_that_cannot_fit()
            while self._waiting and self._in_time() and self._make_room():
                self._run_stages(self._prepare_next())
            self._finish_open_rows()
            for name in self._open:
                self._diagnose(self._rows[name])
        self._context.notes += [note for row in self._rows.values() for note in row.state.notes]
        if undecided := len(self._open) + len(self._waiting):
            self._context.notes.append(f"The time budget ended with {undecided} of {len(self._rows)} rows undecided.")
        self._context.workspace.require_own_imports()
        return [state.as_row() for state in self._states()]

    def _states(self) -> list[RowState]:
        return [row.state for name, row in self._rows.items() if name not in self._context.machine_faults]

    def _in_time(self) -> bool:
        # However short the budget, something is measured.
        return time.monotonic() < self._deadline or not any(row.state.has_result() for row in self._rows.values())

    def _show_time_left(self, preparing_seconds: float = 0.0) -> None:
        spent = self._preparing_seconds + preparing_seconds
        seconds = self._time_left.estimate(self._states(), spent, self._context.pair_seconds)
        self._context.progress.expect(min(seconds, self._deadline - time.monotonic()))

    def _find_model_files(self) -> None:
        """Do this before anything slow starts, so that a bad file stops the run at once."""
        if any(each.table.model for row in self._rows.values() for each in row.state.plan.definitions.values()):
            self._context.progress.doing("Reading the models")
            with model_worker() as models:
                for row in self._rows.values():
                    row.find_model_files(models)

    def _needs(self, names: list[str]) -> dict[str, ResourceNeeds]:
        return {name: estimate_needs(self._rows[name].state) for name in names}

    def _drop_rows_that_cannot_fit(self) -> None:
        """Say so before anything is measured. The other rows still run."""
        needs, memory, disk = self._needs(self._waiting), memory_capacity(), eviction.free_bytes()
        if any(each.least_disk > disk for each in needs.values()):
            disk += eviction.evictable_bytes()
        for name, need in needs.items():
            if reason := why_it_cannot_fit(name, need, memory, disk):
                self._context.progress.log(reason)
                self._context.machine_faults[name] = reason
                self._waiting.remove(name)
        if self._at_once > 1 and self._deadline == math.inf:  # the longest first, so that none is left to run alone
            tables = {name: [*row.state.plan.definitions.values()][-1].table for name, row in self._rows.items()}
            self._waiting.sort(key=lambda name: -expected_seconds(tables[name]))

    def _make_room(self) -> bool:
        """Free the disk for the next rows if it is short. Returns False if the budget ended meanwhile."""
        upcoming = self._waiting[: self._at_once]
        if (
            estimate_needs(self._rows[upcoming[0]].state).disk <= eviction.free_bytes()
            or not eviction.evictable_bytes()
        ):
            return True
        self._finish_open_rows()  # nobody knows which of a subject's cached files an open row needs
        if not self._in_time():
            return False
        needs = self._needs(self._waiting)
        wanted = sum(needs[name].disk for name in upcoming)
        needed_later = {each.zoo_folder for each in needs.values() if each.zoo_folder}
        self._lease.close()
        self._context.progress.doing("The disk is nearly full; evicting cached files once no other run needs them")
        while not eviction.make_room(wanted, needed_later) and self._in_time():
            time.sleep(LEASE_POLL_SECONDS)
        self._lease.enter_context(eviction.cache_lease())
        if self._context.seeder:
            self._context.seeder.forget()
        return self._in_time()

    def _prepare_next(self) -> list[str]:
        """Prepare one row or a batch, and return the names of those that the machine did not fail, in order."""
        started = time.monotonic()
        if self._at_once > 1 and len(self._waiting) > 1:
            names = self._prepare_together(started)
        else:
            names = self._waiting[:1]
            with self._recording_fault(names[0]):
                self._prepare(names[0])
        self._waiting = [name for name in self._waiting if name not in names]
        self._preparing_seconds += time.monotonic() - started
        return [name for name in self._rows if name in names and name not in self._context.machine_faults]

    def _prepare_together(self, started: float) -> list[str]:
        """A row that fails in company may have lacked memory or time, so only a second try, alone, counts."""
        context, fresh = self._context, {name: self._rows[name].state.copy() for name in self._waiting}
        closes = started + BATCH_SHARE * (self._deadline - started)

        def prepare(name: str) -> None:
            self._rows[name].state.in_batch = True
            self._prepare(name)
            self._show_time_left(time.monotonic() - started)

        faults = prepare_batch(context, self._needs(self._waiting), prepare, lambda: time.monotonic() < closes)
        for name in filter(faults.__contains__, self._rows):
            state = self._rows[name].state
            if faults[name] or any(side.outcome.status is Status.ERROR for side in state.sides.values()):
                state.delete_files()
                self._rows[name] = RowMeasurement(fresh[name])
                with self._recording_fault(name):
                    self._prepare(name)
        return list(faults)

    def _prepare(self, name: str) -> None:
        if name in self._begun:
            self._context.progress.log(f"{name}: preparing again, with no other row at work")
        else:
            self._begun.append(name)
            self._context.progress.log(f"{name}: preparing (row {self._begun.index(name) + 1} of {len(self._rows)})")
        self._rows[name].prepare()
        self._context.workspace.require_own_imports()

    def _finish_open_rows(self) -> None:
        while self._open and self._in_time():
            names, self._open = self._open, []
            self._run_stages(names)

    def _run_stages(self, names: list[str]) -> None:
        for name in names:
            with self._recording_fault(name):
                if self._run_stage(self._rows[name]):
                    self._open.append(name)

    def _run_stage(self, row: RowMeasurement) -> bool:
        """Take the pairs up to the row's next interim analysis, and return whether it is still undecided."""
        state, progress = row.state, self._context.progress
        for due in range(self._rule(state.as_row(), self._planned), 0, -1):
            if not state.timed_sides() or not self._in_time():
                break
            self._show_time_left()
            state.pairs_due = due
            with progress.timing():
                row.take_pair()
        if state.timed_sides() and self._rule(state.as_row(), self._planned) > 0:
            return True
        if count := len(state.pairs):  # the verdict and the figures are left to the report
            unit = "pair" if len(state.sides) > 1 else "sample"
            progress.log(f"{state.plan.name}: timed {count} {unit}{'' if count == 1 else 's'}")
        self._diagnose(row)
        state.is_open = False
        state.delete_files()
        return False

    def _diagnose(self, row: RowMeasurement) -> None:
        before = self._context.profiler.seconds_spent
        with suppress(MachineError):  # the row's verdict stands without its explanation
            row.diagnose(judge_row(row.state.as_row(), self._planned))
        self._deadline += self._context.profiler.seconds_spent - before  # or it could leave another row undecided

    @contextmanager
    def _recording_fault(self, name: str) -> Iterator[None]:
        try:
            yield
        except MachineError as error:
            faults = self._context.machine_faults
            faults[name] = str(error)
            is_in_report = str(error) == next(iter(faults.values()))  # it gives the first fault
            self._context.progress.log(f"{name}: {'the machine failed' if is_in_report else error}")
            self._rows[name].state.delete_files()
