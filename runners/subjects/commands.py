"""Runs a command subject's three steps for one row and side: `prepare`, the timed `command`, and `verify`."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from runners.host import amd
from runners.host.machine import Device, Target
from runners.host.page_cache import reload_programs
from runners.process.launch import Launch
from runners.process.limited import LimitedProcess, Limits
from runners.process.metered import MeteredProcess
from runners.subjects import timing
from runners.subjects.output_formats.json_line import read_metrics
from runners.subjects.output_formats.parsing import as_plain_text
from runners.subjects.output_formats.process_time import ProcessTimeFormat
from runners.subjects.output_formats.protocol import (
    CommandRun,
    OutputFormat,
    RatePattern,
    Reading,
    Step,
    VerifyFailure,
)
from runners.subjects.output_formats.registry import FORMATS, detect_format
from runners.subjects.sides import Side

FIRST_SHELL_ERROR_STATUS = 126  # from here up, a shell reports that the program could not start or was killed
MAX_PROBLEM_CHARACTERS = 300


@dataclass(frozen=True)
class CommandJob:
    """One row's commands on one side, with their placeholders filled in."""

    side: Side
    command: tuple[str, ...]
    prepare: tuple[str, ...]
    artifact: Path | None  # what `prepare` must write
    verify: tuple[str, ...]
    batch: int
    threads: int
    device: Device
    limits: Limits
    pattern: RatePattern | None = None
    output_format: OutputFormat | None = None  # None until the first run has detected it

    def expecting_format_of(self, other: "CommandJob") -> Self:
        """Require the format that was detected in the other job's output, if there was one."""
        if self.pattern or other.pattern or isinstance(other.output_format, ProcessTimeFormat):
            return self
        return replace(self, output_format=other.output_format)

    def run_prepare(self) -> float:
        """Return how many seconds `prepare` took."""
        with self._start("prepare", self.prepare) as process:
            run = self._finished(process, self.prepare, process.run_to_success("prepare"))
            _raise_if_refused(process, run)
            if self.artifact and not any(self.artifact.parent.iterdir()):
                raise process.failure("`prepare` ended without writing {artifact}.")
            return run.seconds

    def run(self, cores: Sequence[int]) -> tuple[OutputFormat, Reading]:
        """Run `command` once, pinned to `cores`, and read its time."""
        with self._start("command", self.command, cores) as process:
            return self._read(process)

    def run_metered(self, cores: Sequence[int]) -> tuple[OutputFormat, Reading, int]:
        """Do as `run` does, and also return the peak memory in bytes. The time is then no sample."""
        with MeteredProcess(self.side.name, self.command, self.launch("command"), self.limits, cores) as process:
            return *self._read(process), process.peak_bytes()

    def _read(self, process: LimitedProcess) -> tuple[OutputFormat, Reading]:
        run = self._finished(process, self.command, process.run_to_success("command"))
        output_format = self.output_format or detect_format(run)
        if isinstance(output_format, ProcessTimeFormat):  # no printed rate shows that it did any work
            _raise_if_refused(process, run)
        try:
            reading = output_format.read(run)
        except ValueError as error:
            raise process.failure(f"The command gave no rate. {error}.") from None
        try:
            return output_format, replace(reading, metrics=read_metrics(run.output))
        except ValueError as error:
            raise process.failure(f"The command's metrics cannot be read. {error}.") from None

    def run_verify(self) -> VerifyFailure | None:
        """Return None if `verify` passed. A WorkerError means that the check could not be made."""
        with self._start("verify", self.verify) as process:
            run = self._finished(process, self.verify, process.run_to_end("verify"))
            try:
                if failure := self._printed_failure(run):
                    return failure
            except ValueError as error:
                raise process.failure(str(error)) from None
            if not 0 <= run.status < FIRST_SHELL_ERROR_STATUS:
                raise process.exit_error(run.status)
        last_line = run.output.rpartition("\n")[2][-MAX_PROBLEM_CHARACTERS:]
        return VerifyFailure(f"exit status {run.status}: {last_line}".removesuffix(": ")) if run.status else None

    def _printed_failure(self, run: CommandRun) -> VerifyFailure | None:
        failures = (each.verify_failure(run, self.command if each is self.output_format else ()) for each in FORMATS)
        return next(filter(None, failures), None)

    def _start(self, step: Step, arguments: Sequence[str], cores: Sequence[int] = ()) -> LimitedProcess:
        return LimitedProcess(self.side.name, arguments, self.launch(step), self.limits, cores=cores)

    def launch(self, step: Step) -> Launch:
        launch = self.side.launch_for(self.threads).with_defaults(visible_device_variables(self.device))
        variables = {**os.environ, **launch.env}
        for output_format in FORMATS:
            launch = launch.with_env(output_format.required_variables(step, variables))
        return launch

    def _finished(self, process: LimitedProcess, arguments: tuple[str, ...], seconds: float) -> CommandRun:
        output, status = as_plain_text(process.output()), process.tree.root.returncode
        return CommandRun(output, arguments, status, seconds, self.batch, self.pattern)


def time_commands(jobs: Sequence[CommandJob], cores: Sequence[int]) -> dict[str, list[Reading]]:
    """Time one pair: run each job once, in order. Short commands get more rounds, each the reverse of the last."""
    readings: dict[str, list[Reading]] = {job.side.name: [] for job in jobs}
    for job in jobs:
        reload_programs(job.command, job.side.launch.folder)
    deadline = time.monotonic() + timing.MIN_SIDE_SECONDS * len(jobs)
    for round_ in range(timing.MAX_BLOCKS):
        for job in jobs[:: -1 if round_ % 2 else 1]:
            readings[job.side.name].append(job.run(cores)[1])
        if time.monotonic() > deadline:
            break
    return readings


def _raise_if_refused(process: LimitedProcess, run: CommandRun) -> None:
    for output_format in FORMATS:
        if message := output_format.refused(run):
            raise process.failure(message)


def visible_device_variables(device: Device) -> dict[str, str]:
    """Hide every other GPU, because a command cannot be given `--device`."""
    if device.target is Target.CUDA:
        return {"CUDA_VISIBLE_DEVICES": device.identity}
    if device.target is Target.ROCM:
        return {"HIP_VISIBLE_DEVICES": str(amd.find_card(device.index).ordinal)}
    return {}
