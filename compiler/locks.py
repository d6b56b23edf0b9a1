"""Locks that all of a user's compilations share, whichever cache each has."""

import os
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock


def machine_lock(name: str) -> BaseFileLock:
    return FileLock(Path(tempfile.gettempdir(), f"pacebot-{os.getuid()}-{name}.lock"))


def gpu_lock(device: int) -> BaseFileLock:
    """Held while timing on that GPU."""
    return machine_lock(f"gpu-{device}")
