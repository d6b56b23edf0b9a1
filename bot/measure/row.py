"""Measures one row: prepares it on the base and the head, checks their outputs, and collects paired timings."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

from bot.core.errors import UserError
from bot.core.formats.result import PEAK_MEMORY, Row, Status
from bot.measure.adapter_subject import AdapterSubject
from bot.measure.command_subject import CommandSubject
from bot.measure.compile_time import record_compile_times
from bot.measure.model import find_model_file
from bot.measure.model_change import check_model_change
from bot.measure.proof.same_row import require_same_runtime, require_same_settings
from bot.measure.proof.unproven import NoProofGiven, Unproven
from bot.measure.row_state import RowState
from bot.measure.subject import Subject
from bot.plan.workspace import BASE, HEAD
from bot.settings.subject import SubjectTable
from runners.errors import MachineError, SetupError, WorkerError
from runners.models.client import ModelWorker

WHY_UNCHANGED = (
    "Both sides run the same compiled program, with the same code, files, libraries and environment. "
    "A brief timing agreed."
)


def subject_class(settings: SubjectTable) -> type[Subject]:
    """Choose the kind of subject. No other code in this package tests it."""
    return CommandSubject if settings.command else AdapterSubject


class RowMeasurement:
    """Runs the steps of one row in order. The measuring loop decides how many pairs it takes."""

    def __init__(self, state: RowState) -> None:
        self.state = state
        self._context = state.context
        classes = {side: subject_class(self._context.workspace.checkouts[side].subject) for side in state.sides}
        self._subjects = [
            kind(state, [side for side in classes if classes[side] is kind]) for kind in dict.fromkeys(classes.values())
        ]
        instances = {type(subject): subject for subject in self._subjects}
        self._subject_of = {side: instances[kind] for side, kind in classes.items()}

    def find_model_files(self, models: ModelWorker) -> None:
        """Locate or download the row's `model`. A bad file stops the run if it is the head's, but not the base's."""
        row = self.state
        for side, state in reversed(row.sides.items()):
            if not row.plan.definitions[side].table.model:
                continue
            is_onnx = self._subject_of[side].needs_onnx_model(side)
            try:
                state.model = find_model_file(self._context.workspace, row.plan, side, models, is_onnx)
                state.record(model_sha256=state.model.digest)
            except MachineError:
                raise
            except (UserError, SetupError) as error:
                if self._context.workspace.checkouts[side].build_failure:  # `setup` may have been meant to make it
                    continue
                if side == HEAD:
                    raise
                state.record(status=Status.ERROR, message=str(error))
        if HEAD in row.sides and (model := row.sides[HEAD].model):
            row.plan = row.plan.with_file_precision(model.precision, self._context.options.target)

    def prepare(self) -> None:
        """Do everything that comes before timing: make inputs, compile, check accuracy and read the compile time."""
        row = self.state
        row.folder.mkdir()
        for side in row.unprepared_sides():
            if failure := self._context.build_failure(side):
                row.sides[side].record(status=Status.ERROR, message=failure)
        for subject in self._subjects:
            subject.make_inputs()
        with ExitStack() as proof_scope:
            wants_proof = row.wants_proof and row.unprepared_sides() == [BASE, HEAD]
            may_be_unchanged = wants_proof and self._attempt(partial(self._begin_proof, proof_scope))
            for side in row.unprepared_sides():
                with row.recording_failure():
                    self._prepare_side(side)
            is_unchanged = may_be_unchanged and BASE in row.timed_sides() and self._attempt(self._finish_proof)
        if not is_unchanged:
            for subject in self._subjects:
                subject.check()
            check_model_change(row)
        with row.recording_failure():
            record_compile_times(row, self._subject_of)
        # A compilation from an empty cache may have failed since the proof.
        if is_unchanged and row.may_go_untimed and BASE in row.timed_sides():
            for state in row.sides.values():
                state.record(status=Status.UNCHANGED, message=WHY_UNCHANGED)
            self._context.progress.log(f"{row.plan.name}: unchanged")
        row.is_prepared = True

    def _prepare_side(self, side: str) -> None:
        state = self.state.sides[side]
        state.record(options=_flatten_options(self.state.plan.definitions[side].table.options))
        if side == HEAD and self._context.seeder:
            self._context.seeder.seed()
        self._subject_of[side].prepare(side)
        state.record(status=Status.RAN)

    def _begin_proof(self, scope: ExitStack) -> None:
        require_same_settings(self.state)
        self._subject_of[HEAD].begin_proof(scope)

    def _finish_proof(self) -> None:
        require_same_runtime(self.state)
        self._subject_of[HEAD].prove_unchanged()

    def _attempt(self, part_of_proof: Callable[[], None]) -> bool:
        """Return whether it held. A failure of any kind leaves no trace, because measuring will meet it again."""
        try:
            part_of_proof()
        except (Unproven, WorkerError, OSError) as error:
            for state in self.state.sides.values():
                state.record(check=None)
                state.metrics.pop(PEAK_MEMORY, None)
            if not (isinstance(error, NoProofGiven) or self.state.is_named):
                cause = error if isinstance(error, Unproven) else f"it could not be proven unchanged: {error}"
                self._context.progress.log(f"{self.state.plan.name}: measuring it, because {cause}")
            return False
        return True

    def take_pair(self) -> None:
        row, subject = self.state, self._subject_of[HEAD]
        with row.recording_failure():
            with row.step(f"timing pair {len(row.pairs) + 1}"):
                started = time.monotonic()
                pair = subject.time_pair(row.timed_sides())
            self._context.pair_seconds.setdefault(row.plan.name, []).append(time.monotonic() - started)
            row.pairs.append(pair)
            subject.record_pair()
        if row.sides[HEAD].outcome.status is Status.ERROR and not row.pairs and BASE in row.working_sides():
            # The head may only have been the first to meet a fault that both sides have.
            with row.recording_failure(), self._context.lock_device():
                self._subject_of[BASE].time_pair([BASE])

    def diagnose(self, judged: Row) -> None:
        """Collect evidence for why the row changed. A failure to get it adds a note, but never changes the verdict."""
        if not (subject := self._subject_of.get(HEAD)):
            return
        steps = {"profile its kernels": subject.profile, "find the first wrong node": subject.find_first_wrong_node}
        for purpose, step in steps.items():
            try:
                step(judged)
            except WorkerError as error:
                cause = self._context.workspace.shorten_paths(str(error))
                self.state.notes.append(f"{judged.name}: could not {purpose} on the {error.side}. {cause}")
        self.state.record_profile(judged, subject.workload)


def _flatten_options(options: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Return each value as JSON, under its dotted name."""
    texts: dict[str, str] = {}
    for key, value in options.items():
        name = prefix + key
        texts |= _flatten_options(value, f"{name}.") if isinstance(value, dict) else {name: json.dumps(value)}
    return texts
