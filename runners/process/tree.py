"""Tracks a process and all its descendants, even those that leave its session or outlive it.

Descendants are found by their session, or by an id that they inherit in an environment variable.
"""

import os
import signal
import subprocess
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import IO

import psutil

from runners.host import system
from runners.process.launch import Launch

TREE_ID_VARIABLE = "PACEBOT_PROCESS_TREE"
RUN_ID = uuid.uuid4().hex  # the prefix of every tree id that this process gives out
EXIT_SECONDS = 5


class ProcessTree:
    def __init__(
        self, command: Sequence[str], launch: Launch, log: IO[bytes], channel: int | None, cores: Collection[int]
    ) -> None:
        self._id = RUN_ID + uuid.uuid4().hex
        self._outsiders = set(psutil.pids())
        self._is_killed = False
        self._detached: list[psutil.Process] = []
        tagged = launch.with_env({TREE_ID_VARIABLE: self._id})
        arguments, env = tagged.arguments(command), launch.environment() | {TREE_ID_VARIABLE: self._id}
        with system.pinned(cores):
            self.started = time.perf_counter()
            self.root = subprocess.Popen(
                arguments,
                cwd=launch.folder,
                env=env,
                stdin=subprocess.DEVNULL if channel is None else channel,
                stdout=log if channel is None else channel,
                stderr=log,
                start_new_session=True,
            )

    def members(self) -> list[psutil.Process]:
        found = []
        pids = set(psutil.pids())
        self._outsiders &= pids  # a pid that has ended may be given to a member
        for pid in pids - self._outsiders | {self.root.pid}:
            with suppress(psutil.Error, OSError):
                if os.getsid(pid) == self.root.pid or (tree := system.variable_of(pid, TREE_ID_VARIABLE)) == self._id:
                    found.append(psutil.Process(pid))
                elif tree.startswith(RUN_ID):  # another tree's. With no id, it may yet exec into this one
                    self._outsiders.add(pid)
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

    def track_detached(self) -> None:
        """Makes later signals also reach descendants outside the root's process group, such as a container's."""
        self._detached = []
        for process in self.members():
            with suppress(OSError):
                if os.getpgid(process.pid) != self.root.pid:
                    self._detached.append(process)

    def pause(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def has_stopped(self) -> bool:
        """Returns whether the root has newly stopped. On macOS, Python has `waitid` only from 3.13 on."""
        pid, status = os.waitpid(self.root.pid, os.WUNTRACED | os.WNOHANG)
        if pid and not os.WIFSTOPPED(status):  # it has just ended, and only this call gets its status
            self.root.returncode = os.waitstatus_to_exitcode(status)
        return bool(pid) and os.WIFSTOPPED(status)

    def wait_briefly(self) -> int | None:
        """Returns the exit status of a root that is about to exit, or None if it keeps running."""
        try:
            return self.root.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        self.begin_kill()
        self.root.wait()

    def begin_kill(self) -> None:
        """Kills every member, but does not wait for the root to end."""
        if self._is_killed:
            return
        self.pause()  # so that it starts nothing more
        victims = self.members()
        if self.root.poll() is None:
            with suppress(psutil.Error):
                victims += psutil.Process(self.root.pid).children(recursive=True)
        self._signal_group(signal.SIGKILL)
        for process in victims:
            with suppress(psutil.Error):
                process.kill()
        self._is_killed = True

    def _signal_group(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.root.pid, number)
        for process in self._detached:
            with suppress(psutil.Error):
                process.send_signal(number)


def kill_orphans(run: str) -> None:
    """Kills the processes left by a Pacebot that was itself killed. `run` was that Pacebot's RUN_ID."""
    for process in psutil.process_iter() if len(run) == len(RUN_ID) and run != RUN_ID else ():
        with suppress(psutil.Error, OSError):
            if system.variable_of(process.pid, TREE_ID_VARIABLE).startswith(run):
                for each in (process, *process.children(recursive=True)):
                    each.kill()
