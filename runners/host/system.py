"""Hides what differs between Linux and macOS in cores, processes and programs.

macOS has no CPU affinity and no /proc. Code that is only of use on Linux, such as `open_watch.py`, asks `IS_LINUX`.
"""

import os
import platform
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

IS_LINUX = sys.platform == "linux"
# How a compiled program or object begins: ELF, 64-bit Mach-O, and Mach-O for several architectures.
PROGRAM_MAGIC_NUMBERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
MAXRSS_UNIT = 1024 if IS_LINUX else 1  # the bytes in one unit of getrusage's peak resident size


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if IS_LINUX else list(range(os.cpu_count() or 1))


@contextmanager
def pinned(cores: Collection[int]) -> Iterator[None]:
    """Set this thread's CPU affinity for the block, so that a child is pinned from its first instruction."""
    if not cores:
        yield
        return
    usual = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, usual)


def processor_name() -> str:
    """Linux gives an Arm core no name, only the numbers of its maker and its design."""
    with suppress(OSError, KeyError):
        if not IS_LINUX:
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        lines = (line.partition(":") for line in reversed(Path("/proc/cpuinfo").read_text().splitlines()))
        first = {key.strip(): value.strip() for key, _, value in lines}
        return first.get("model name") or f"Arm {first['CPU implementer']} {first['CPU part']}"
    return platform.machine()


def variable_of(pid: int, name: str) -> str:
    """Return a variable that a process started with, or "". macOS hides those of its own programs, such as /bin/sh."""
    if not IS_LINUX:
        return psutil.Process(pid).environ().get(name, "")
    environment = b"\0" + Path(f"/proc/{pid}/environ").read_bytes()  # every poll reads many, and psutil parses it all
    return environment.partition(f"\0{name}=".encode())[2].partition(b"\0")[0].decode(errors="replace")


def memory_share_of(process: psutil.Process) -> int:
    """Return a process's resident bytes. Linux splits a shared page among its users, and macOS counts it for each."""
    return process.memory_full_info().pss if IS_LINUX else process.memory_info().rss
