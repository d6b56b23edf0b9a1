"""Implements `Subject` for an adapter: Python code that a worker process loads, and then times in short blocks."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import median

from bot.core.formats.result import P99, PEAK_MEMORY, Metric, Pair, Row
from bot.judge.metric_limits import is_gated
from bot.measure.adapter import diagnosis
from bot.measure.adapter.accuracy import AdapterChecks
from bot.measure.adapter.job import batch_warning, make_job, with_inputs_of
from bot.measure.adapter.scores import RowScores
from bot.measure.adapter.untimed_runs import LoadedAdapter, load_and_run_once
from bot.measure.model import find_zoo_model
from bot.measure.profile.workloads import adapter_workload
from bot.measure.proof.adapter import AdapterProof
from bot.measure.resource_needs import pairs_expected_to_fit
from bot.measure.row_state import RowState
from bot.measure.subject import Subject
from bot.plan.workspace import BASE, HEAD
from bot.settings.file import Reference
from runners.models.accuracy import MIN_INPUT_SETS, input_sets_needed
from runners.models.client import Feeds, model_worker
from runners.models.download import extension
from runners.process.worker_client import gather
from runners.profiling.workload import Workload
from runners.standalone.worker import load_sets
from runners.subjects import timing
from runners.subjects.sides import AdapterJob
from runners.subjects.timing import TimedPair, Timing


class AdapterSubject(Subject):
    def __init__(self, row: RowState, sides: Sequence[str]) -> None:
        self._row = row
        self._context = row.context
        self._feeds = {side: Feeds() for side in sides}
        self._loaded: dict[str, LoadedAdapter] = {}
        self._checks = AdapterChecks(row)
        self._proof: AdapterProof | None = None
        self._timings: dict[str, list[Timing]] = {side: [] for side in sides}
        self._last_pair: dict[str, Timing] = {}
        self._timed_ahead: list[TimedPair] = []  # pairs that were loaded with an earlier one, and are not yet recorded
        self._room: int | None = None  # how many pairs may load at once

    def needs_onnx_model(self, side: str) -> bool:
        table = self._row.plan.definitions[side].table
        name = extension(table.url) if table.url else str(table.model)
        is_built_in = self._context.workspace.checkouts[side].subject.is_built_in
        return is_built_in or name.lower().endswith(".onnx") or self._row.plan.reference is Reference.ONNXRUNTIME

    def make_inputs(self) -> None:
        """Make only the first input sets, since an unchanged row needs no more."""
        row = self._row
        for side in self._unprepared_sides():
            with row.recording_failure(side):
                self._make_feeds(side, 1 if row.plan.reference is Reference.NONE else MIN_INPUT_SETS)
        if BASE in row.sides and all(side in self._feeds and self._feeds[side].problem for side in row.sides):
            row.plan = replace(row.plan, reference=Reference.BASE)  # onnxruntime can run neither side's model

    def _unprepared_sides(self) -> list[str]:
        return [side for side in self._row.unprepared_sides() if side in self._feeds]

    def _make_feeds(self, side: str, sets: int) -> None:
        plan, state = self._row.plan, self._row.sides[side]
        definition, base_feeds = plan.definitions[side], self._feeds.get(BASE, Feeds())
        if side == HEAD and base_feeds.inputs and self._share_a_zoo_model():
            state.model, self._feeds[HEAD] = self._row.sides[BASE].model, base_feeds
        elif state.model or definition.table.zoo:
            with self._row.step("making the model, its inputs and the reference outputs"), model_worker() as models:
                state.model = state.model or find_zoo_model(definition, models)
                with_reference = plan.reference is Reference.ONNXRUNTIME
                feeds = models.feeds(state.model, definition.precision, with_reference, sets, pooled=False)
                self._feeds[side] = replace(feeds, problem=feeds.problem or self._feeds[side].problem)

    def _share_a_zoo_model(self) -> bool:
        base, head = ((one.table.zoo, one.batch, one.precision) for one in self._row.plan.definitions.values())
        return base == head and base[0] is not None

    def begin_proof(self, scope: ExitStack) -> None:
        self._proof = AdapterProof(self._row, scope)

    def prepare(self, side: str) -> None:
        row, state = self._row, self._row.sides[side]
        base_is_reference = row.plan.reference is Reference.BASE
        job = make_job(self._context, row.plan, side, state.model, self._feeds[side])
        state.record(definition=row.plan.definitions[side].digest(job.row.batch, dict(job.row.input_shapes)))
        if side == HEAD and (warning := batch_warning(job.row)):
            row.notes.append(warning)
        base = self._working().get(BASE)
        if base and base_is_reference and row.definitions_match() and job.inputs != base.job.inputs:
            job = with_inputs_of(base.job, job, row.folder / "inputs.npz")
        with row.step(f"loading and checking the {side}"):
            worker = self._proof.first_worker(job) if self._proof else job.start()
            loaded = load_and_run_once(job, row.folder / f"{side}-checked.npz", worker)
            self._context.workspace.refuse_shared_code(side, loaded.description.imported)
            if side == BASE and base_is_reference and state.model:
                loaded = self._with_enough_input_sets(loaded)
        self._loaded[side] = loaded
        state.first_load, state.outputs = loaded.first_load, loaded.outputs
        state.reports_time = not state.model and row.plan.definitions[side].batch is None  # it has no items to count
        state.record(fingerprint=loaded.description.fingerprint, runtime=loaded.description.runtime)

    def _with_enough_input_sets(self, base: LoadedAdapter) -> LoadedAdapter:
        """When the base is the reference, only its first outputs show how many input sets the check needs."""
        sets = input_sets_needed(load_sets(base.outputs)[0])
        if sets <= MIN_INPUT_SETS:
            return base
        for side in self._unprepared_sides():
            self._make_feeds(side, sets)
        return replace(base, job=replace(base.job, inputs=self._feeds[BASE].inputs))

    def _working(self) -> dict[str, LoadedAdapter]:
        return {side: loaded for side, loaded in self._loaded.items() if side in self._row.working_sides()}

    def prove_unchanged(self) -> None:
        assert self._proof
        self._proof.prove(self._loaded, self._check_first_sets)
        self._scores.record_failure()

    @cached_property
    def _scores(self) -> RowScores:
        return RowScores(self._row, {side: loaded.job for side, loaded in self._working().items()})

    def _check_first_sets(self, step_outputs: Mapping[str, list[Path]], timed_outputs: Mapping[str, Path]) -> None:
        self._checks = AdapterChecks(self._row, step_outputs)
        for side, loaded in self._loaded.items():
            self._checks.check(side, loaded, self._feeds[side], self._loaded[BASE])
        for side, outputs in timed_outputs.items():
            self._checks.check_timed_outputs(side, outputs)

    def _add_input_sets(self, side: str) -> None:
        """Give a model with a small output as many input sets as its error needs."""
        row, model, loaded = self._row, self._row.sides[side].model, self._loaded[side]
        if model and self._feeds[side].reference:
            with row.recording_failure(side), row.step("making more reference outputs"), model_worker() as models:
                feeds = self._feeds[side] = models.feeds(model, loaded.job.row.precision, True, MIN_INPUT_SETS)
                self._loaded[side] = replace(loaded, job=replace(loaded.job, inputs=feeds.inputs))

    def check(self) -> None:
        row = self._row
        if self._scores.judges_the_model:
            row.sides[HEAD].is_checked_against_base = True
            if row.plan.reference is Reference.BASE:
                row.plan = replace(row.plan, reference=Reference.NONE)
        self._check_outputs()
        self._scores.record_failure()

    def _check_outputs(self) -> None:
        self._checks = AdapterChecks(self._row)  # a failed proof leaves no trace
        for side in self._working():
            self._add_input_sets(side)
        self._checks.run_input_sets(self._working())
        working = self._working()
        base = working[BASE] if BASE in self._row.timed_sides() else None
        for side, loaded in working.items():
            self._checks.check(side, loaded, self._feeds[side], base)
        if self._checks.needs_all_of_the_base():
            self._checks.run_input_sets({BASE: working[BASE]})
            if BASE in self._working():
                self._checks.check(BASE, working[BASE], self._feeds[BASE], base)

    def cold_load(self, side: str, empty_cache: Path) -> float:
        job = self._loaded[side].job
        cold = replace(job, side=replace(job.side, cache=empty_cache))
        with cold.start() as worker:
            cold.send_load(worker)
            return float(gather([worker])[0])

    def time_pair(self, sides: Sequence[str]) -> Pair:
        if not self._timed_ahead or self._timed_ahead[0].sides.keys() != set(sides):
            jobs, known = [self._loaded[side].job for side in sides], {side: self._checksums(side) for side in sides}
            self._room = self._room or self._estimate_room(jobs)
            count, context = min(self._row.pairs_due, self._room), self._context
            needs_p99 = is_gated(self._row.plan.gate, P99)
            self._timed_ahead = timing.time_pairs(
                jobs, count, context.device, context.cores, self._row.folder, known, needs_p99
            )
        timed = self._timed_ahead.pop(0)
        self._context.record_conditions(timed.clock_mhz, timed.was_throttled)
        self._last_pair, self._room = timed.sides, timed.room or self._room
        seconds = {side: each.seconds for side, each in timed.sides.items()}
        runs = {side: each.runs for side, each in timed.sides.items()}
        return Pair(seconds.get(BASE, ()), seconds.get(HEAD, ()), runs.get(BASE, ()), runs.get(HEAD, ()))

    def _estimate_room(self, jobs: Sequence[AdapterJob]) -> int:
        """Only a zoo row's needs are known. Any other row's first pair runs alone, and shows how many fit."""
        most = timing.most_pairs_at_once(jobs)
        return max(1, min(most, pairs_expected_to_fit(self._row))) if most > 1 else 1

    def _checksums(self, side: str) -> list[int]:
        """Return the checksums of the timed outputs that have been checked already."""
        return [each.outputs_checksum for each in self._timings[side]]

    def record_pair(self) -> None:
        for side, latest in self._last_pair.items():
            if latest.outputs_checksum not in self._checksums(side):
                self._checks.check_timed_outputs(side, latest.outputs)
            self._timings[side].append(latest)
            peak = median(each.peak_memory for each in self._timings[side])
            self._row.sides[side].record_metric(Metric(PEAK_MEMORY, peak, "bytes"))
            self._row.record_runs(side, [latest.percentiles], declared=False)
            self._row.record_runs(side, latest.metrics)

    def profile(self, judged: Row) -> None:
        if BASE in self._row.timed_sides():
            diagnosis.record_kernels(self._row, self._loaded, judged)

    def workload(self, side: str, seconds: float) -> Workload | None:
        if self._context.workspace.checkouts[side].subject.is_built_in:  # none of the repository's code runs
            return None
        return adapter_workload(self._loaded[side].job, seconds)

    def find_first_wrong_node(self, judged: Row) -> None:
        if HEAD in self._loaded:
            diagnosis.record_first_wrong_node(self._row, self._loaded[HEAD], judged)
