"""Says how much memory and how many cores this process may use, within a container's limits."""

import math

import psutil

from runners.host import cgroups
from runners.host.system import usable_cores


def memory_capacity() -> int:
    """Return the most memory that could ever be used."""
    return min([psutil.virtual_memory().total, *(each.limit for each in cgroups.memory_limits())])


def available_memory() -> int:
    """Return how much more memory could be used now. Cached files count as free, because the kernel drops them."""
    spare = (max(each.limit - each.used, 0) for each in cgroups.memory_limits())
    return min([psutil.virtual_memory().available, *spare])


def core_count() -> int:
    """Return how many cores can be kept busy, which a container's CPU quota may make fewer than it can see."""
    return math.ceil(min(len(usable_cores()), cgroups.cpu_quota() or math.inf))
