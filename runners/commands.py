"""A subject that is a whole program: preparing it, verifying it, and timing it in turns with the other side's."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runners import rates, timing
from runners.machine import Device, Target
from runners.process import Limits, Process
from runners.rates import RateSource, Reader, Reading
from runners.sides import Side

DRIVER = "migraphx-driver"
NOT_STARTED = 126  # from this status on, a shell says that the program could not start or was killed
LONGEST_OBJECTION = 300


@dataclass(frozen=True)
class Objection:
    """What `verify` found wrong."""

    problem: str
    error: float = math.nan


@dataclass(frozen=True)
class CommandJob:
    """One row on one side, with its placeholders filled in. Without a `reader`, the first run is to tell."""

    side: Side
    command: tuple[str, ...]
    prepare: tuple[str, ...]
    artifact: Path | None  # what `prepare` must write
    verify: tuple[str, ...]
    reader: Reader | None
    batch: int
    threads: int
    device: Device
    limits: Limits

    def run_prepare(self) -> float:
        with self._start(self.prepare) as process:
            seconds = process.run_to_success("prepare")
            if self.artifact and not any(self.artifact.parent.iterdir()):
                raise process.failure("`prepare` ended without writing {artifact}.")
            return seconds

    def run(self, cores: Sequence[int]) -> tuple[Reader, Reading]:
        with self._start(self.command, cores) as process:
            lifetime = process.run_to_success("command")
            output = rates.as_plain_text(process.output())
            is_perf = _is_driver(self.command) and "perf" in self.command
            reader = self.reader or Reader(RateSource.MIGRAPHX if is_perf else rates.detect(output))
            if reader.source is RateSource.PROCESS and _is_driver(self.command):
                _require_accepted(process, output)
            try:
                return reader, reader.read(output, lifetime, self.batch)
            except ValueError as error:
                raise process.failure(f"The command gave no rate. {error}.") from None

    def run_verify(self) -> Objection | None:
        """A WorkerError means that the check could not be made."""
        with self._start(self.verify) as process:
            process.run_to_end("verify")
            status, output = process.tree.root.returncode, rates.as_plain_text(process.output())
            if _is_driver(self.verify) or rates.is_from_driver(output) or self.reader == Reader(RateSource.MIGRAPHX):
                _require_accepted(process, output)
                if found := rates.driver_failure(output):
                    return Objection(*found)
            if not 0 <= status < NOT_STARTED:
                raise process.ending(status)
        last_line = output.rpartition("\n")[2][-LONGEST_OBJECTION:]
        return Objection(f"exit status {status}: {last_line}".removesuffix(": ")) if status else None

    def _start(self, command: Sequence[str], cores: Sequence[int] = ()) -> Process:
        launch = self.side.launch_for(self.threads).with_defaults(_only_this_gpu(self.device))
        return Process(self.side.name, command, launch, self.limits, cores=cores)


def time_commands(jobs: Sequence[CommandJob], cores: Sequence[int]) -> dict[str, list[Reading]]:
    """One pair: a run of each, in this order. Short commands then go on by turns, each round in reverse."""
    readings: dict[str, list[Reading]] = {job.side.name: [] for job in jobs}
    deadline = time.monotonic() + timing.SIDE_SECONDS * len(jobs)
    for round_ in range(timing.MOST_BLOCKS):
        for job in jobs[:: -1 if round_ % 2 else 1]:
            readings[job.side.name].append(job.run(cores)[1])
        if time.monotonic() > deadline:
            break
    return readings


def _is_driver(command: Sequence[str]) -> bool:
    return any(Path(word).name == DRIVER for word in command)


def _require_accepted(process: Process, output: str) -> None:
    if rates.driver_refused(output):
        raise process.failure("The driver refused its arguments, so it ran nothing.")


def _only_this_gpu(device: Device) -> dict[str, str]:
    """A command cannot be told `--device`, so it is shown no other."""
    if device.target is Target.CUDA:
        return {"CUDA_VISIBLE_DEVICES": device.identity}
    if device.target is Target.ROCM:
        visible = os.environ.get("HIP_VISIBLE_DEVICES", "").replace(",", " ").split()
        return {"HIP_VISIBLE_DEVICES": visible[device.index] if device.index < len(visible) else str(device.index)}
    return {}
