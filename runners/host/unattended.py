"""Runs a program that must not ask the user anything, since the progress line would hide the question."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any


def run_unattended(
    command: Sequence[str | bytes], stdin: str = "", timeout: float | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs it in a session of its own. That has no terminal, so ssh and sudo fail where they would prompt."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except BaseException:  # Ctrl-C does not reach another session
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
