"""Comparisons of one repository's commits, one after another, under one gate."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bot import statistics
from bot.errors import UserError
from bot.history.alerts import Harm
from bot.measure import StoppingRule
from bot.plan import Options
from bot.progress import Progress
from bot.result import Estimator, Result, Row, Shard, Trigger
from bot.rowverdict import settled_speed
from bot.run import open_bench, run_on
from bot.statistics import Estimate
from bot.verdict import Concern, concerns, pairs_wanted
from bot.workspace import GateSource, Sources
from runners.errors import SetupError
from runners.git import Repository
from runners.revisions import Version

MOST_PAIRS_FOR_A_SIZE = 24
CONCERNS = {Harm.SLOWER: Concern.SLOWER, Harm.WRONG: Concern.WRONG, Harm.BROKEN: Concern.BROKEN}


@dataclass
class Comparer:
    """The budget of `options` is for all the comparisons together. `keep` is given each result."""

    repository: Repository
    options: Options
    progress: Progress
    gate: GateSource
    install: str | None = None
    keep: Callable[[Result], object] = lambda _: None
    clock: Callable[[], float] = time.monotonic
    deadline: float = field(init=False)
    notes: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.deadline = self.clock() + (self.options.budget_seconds or math.inf)

    def has_time(self) -> bool:
        return self.clock() < self.deadline

    def compare(
        self,
        base: str | None,
        head: str,
        rows: Sequence[str] = (),
        rule: StoppingRule = pairs_wanted,
        share: float = 1.0,
        trigger: Trigger = Trigger.BISECT,
    ) -> Result:
        """These rows, or else all that the options choose, in a `share` of the time that is left."""
        seconds = max(self.deadline - self.clock(), 1.0) * share
        options = replace(self.options, budget_seconds=seconds if math.isfinite(seconds) else None)
        if rows:
            options = replace(options, suite=None, rows=tuple(rows), shard=Shard())
        self.progress.log(f"Measuring {head[:7]}" + (f" against {base[:7]}" if base else ""))
        sources = Sources(self.repository, Version(head), Version(base) if base else None, self.gate)
        result = replace(self.measure(replace(sources, install=self.install), options, rule), trigger=trigger)
        self.keep(result)
        return result

    def attempt(self, base: str | None, head: str, *args: Any, **how: Any) -> Result | None:
        """As `compare`, but a commit that no longer builds costs only a note."""
        try:
            return self.compare(base, head, *args, **how)
        except (UserError, SetupError) as error:
            what = f"compared with {base[:7]}" if base else "measured"
            self.notes.append(f"{head[:7]} could not be {what}: {error}")
            self.progress.log(self.notes[-1])
            return None

    def measure(self, sources: Sources, options: Options, rule: StoppingRule) -> Result:
        with open_bench(sources, options, self.progress) as bench:
            return run_on(bench, rule)


def harms(row: Row) -> list[Harm]:
    """What the head did to a judged row."""
    found = set(concerns(row))
    return [harm for harm, concern in CONCERNS.items() if concern in found]


def size(row: Row, estimator: Estimator | None = None) -> Estimate | None:
    """The row's change from all its pairs, if it has a few. A loss that is a rare stall shows only in total times."""
    if row.rate_change is None or len(row.pairs) < statistics.LOOKS[0]:
        return None
    ratio = statistics.total_log_ratio if estimator is Estimator.TOTAL else statistics.median_log_ratio
    return statistics.estimate([ratio(pair) for pair in row.pairs])


def first_look(row: Row, planned_rows: int) -> int:
    """A stopping rule for when speed is not the question."""
    return 0 if row.pairs else pairs_wanted(row, planned_rows)


def pairs_for_size(row: Row, planned_rows: int) -> int:
    """A stopping rule for how much, not whether: until the 95% interval is no wider than the threshold."""
    taken = len(row.pairs)
    if settled_speed(row) is not None or taken >= MOST_PAIRS_FOR_A_SIZE:
        return 0
    if taken >= statistics.LOOKS[0]:
        low, high = statistics.estimate([statistics.median_log_ratio(pair) for pair in row.pairs]).interval
        if high - low <= row.gate.threshold:
            return 0
    return statistics.pairs_to_next_look(taken)
