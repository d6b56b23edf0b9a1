"""Finds the cores on which kernels may be built, within a container's limits on CPU time and memory."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path

CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # version 2's, and version 1's two
MEMORY_FILES = ("memory.max", "memory.high", "memory.stat")
QUOTA = re.compile(r"(\d+)\s(\d+)")  # with its period. No quota is "max" or -1
MEMORY_LIMIT = re.compile(r"^(?:hierarchical_memory_limit )?(\d+)$", re.MULTILINE)
BYTES_PER_PROCESS = 2**30  # one that builds kernels takes about a quarter of this, and the model needs the rest


def build_cores() -> list[int]:
    """Return a core for each process that may build kernels at once."""
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))
    quotas = filter(None, map(QUOTA.match, _settings("cpu", QUOTA_FILES)))
    sizes = MEMORY_LIMIT.findall("".join(_settings("memory", MEMORY_FILES)))
    counts = [math.ceil(int(quota[1]) / int(quota[2])) for quota in quotas]
    counts += [max(int(size) // BYTES_PER_PROCESS, 1) for size in sizes]
    return cores[: min([len(cores), *counts])]


def _settings(controller: str, files: tuple[str, ...]) -> Iterator[str]:
    """Yield the text of these files, for this process's control group (cgroup) and for each ancestor.

    A container may see an ancestor as the root, so every stretch of the group's path is tried.
    """
    for _, controllers, name in (line.split(":", 2) for line in _read(OWN_CGROUPS).splitlines()):
        if not controllers or controller in controllers.split(","):  # version 2 lists none
            root, parts = CGROUP_ROOT / (controller if controllers else ""), name.split("/")
            for folder in {root.joinpath(*parts[start:end]) for start, end in combinations(range(len(parts) + 1), 2)}:
                yield "".join(_read(folder / file) for file in files)


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="surrogateescape")
    return ""
