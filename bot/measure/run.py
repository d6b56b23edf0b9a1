"""Runs one comparison or record, from sources and options to a judged result."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from bot.core.formats.result import Kind, Outcome, PlannedRow, Result, Revision, Row, Settings
from bot.core.progress import Progress
from bot.judge import table
from bot.measure.context import RunContext
from bot.measure.gpu_choice import on_one_gpu
from bot.measure.harness.discovery import discover_suites, offered_names
from bot.measure.harness.edits import edited_benchmarks
from bot.measure.harness.loop import measure_benchmarks
from bot.measure.loop import StoppingRule, measure_rows
from bot.measure.provision import provisioned
from bot.plan import reproduce
from bot.plan.rows import Plan, RunOptions, check_options, make_plan
from bot.plan.workspace import HEAD, Sources, Workspace, open_workspace
from runners.git.revisions import SourceVersion
from runners.host.eviction import trim_caches
from runners.host.machine import find_device


@contextmanager
def open_run_context(sources: Sources, options: RunOptions, progress: Progress) -> Iterator[RunContext]:
    """Check out and build the sides. They are removed, and the caches trimmed, on exit."""
    device = find_device(options.target, options.device)
    with open_workspace(sources) as workspace:
        check_options(workspace, options)
        try:
            with provisioned(workspace, progress) as ready:
                placed, device = on_one_gpu(ready, device)
                yield RunContext(placed, options, device, progress)
        finally:
            trim_caches()


def run(sources: Sources, options: RunOptions, progress: Progress) -> Result:
    with open_run_context(sources, options, progress) as context:
        return run_in_context(context, table.pairs_wanted)


def run_in_context(context: RunContext, rule: StoppingRule) -> Result:
    started, clock = datetime.now(UTC), time.monotonic()
    workspace, options, sources = context.workspace, context.options, context.workspace.sources
    suites = discover_suites(context)
    plan = make_plan(workspace, options, offered_names(suites))
    pins, edited = workspace.unmeasured_pins(), edited_benchmarks(workspace)
    rows = _in_planned_order(plan, measure_rows(context, plan, rule) + measure_benchmarks(context, plan, suites, rule))
    result = Result(
        kind=Kind.COMPARISON if sources.base else Kind.RECORD,
        time=started,
        seconds=time.monotonic() - clock,
        base=_revision(sources.base) if sources.base else None,
        head=_revision(sources.head),
        behind=sources.behind,
        failure=next(iter(context.machine_faults.values()), None),
        pins_differ=pins,
        edited_benchmarks=edited,
        unbuilt=tuple(side for side, checkout in workspace.checkouts.items() if checkout.build_failure),
        notes=(*context.machine_notes(), *_plan_notes(plan), *context.notes),
        settings=_settings(workspace, options),
        machine=context.describe_machine(),
        shard=options.shard,
        planned=tuple(PlannedRow(row.name, options.target.value, row.shard) for row in plan.rows),
        rows=_with_reproduce_commands(rows, workspace, options),
    )
    return table.judge(result)


def _in_planned_order(plan: Plan, rows: list[Row]) -> list[Row]:
    """Order the rows, and make those incomparable that the base has with another kind of subject."""
    measured, other = {row.name: row for row in rows}, Outcome(definition="another kind of subject")
    planned = [(each, measured[each.name]) for each in plan.rows if each.name in measured]
    return [replace(row, base=other) if each.replaces_base_row else row for each, row in planned]


def _revision(version: SourceVersion) -> Revision:
    return Revision(version.commit, None if version.commit else str(version.folder), version.dirty)


def _settings(workspace: Workspace, options: RunOptions) -> Settings:
    return Settings(
        threshold=workspace.gate.threshold,
        blocking=workspace.gate.blocking,
        suite=options.suite,
        subject=workspace.checkouts[HEAD].subject.name,
        budget_seconds=options.budget_seconds,
        config_from=workspace.sources.gate.commit if workspace.sources.gate else None,
        has_chosen_rows=bool(options.rows or options.also),
    )


def _plan_notes(plan: Plan) -> list[str]:
    names = ", ".join(plan.undefined)
    return [f"Not measured, because the gate has them but neither side does: {names}."] if names else []


def _with_reproduce_commands(rows: list[Row], workspace: Workspace, options: RunOptions) -> tuple[Row, ...]:
    before, after = reproduce.shared_arguments(workspace, options)
    return tuple(replace(row, reproduce=(*before, *reproduce.row_argument(row.name), *after)) for row in rows)
