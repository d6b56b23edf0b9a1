"""Checks what the operating system and a container's limits leave for measuring."""

import platform
from dataclasses import dataclass
from pathlib import Path

import psutil

from runners.host import cgroups, resources, system
from runners.host.open_watch import OpenWatch


@dataclass(frozen=True)
class HostCheck:
    system: str
    is_linux: bool
    cores: int
    memory_bytes: int
    cpu_quota: float | None
    memory_limit: int | None  # a container's, if it is less than the machine has
    watch_error: str | None


def check_host() -> HostCheck:
    total, capacity = psutil.virtual_memory().total, resources.memory_capacity()
    return HostCheck(
        system=platform.platform(),
        is_linux=system.IS_LINUX,
        cores=len(system.usable_cores()),
        memory_bytes=total,
        cpu_quota=cgroups.cpu_quota(),
        memory_limit=capacity if capacity < total else None,
        watch_error=_watch_error(),
    )


def _watch_error() -> str | None:
    try:
        with OpenWatch([Path(__file__)]):
            return None
    except OSError as error:
        return error.strerror or str(error)
