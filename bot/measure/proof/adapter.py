"""Proves an adapter's row unchanged, in the traced workers that loaded it first.

Only a warm load shows what a timed worker runs, so workers that had to compile are replaced. What a cold load imported
matters only through the artefact, which the program's `proof` covers.
"""

import filecmp
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from bot.core.formats.result import PEAK_MEMORY, Metric, MetricVerdict
from bot.judge.metrics import judge_metrics
from bot.measure.adapter.untimed_runs import LoadedAdapter, run_sets
from bot.measure.proof import guard
from bot.measure.proof.differences import Differences, own_folders
from bot.measure.proof.footprint import Footprint, require_same_process, require_same_proof
from bot.measure.proof.later_use import require_no_later_use
from bot.measure.proof.same_row import require_no_sampled_metrics, require_passing_checks
from bot.measure.proof.unproven import NoProofGiven, Unproven
from bot.measure.row_state import RowState
from bot.plan.workspace import BASE, HEAD
from runners.models.accuracy import MIN_INPUT_SETS, is_identical
from runners.process.worker_client import Worker, gather
from runners.standalone.worker import count_sets, load_sets
from runners.subjects.net_time import choose_clock
from runners.subjects.sides import AdapterJob
from runners.subjects.timing import time_blocks
from runners.subjects.tree_difference import Change

Step = Callable[[str], AbstractContextManager[None]]
# Records each side's accuracy check, given the outputs of its first steps and those that its timed steps left.
Checker = Callable[[Mapping[str, list[Path]], Mapping[str, Path]], None]


class _OpenedBySomeone(Unproven):
    """A differing file was opened, but perhaps by another row that is being prepared."""


class AdapterProof:
    """Keeps the row's workers alive, and its differing files watched, until `scope` closes."""

    def __init__(self, row: RowState, scope: ExitStack) -> None:
        self._row = row
        self._scope = scope.enter_context(ExitStack())
        self._workers: dict[str, Worker] = {}
        self._is_offered = True
        self._differences = self._watch()

    def _watch(self) -> Differences:
        witnesses = {side: [self._witness(side)] for side in self._row.sides}
        for (file,) in witnesses.values():
            file.touch()
        return Differences(self._row.context.workspace, witnesses, self._scope)

    def _witness(self, side: str) -> Path:
        return self._row.folder / f"{side}-witness"

    @contextmanager
    def first_worker(self, job: AdapterJob) -> Iterator[Worker]:
        """Yield a traced worker for the first load. It is kept, suspended, if its program offers a proof."""
        with ExitStack() as own:
            worker = own.enter_context(job.start())
            if self._is_offered:
                worker.call("trace", witness=self._witness(worker.side))
            yield worker
            self._is_offered = self._is_offered and worker.call("offers_proof")
            if self._is_offered:
                worker.tree.track_detached()
                worker.tree.pause()
                self._workers[worker.side] = worker
                self._scope.push(own.pop_all())

    def prove(self, loaded: Mapping[str, LoadedAdapter], check: Checker) -> None:
        """Raise Unproven unless the row is unchanged. The sides' checks and peak memory are recorded on the way."""
        if not self._is_offered:
            raise NoProofGiven
        require_no_sampled_metrics(self._row, any(each.description.has_metrics for each in loaded.values()))
        _require_same_job(loaded[BASE].job, loaded[HEAD].job)
        with self._row.step("comparing what the sides loaded"):
            for worker in self._workers.values():
                worker.tree.resume()
            first = self._footprints(loaded)
            require_same_proof(*first)
            self._require_unused(first, is_cold=True)
            if any(each.wrote for each in first) or any(each.first_load.cache_grew for each in loaded.values()):
                self._differences.require_no_new_ones()
                self._load_again(loaded)
        try:
            self._confirm(loaded, check, self._row.step, partial(guard.alone, self._row))
        except _OpenedBySomeone:
            self._scope.close()
            with guard.alone(self._row, "finding out what it opens"):
                self._load_again(loaded)
                self._confirm(loaded, check, lambda _: nullcontext(), lambda _: nullcontext())

    def _load_again(self, loaded: Mapping[str, LoadedAdapter]) -> None:
        self._scope.close()
        self._differences = self._watch()
        self._workers = {side: self._scope.enter_context(each.job.start()) for side, each in loaded.items()}
        for side, worker in self._workers.items():
            worker.send("trace", witness=self._witness(side))
        gather(list(self._workers.values()))
        for side, worker in self._workers.items():
            loaded[side].job.send_load(worker)
        gather(list(self._workers.values()))

    def _confirm(self, loaded: Mapping[str, LoadedAdapter], check: Checker, step: Step, alone: Step) -> None:
        """Run the first input sets and the guard timing, and then account for all that the workers used."""
        with step("checking that nothing changed"):
            self._require_accounted_for(self._footprints(loaded))  # most rows that differ stop here, at little cost
            steps = self._run_first_sets(loaded)
            workers, cores = list(self._workers.values()), self._row.context.cores
            guard.suspend(workers, cores)
        if needs_guard := not self._row.is_named:
            with alone("timing it briefly"):
                timing = guard.GuardTiming(self._row.plan.gate.threshold)
                timing.require_agreement(choose_clock(time_blocks(workers, cores, timing.wants_more)))
        with step("checking that nothing changed"):
            for worker in workers:
                worker.tree.resume()
            timed = self._record_guard_timing() if needs_guard else {}
            last = self._footprints(loaded)
            self._require_accounted_for(last)
            require_same_process(*last)
            self._require_no_later_use(loaded, last)
            self._differences.require_no_new_ones()
        metrics = judge_metrics(self._row.as_row(), None, 1)
        if any(metric.verdict is MetricVerdict.WORSE for metric in metrics if metric.name == PEAK_MEMORY):
            raise Unproven("the head used more memory")
        check(steps, timed)
        require_passing_checks(self._row)

    def _record_guard_timing(self) -> dict[str, Path]:
        """Record each side's peak memory, and return the files with the outputs that its timed steps left."""
        timed = {side: self._row.folder / f"{side}.npz" for side in self._workers}
        for side, worker in self._workers.items():
            self._row.sides[side].record_metric(Metric(PEAK_MEMORY, worker.call("peak_memory"), "bytes"))
            worker.send("save_outputs", path=timed[side], known=[])
        gather(list(self._workers.values()))
        return timed

    def _run_first_sets(self, loaded: Mapping[str, LoadedAdapter]) -> dict[str, list[Path]]:
        """Require equal outputs, and leave the workers warm, with the timed inputs bound. Return the steps' outputs."""
        workers, inputs = {self._workers[side]: each for side, each in loaded.items()}, loaded[HEAD].job.inputs
        steps = run_sets(workers, MIN_INPUT_SETS, has_steps=bool(inputs and count_sets(inputs) > 1))
        for old, new in zip(*([each.outputs, *steps[side]] for side, each in loaded.items()), strict=True):
            if not all(map(is_identical, load_sets(old), load_sets(new))):
                raise Unproven("the sides' outputs differ")
        for worker, each in workers.items():
            worker.send("bind", inputs=each.job.inputs)
        gather(list(workers))
        if not steps[HEAD]:
            for worker in workers:
                worker.call("block", seconds=0)
        return steps

    def _footprints(self, loaded: Mapping[str, LoadedAdapter]) -> list[Footprint]:
        footprints = []
        for side, worker in self._workers.items():
            own = loaded[side].job.side.for_row(self._row.plan.name)
            folders = [*own_folders(self._row.context.workspace, side), own.cache.resolve()]
            reply = worker.call("footprint", folders=folders)
            # A wrapper's lookups, and a child's, are not traced.
            reply["started_process"] |= bool(own.launch.wrapper) or len(worker.tree.members()) > 1
            paths = [*folders, own.checkout, own.cache]
            footprints.append(Footprint(**reply, cache=folders[-1], own_paths=list(map(str, paths))))
        return footprints

    def _require_unused(self, footprints: list[Footprint], is_cold: bool = False) -> None:
        """A cold load may use Python source that differs, but no data that does."""
        for footprint in footprints:
            for file in footprint.used(self._differences.files):
                if not (is_cold and (file.is_folder or file.name.endswith(".py"))):
                    raise Unproven(f"it uses {file}")

    def _require_no_later_use(self, loaded: Mapping[str, LoadedAdapter], footprints: list[Footprint]) -> None:
        for side, footprint in zip(self._workers, footprints, strict=True):
            job, compiled = loaded[side].job, footprint.cache_key_sources()
            checkout = job.side.checkout.resolve()
            require_no_later_use(footprint.code, checkout, job.adapter.roots, self._differences.files, compiled)

    def _require_accounted_for(self, footprints: list[Footprint]) -> None:
        require_same_proof(*footprints)
        self._require_unused(footprints)
        opened = self._differences.opened()
        if any(footprint.started_process for footprint in footprints):
            self._differences.require_watchable()
        else:
            hashed = set[Path]().union(*(footprint.cache_key_sources() for footprint in footprints))
            opened = {path: file for path, file in opened.items() if path not in hashed}
            opened = {path: file for path, file in opened.items() if file.change is not Change.COMMENTS}
        if opened:
            raise _OpenedBySomeone(f"it opens {next(iter(opened.values()))}")


def _require_same_job(base: AdapterJob, head: AdapterJob) -> None:
    """The models are compared by their digests, since each side may have its own copy."""
    files = [(job.inputs, job.row.constants, job.row.calibration) for job in (base, head)]
    old, new = (replace(job.row, model=None, constants=None, calibration=None) for job in (base, head))
    if old != new or not all(map(_have_same_content, *files)):
        raise Unproven("its inputs changed")


def _have_same_content(old: Path | None, new: Path | None) -> bool:
    return old == new or bool(old and new and filecmp.cmp(old, new, shallow=False))
