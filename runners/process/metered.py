"""Runs a process while measuring the peak memory of its whole tree. Its time includes that work, so it is no sample."""

import os
import sys
import tempfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise

import psutil

from runners import standalone
from runners.host import system
from runners.process.launch import Launch
from runners.process.limited import LimitedProcess, Limits

LAUNCHER = (sys.executable, "-I", "-S", str(standalone.FOLDER / "peak_memory.py"))


class MeteredProcess(LimitedProcess):
    """The kernel gives the exact peak of the largest process. Only polling shows what several hold at once."""

    poll_seconds = 0.02

    def __init__(self, side: str, command: Sequence[str], launch: Launch, limits: Limits, cores: Collection[int]):
        self._program = (launch.wrapper or command)[0]
        self._totals: list[int] = []
        with ExitStack() as on_failure:
            self._report = on_failure.enter_context(tempfile.NamedTemporaryFile())
            launcher = (*LAUNCHER, self._report.name)
            if launch.wrapper:  # a container may have no Python
                launch = replace(launch, wrapper=(*launcher, *launch.wrapper))
            else:
                command = (*launcher, *command)
            super().__init__(side, command, launch, limits, cores=cores)
            on_failure.pop_all()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._report.close()

    def check_limits(self) -> None:
        super().check_limits()
        total = 0
        for process in self.tree.members():
            with suppress(psutil.Error):
                total += system.memory_share_of(process) if process.pid != self.tree.root.pid else 0
        self._totals.append(total)

    def run_to_end(self, step: str) -> float:
        seconds = super().run_to_end(step)
        if (number := -self._reported()) > 0:
            raise self.start_error(OSError(number, os.strerror(number)), self._program)
        return seconds

    def peak_bytes(self) -> int:
        """A total must last for two polls, since a parent's memory counts twice while it spawns a child."""
        return max([self._reported() * system.MAXRSS_UNIT, *map(min, pairwise(self._totals))])

    def _reported(self) -> int:
        return int(os.pread(self._report.fileno(), 64, 0).partition(b" ")[0] or 0)
