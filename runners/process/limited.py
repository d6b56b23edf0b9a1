"""Runs a subject's process under limits on time, memory and output, and explains why it failed."""

import errno
import os
import signal
import tempfile
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from runners.errors import MachineError, WorkerError
from runners.host import machine_faults
from runners.host.cancellation import raise_if_cancelled
from runners.host.resources import memory_capacity
from runners.process.launch import Launch
from runners.process.tree import ProcessTree

DEFAULT_SECONDS = 30 * 60
DEFAULT_MEMORY_SHARE = 0.75  # of the machine's or the container's, for one worker and all that it starts
POLL_SECONDS = 0.1
OUTPUT_TAIL_BYTES = 2000
MAX_MESSAGE_CHARACTERS = 2000


@dataclass(frozen=True)
class Limits:
    seconds: float  # for each step
    memory_bytes: int | None  # for the whole process tree
    output_bytes: int = 64 * 2**20
    seconds_setting: str = "timeout"


def default_memory_limit() -> int:
    return int(memory_capacity() * DEFAULT_MEMORY_SHARE)


class LimitedProcess:
    """One fresh process. Leaving its `with` block kills it and everything that it started.

    Its output goes to `log`, or else to a temporary file. `channel` is a file descriptor for its standard input and
    output.
    """

    poll_seconds = POLL_SECONDS

    def __init__(
        self,
        side: str,
        command: Sequence[str],
        launch: Launch,
        limits: Limits,
        *,
        log: Path | None = None,
        channel: int | None = None,
        cores: Collection[int] = (),
    ) -> None:
        self.side = side
        self._limits = limits
        self._step = ""
        self._memory_bytes = 0  # at the last poll
        written = [tempfile.gettempdir(), launch.env.get("PACEBOT_CACHE")]
        self._folders = [Path(folder) for folder in written if folder]
        self._deadline = 0.0
        # Closed in __exit__.
        self._log: IO[bytes] = log.open("a+b", 0) if log else tempfile.TemporaryFile("a+b", 0)  # noqa: SIM115
        try:
            self.tree = ProcessTree(command, launch, self._log, channel, cores)
        except OSError as error:
            self._log.close()
            raise self.start_error(error, (launch.wrapper or command)[0]) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.tree.kill()
        self._log.close()

    def begin_step(self, step: str) -> None:
        self._step = step
        self._deadline = time.monotonic() + self._limits.seconds

    def run_to_end(self, step: str) -> float:
        """Waits for the exit and returns the wall time. A thread notes the end, as polling would round it."""
        ends: list[float] = []

        def await_end() -> None:
            self.tree.root.wait()
            ends.append(time.perf_counter())

        waiter = threading.Thread(target=await_end, daemon=True)
        waiter.start()
        self.begin_step(step)
        while not ends:
            waiter.join(self.poll_seconds)
            if not ends:
                self.check_limits()
            if self.output_bytes() > self._limits.output_bytes:
                raise self.failure(f"Printed more than {self._limits.output_bytes >> 20:,} MiB in {step}, the limit.")
        if status := self.tree.root.returncode:
            self._raise_if_machine_fault(self.output(OUTPUT_TAIL_BYTES), status)
        return ends[0] - self.tree.started

    def run_to_success(self, step: str) -> float:
        seconds = self.run_to_end(step)
        if self.tree.root.returncode:
            raise self.exit_error(self.tree.root.returncode)
        return seconds

    def check_limits(self) -> None:
        raise_if_cancelled()
        limits = self._limits
        if time.monotonic() > self._deadline:
            raise self.failure(
                f"Timed out after {limits.seconds:g} s in {self._step} (setting: {limits.seconds_setting})."
            )
        self._memory_bytes = self.tree.memory_bytes() if limits.memory_bytes else 0
        if limits.memory_bytes and self._memory_bytes > limits.memory_bytes:
            limit = f"{limits.memory_bytes / 1e6:,.0f} MB"
            raise self.failure(f"Used more than {limit} of memory in {self._step} (setting: memory_limit).")

    def start_error(self, error: OSError, program: str) -> WorkerError | MachineError:
        if error.errno in (*machine_faults.FAULT_ERRNOS, errno.ENOMEM, errno.EAGAIN):
            return self._machine_error(str(error.strerror))
        advice = _start_failure_advice(program)
        return WorkerError(f"Could not start {program!r}: {error.strerror}. {advice}", side=self.side)

    def exit_error(self, status: int) -> WorkerError:
        self._raise_if_machine_fault("", status)
        if status >= 0:
            return self.failure(f"Exited with status {status} in {self._step}.")
        hint = " The machine may have run out of memory." if status == -signal.SIGKILL else ""
        return self.failure(f"Killed by signal {-status} ({signal.strsignal(-status)}) in {self._step}.{hint}")

    def failure(self, message: str, kind: str = "crash") -> WorkerError:
        """Builds the error for the caller to raise, or raises MachineError if the machine is to blame."""
        tail = self.output(OUTPUT_TAIL_BYTES)
        if kind != "unsupported":
            self._raise_if_machine_fault(f"{message}\n{tail}")
        return WorkerError(message[:MAX_MESSAGE_CHARACTERS], side=self.side, kind=kind, output=tail)

    def _raise_if_machine_fault(self, output: str, status: int = 0) -> None:
        if fault := machine_faults.find_fault(output, self._folders):
            raise self._machine_error(fault)
        used_much_memory = self._memory_bytes > (self._limits.memory_bytes or 0) / 2  # so it caused the kill
        if (name := machine_faults.killing_signal(status)) and not used_much_memory:
            raise self._machine_error(f"It was killed from outside, by {name}, as when memory or disk runs short")

    def _machine_error(self, fault: str) -> MachineError:
        step = f"'s {self._step}" if self._step else ""
        return MachineError(f"The machine failed during the {self.side}{step}: {fault}. Put that right and run again.")

    def output_bytes(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def output(self, last_bytes: int | None = None) -> str:
        size = self.output_bytes()
        count = min(size, last_bytes or size)
        return os.pread(self._log.fileno(), count, size - count).decode(errors="replace").strip()


def _start_failure_advice(program: str) -> str:
    if os.sep not in program:
        return "Install it, or give its path, as in ./program."
    return "Check the path, and that the file is executable. A checkout has only what git tracks and `setup` builds."
