"""Reads the limits on CPU time and memory that control groups (cgroups) set, as a container or systemd does.

The limits of this process's group and of all its ancestors apply. Versions 1 and 2 name their files differently, and a
machine may use both. Without cgroups, as on macOS, there are no limits.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PROCESS = Path("/proc/self")
# The parts of the usage that the kernel frees on demand. They leave out tmpfs, whose files have nowhere else to go.
RECLAIMABLE_V1: tuple[str, ...] = ("total_active_file", "total_inactive_file")
RECLAIMABLE_V2 = ("active_file", "inactive_file", "slab_reclaimable")


class MemoryLimit(NamedTuple):
    limit: int
    used: int  # by anything but caches


def cpu_quota() -> float | None:
    """Return the tightest quota, in cores."""
    return min(_quotas().values(), default=None)


def throttled_periods() -> int:
    """Count the periods so far, usually of 0.1 s, in which a quota ran out and its processes had to wait."""
    return sum(_statistics(folder / "cpu.stat").get("nr_throttled", 0) for folder in _quotas())


def memory_limits() -> Iterator[MemoryLimit]:
    for folder in _groups("memory"):
        counts = _statistics(folder / "memory.stat")
        if limit := counts.get("hierarchical_memory_limit"):  # version 1's covers ancestors that a container hides
            limits, usage, reclaimable = [limit], "memory.usage_in_bytes", RECLAIMABLE_V1
        else:  # past `high`, processes are not killed, but they stall
            limits, usage, reclaimable = _numbers(folder, "memory.max", "memory.high"), "memory.current", RECLAIMABLE_V2
        used = sum(_numbers(folder, usage)) - sum(counts.get(name, 0) for name in reclaimable)
        yield from (MemoryLimit(limit, used) for limit in limits)


def _quotas() -> dict[Path, float]:
    """Without a quota, version 2 says "max" and version 1 says -1, which leaves only the period."""
    found = {folder: _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _groups("cpu")}
    return {folder: times[0] / times[1] for folder, times in found.items() if len(times) == 2}


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's groups, and of the ancestors that are mounted here."""
    for line in _read(PROCESS / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 lists none
            for top, mount_point in _mounts(controller if controllers else None):
                with suppress(ValueError):  # the mount shows another part of the hierarchy
                    group = Path(name).relative_to(top)
                    yield from (mount_point / each for each in (group, *group.parents))


def _mounts(controller: str | None) -> Iterator[tuple[str, Path]]:
    """Yield the top group and the folder of each mount of a version 1 controller, or for None, of version 2."""
    for line in _read(PROCESS / "mountinfo").splitlines():
        mount, _, file_system = (part.split(" ") for part in line.partition(" - "))
        kind, options = file_system[0], file_system[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            top, folder = (path.replace(r"\040", " ").replace(r"\134", "\\") for path in mount[3:5])
            yield top, Path(folder)


def _numbers(folder: Path, *names: str) -> list[int]:
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdigit()]


def _statistics(file: Path) -> dict[str, int]:
    return {line[0]: int(line[1]) for line in map(str.split, _read(file).splitlines()) if line[-1].isdigit()}


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="surrogateescape")
    return ""
