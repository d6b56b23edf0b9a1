"""Holds what is known about a row and each of its sides while the row is measured."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bot.core.formats.profile import Profile
from bot.core.formats.result import MODEL_SIZE, Metric, Outcome, Pair, Row, Status
from bot.measure.context import RunContext
from bot.measure.metric_series import MetricSeries, with_kinds_of
from bot.measure.model import batch_size
from bot.measure.profile.profiler import WorkloadFor, is_red_for_time
from bot.plan.rows import RowPlan
from bot.plan.workspace import BASE, HEAD
from runners.errors import WorkerError
from runners.host.cancellation import raise_if_cancelled
from runners.host.files import remove_tree
from runners.host.system import IS_LINUX
from runners.models.client import Model
from runners.subjects.metrics import ReportedMetrics


@dataclass(frozen=True)
class FirstLoad:
    """How long a side's first load or `prepare` took, and what its cache may have had to do with that."""

    seconds: float
    cache_was_empty: bool
    cache_grew: bool


@dataclass
class SideState:
    outcome: Outcome = field(default_factory=lambda: Outcome(Status.NOT_REACHED))
    model: Model | None = None
    batch: int | None = None  # if the subject settled it, and not the model's shapes
    first_load: FirstLoad | None = None  # None if the subject has no step that compiles
    outputs: Path | None = None  # the subject's outputs for the row's inputs, if it returns arrays
    is_checked_against_base: bool = False  # by its outputs, or by its score
    metrics: dict[str, Metric] = field(default_factory=dict)  # by name, for those that have no samples
    series: MetricSeries = field(default_factory=MetricSeries)
    reports_time: bool = False  # whether the subject gives the time of a run, and not a rate

    def record(self, **facts: Any) -> None:
        """Set fields of the outcome."""
        self.outcome = replace(self.outcome, **facts)

    def record_metric(self, metric: Metric) -> None:
        self.metrics[metric.name] = metric

    def all_metrics(self, pairs: int) -> list[Metric]:
        size = [Metric(MODEL_SIZE, self.model.size, "bytes")] if self.model else []
        return [*self.series.metrics(pairs), *self.metrics.values(), *size]


class RowState:
    """The state that a `RowMeasurement` shares with its subjects. Every list of sides has the base first."""

    def __init__(self, context: RunContext, plan: RowPlan, folder: Path) -> None:
        self.context = context
        self.plan = plan  # replaced when the model's precision or the reference becomes known
        self.folder = folder  # for the row's temporary files
        self.sides = {side: SideState() for side in plan.definitions}
        self.pairs: list[Pair] = []
        self.pairs_due = 1  # how many more the loop will take before it judges the row again
        self.notes: list[str] = []
        self.profile: Profile | None = None
        self.in_batch = False  # whether other rows may work while it is prepared, and so lengthen its first loads
        self.is_prepared = False
        self.is_open = True

    @property
    def is_named(self) -> bool:
        """Whether someone asked for the row by name. It is then timed, and a proof only spares it input sets."""
        return bool(self.context.options.rows)

    @property
    def wants_proof(self) -> bool:
        """A proof rests on inotify and /proc, so on macOS every row is timed."""
        return IS_LINUX and self.context.options.may_skip and self.context.workspace.gate.subject.skip_unchanged

    @property
    def may_go_untimed(self) -> bool:
        return self.wants_proof and not self.is_named

    def copy(self) -> "RowState":
        """Return an independent copy of a row that has not been prepared."""
        fresh = RowState(self.context, self.plan, self.folder)
        fresh.sides = copy.deepcopy(self.sides)
        return fresh

    def delete_files(self) -> None:
        """Delete the row's temporary files, and those of its caches that no other row shares."""
        remove_tree(self.folder)
        for side in (self.context.workspace.checkouts[name].side for name in self.sides):
            if not side.shares_cache:
                remove_tree(side.row_cache(self.plan.name))

    def has_result(self) -> bool:
        return bool(self.pairs) or any(side.outcome.status is Status.UNCHANGED for side in self.sides.values())

    def as_row(self) -> Row:
        """Return the facts so far, unjudged."""
        newest = HEAD if HEAD in self.sides else BASE
        definition, state = self.plan.definitions[newest], self.sides[newest]
        metrics = {side: each.all_metrics(len(self.pairs)) for side, each in self.sides.items()}
        of_both = [metric for own in metrics.values() for metric in own]
        outcomes = {
            side: replace(each.outcome, metrics=with_kinds_of(metrics[side], of_both))
            for side, each in self.sides.items()
        }
        return Row(
            name=self.plan.name,
            target=self.context.options.target.value,
            batch=state.batch or batch_size(definition, state.model),
            precision=definition.precision,
            threads=self.context.options.threads,
            definition=state.outcome.definition,
            gate=self.plan.gate,
            base=outcomes.get(BASE, Outcome(Status.ABSENT)),
            head=outcomes.get(HEAD, Outcome(Status.ABSENT)),
            pairs=tuple(self.pairs),
            profile=self.profile,
            shows_time=state.reports_time,
            is_benchmark=definition.is_benchmark,
        )

    def record_runs(self, side: str, runs: Sequence[ReportedMetrics], declared: bool = True) -> None:
        """Record the metrics of the side's runs in the last pair. Runs that contradict each other are a WorkerError."""
        if clash := next((name for run in runs for name in run if name in self.sides[side].metrics), None):
            raise WorkerError(f"The subject and its scoring function both give {clash!r}. Rename one.", side=side)
        try:
            self.sides[side].series.add(len(self.pairs) - 1, runs, declared)
        except ValueError as error:
            raise WorkerError(f"{error}.", side=side) from None

    def record_profile(self, judged: Row, workload_for: WorkloadFor) -> None:
        """Sample both sides, if the row is red and nothing else explains that. Call it only while nothing is timed."""
        profiler = self.context.profiler
        has_kernels = all(any(each.seconds for each in side.outcome.kernels) for side in self.sides.values())
        if self.context.options.profiles and profiler.limit and is_red_for_time(judged) and not has_kernels:
            with self.step("profiling its functions"):
                self.profile = profiler.profile(judged, workload_for)

    def unprepared_sides(self) -> list[str]:
        return [side for side, state in self.sides.items() if state.outcome.status is Status.NOT_REACHED]

    def working_sides(self) -> list[str]:
        """Return the sides that have been prepared and have not failed since."""
        return [side for side, state in self.sides.items() if state.outcome.status is Status.RAN]

    def timed_sides(self) -> list[str]:
        """Return the head if it works, and with it the base if that works and can be compared with the head."""
        working = self.working_sides()
        if HEAD not in working:
            return []
        return working if BASE in working and self.definitions_match() else [HEAD]

    def definitions_match(self) -> bool:
        return self.sides[BASE].outcome.definition == self.sides[HEAD].outcome.definition

    @contextmanager
    def step(self, description: str, alone: bool = False) -> Iterator[None]:
        """Hold the device's lock, and show the description as the run's progress.

        Other rows may be at work while this one is prepared, so a step of that stage that times anything needs `alone`.
        """
        raise_if_cancelled()
        context, text = self.context, f"{self.plan.name}: {description}"
        with context.alone() if alone else context.lock_device():
            context.progress.doing(text)
            with context.progress.task(text) if self.in_batch else nullcontext():
                yield

    @contextmanager
    def recording_failure(self, *served: str) -> Iterator[None]:
        """Catch a WorkerError, and end the row for the side that it names.

        An error of Pacebot's own model worker names no side. It ends the row for the `served` sides, or else for all.
        """
        try:
            yield
        except WorkerError as error:
            is_subjects = error.side in self.sides
            unsupported = is_subjects and error.kind == "unsupported"
            message = str(error) if unsupported else f"{error}\n{error.output}".strip()
            for side in [error.side] if is_subjects else served or self.sides:
                self.sides[side].record(
                    status=Status.UNSUPPORTED if unsupported else Status.ERROR,
                    message=self.context.workspace.shorten_paths(message),
                    untried=not is_subjects and error.kind == "crash",
                )
