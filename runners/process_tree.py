"""A process together with everything that it starts, even what leaves its session or outlives it."""

import os
import signal
import subprocess
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

MARK = "PACEBOT_PROCESS_TREE"
EXIT_SECONDS = 5


class ProcessTree:
    def __init__(
        self, command: Sequence[str], folder: Path, env: Mapping[str, str], log: IO[bytes], pass_fd: int
    ) -> None:
        self._mark = uuid.uuid4().hex
        self._older = set(psutil.pids())
        self.root = subprocess.Popen(
            command,
            cwd=folder,
            env={**env, MARK: self._mark},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[pass_fd],
            start_new_session=True,
        )

    def members(self) -> list[psutil.Process]:
        found = []
        for pid in set(psutil.pids()) - self._older | {self.root.pid}:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if os.getsid(pid) == self.root.pid or process.environ().get(MARK) == self._mark:
                    found.append(process)
        return found

    def memory_bytes(self) -> int:
        total = 0
        for process in self.members():
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def pin(self, cores: Collection[int]) -> None:
        for process in self.members():
            with suppress(psutil.Error, OSError):  # it may have ended
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cores)

    def pause(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def wait_briefly(self) -> int | None:
        """The exit status of a root that is on its way out, or None if it stays."""
        try:
            return self.root.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        self.pause()  # so that it starts nothing more
        doomed = self.members()
        if self.root.poll() is None:
            with suppress(psutil.Error):
                doomed += psutil.Process(self.root.pid).children(recursive=True)
        self._signal_group(signal.SIGKILL)
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        self.root.wait()

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.root.pid, number)
