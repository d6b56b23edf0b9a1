"""Implements `Subject` for a command: a program that runs from start to exit, and prints its time or is timed whole."""

import math
import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bot.core.formats.result import VERIFY, Check, OutputError, Pair, Row, Speed
from bot.measure.command_memory import record_peak_memory, sample_peak_memory
from bot.measure.compile_time import observe_first_load
from bot.measure.kernels import Profile, combine_kernels
from bot.measure.model import find_zoo_model
from bot.measure.profile.workloads import command_workload
from bot.measure.proof.command import prove_command
from bot.measure.proof.same_row import require_passing_checks
from bot.measure.proof.unproven import NoProofGiven
from bot.measure.row_state import RowState
from bot.measure.subject import Subject
from bot.plan.workspace import BASE, HEAD
from bot.settings.file import Reference
from runners.errors import WorkerError
from runners.host.cgroups import throttled_periods
from runners.models.client import model_worker
from runners.profiling.workload import Workload
from runners.subjects.commands import CommandJob, time_commands
from runners.subjects.metrics import ReportedMetrics
from runners.subjects.output_formats.protocol import RatePattern, Reading
from runners.subjects.placeholders import ARGS, fill_arguments, names_in

MAX_PROFILES = 24  # kept for each side: one from each of the first pairs


class CommandSubject(Subject):
    def __init__(self, row: RowState, sides: Sequence[str]) -> None:
        self._row = row
        self._context = row.context
        self._sides = sides
        self._jobs: dict[str, CommandJob] = {}
        self._profiles: dict[str, list[Profile]] = {side: [] for side in sides}
        self._last_pair: dict[str, list[Reading]] = {}
        self._head_first = False
        self._warm_up_peaks: dict[str, int] = {}
        self._samples_memory = False
        self._last_peaks: dict[str, ReportedMetrics] = {}
        self._declares_metrics = False

    def needs_onnx_model(self, side: str) -> bool:
        return False

    def make_inputs(self) -> None:
        """A command makes its own inputs, so it needs only a zoo row's model."""
        row = self._row
        for side in row.unprepared_sides():
            if side in self._sides and row.plan.definitions[side].table.zoo:
                with row.recording_failure(side), row.step("making the model"), model_worker() as models:
                    row.sides[side].model = find_zoo_model(row.plan.definitions[side], models)

    def begin_proof(self, scope: ExitStack) -> None:
        """What `prepare` reads matters only through its artefact, so nothing is watched yet."""
        if self._row.is_named:  # it has no input sets to spare
            raise NoProofGiven

    def prepare(self, side: str) -> None:
        """Run `prepare`, and then the command once, untimed. That warms the disk cache and shows the output format."""
        row, state, definition = self._row, self._row.sides[side], self._row.plan.definitions[side]
        job = self._make_job(side)
        commands = {checkout.subject.command for checkout in self._context.workspace.checkouts.values()}
        if BASE in self._jobs and len(commands) == 1:
            # If the same command prints no rate on the head, it may have done no work, so it must not be timed whole.
            job = job.expecting_format_of(self._jobs[BASE])
        with row.step(f"preparing the {side}, and running it once"):
            if job.prepare:
                state.first_load = observe_first_load(job.side.cache, job.run_prepare)
            output_format, reading, self._warm_up_peaks[side] = job.run_metered(self._context.cores)
        self._declares_metrics |= bool(reading.metrics)
        counts_items = state.model is not None and (definition.batch or reading.batch) is not None
        state.reports_time = not (reading.is_rate or counts_items)
        self._jobs[side] = replace(job, output_format=output_format)
        state.batch = definition.batch or reading.batch or 1
        digest = definition.digest(state.batch, {}, output_format.name)
        state.record(definition=digest, runtime=reading.runtime, rate_source=output_format.name)

    def _make_job(self, side: str) -> CommandJob:
        plan, workspace, threads = self._row.plan, self._context.workspace, self._context.options.threads
        checkout, definition, model = workspace.checkouts[side], plan.definitions[side], self._row.sides[side].model
        settings, batch, precision = checkout.subject, definition.batch or 1, definition.precision
        if definition.table.zoo and model and precision != model.precision and not definition.table.args:
            cause = f"the zoo's file is in {model.precision}, and no `args` tell the command to use {precision}"
            raise WorkerError(cause, side=side, kind="unsupported")
        artifact = self._row.folder / side / "artifact"
        artifact.parent.mkdir()
        values = workspace.placeholder_values(side, checkout.folder)
        values |= {"model": str(model.path) if model else "", "artifact": str(artifact)}
        values |= {"batch": str(batch), "threads": str(threads)}
        args = fill_arguments(definition.table.args, values)

        def filled(arguments: tuple[str, ...]) -> tuple[str, ...]:
            return checkout.guard.redirect_command(fill_arguments(arguments, values, args=args), checkout.side.launch)

        appended = () if ARGS in names_in(*settings.row_arguments) else (f"{{{ARGS}}}",)
        return CommandJob(
            side=checkout.side.for_row(plan.name),
            command=filled(settings.command + appended),
            prepare=filled(settings.prepare),
            artifact=artifact if "artifact" in names_in(*settings.prepare) else None,
            verify=filled(self._verify_arguments(side)),
            pattern=RatePattern(settings.pattern, settings.unit) if settings.pattern and settings.unit else None,
            batch=batch,
            threads=threads,
            device=self._context.device,
            limits=plan.limits,
        )

    def _verify_arguments(self, side: str) -> tuple[str, ...]:
        """A head that drops the gate's `verify` gets the base's, so that a change cannot remove its own check."""
        workspace = self._context.workspace
        own, base = workspace.checkouts[side].subject.verify, workspace.checkouts.get(BASE)
        return own or (base.subject.verify if base and workspace.gate.subject.verify else ())

    def prove_unchanged(self) -> None:
        prove_command(self._row, self._jobs, self._declares_metrics)
        self.check()
        require_passing_checks(self._row)

    def check(self) -> None:
        row = self._row
        self._samples_memory = record_peak_memory(row, self._jobs, self._warm_up_peaks)
        for side, job in self._jobs.items():
            if side in row.working_sides() and job.verify and row.plan.reference is not Reference.NONE:
                with row.step(f"verifying the {side}"):
                    row.sides[side].record(check=self._verify(job))

    def _verify(self, job: CommandJob) -> Check:
        shorten_paths = self._context.workspace.shorten_paths
        try:
            failure = job.run_verify()
        except WorkerError as error:
            return Check(VERIFY, problem=shorten_paths(f"{error}\n{error.output}".strip()))
        if failure is None:
            return Check(VERIFY, (OutputError(VERIFY, 0.0),))
        size = failure.error if failure.error > 0 else math.nan
        return Check(VERIFY, (OutputError(VERIFY, size, shorten_paths(failure.problem)),))

    def cold_load(self, side: str, empty_cache: Path) -> float:
        job = self._jobs[side]
        return replace(job, side=replace(job.side, cache=empty_cache)).run_prepare()

    def time_pair(self, sides: Sequence[str]) -> Pair:
        # Each side goes first in one of every two pairs, in random order.
        self._head_first = not self._head_first if len(self._row.pairs) % 2 else random.random() < 0.5
        jobs = [self._jobs[side] for side in (reversed(sides) if self._head_first else sides)]
        throttled = throttled_periods()
        self._last_pair = time_commands(jobs, self._context.cores)
        was_throttled = throttled_periods() > throttled
        self._context.record_conditions(self._context.device.clock_mhz(), was_throttled)
        self._last_peaks = {job.side.name: sample_peak_memory(self._row, job) for job in jobs if self._samples_memory}
        base, head = (tuple(reading.seconds for reading in self._last_pair.get(side, ())) for side in (BASE, HEAD))
        return Pair(base, head)

    def record_pair(self) -> None:
        for side, readings in self._last_pair.items():
            self._profiles[side].append(readings[0].profile)
            self._row.record_runs(side, [reading.metrics for reading in readings])
        for side, peak in self._last_peaks.items():
            self._row.record_runs(side, [peak], declared=False)

    def profile(self, judged: Row) -> None:
        """A command prints its profile while it is timed, so nothing more needs to run."""
        if judged.speed in (Speed.SLOWER, Speed.FASTER):
            for side, profiles in self._profiles.items():
                self._row.sides[side].record(kernels=combine_kernels({}, profiles[:MAX_PROFILES]))

    def workload(self, side: str, seconds: float) -> Workload:
        """A command runs for as long as it does, which only the pairs show if it prints its own time."""
        runs = sum(len(pair.base) + len(pair.head) for pair in self._row.pairs)
        return command_workload(self._jobs[side], sum(self._context.pair_seconds[self._row.plan.name]) / runs)

    def find_first_wrong_node(self, judged: Row) -> None:
        """A command exposes no intermediate values."""
        return None
