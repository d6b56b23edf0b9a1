"""Finds the device for a target, and the versions of the packages that run on it."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from importlib import metadata

from runners.errors import SetupError
from runners.host import amd, nvidia
from runners.host.system import IS_LINUX, usable_cores

PACKAGES = ("pacebot", "numpy", "numba", "llvmlite", "numba-cuda", "onnx", "onnxruntime")


class Target(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    ROCM = "rocm"


@dataclass(frozen=True)
class Device:
    target: Target
    index: int = 0
    identity: str = "cpu"  # unlike `index`, the same in every process on this machine
    name: str | None = None
    driver: str | None = None
    gpu: nvidia.Gpu | None = None  # for the target cuda

    def clock_mhz(self) -> float | None:
        if self.gpu:
            with suppress(SetupError, ValueError):  # some cards do not report it
                return float(nvidia.query(self.gpu.card, "clocks.sm")[0])
        return amd.clock_mhz(self.identity) if self.target is Target.ROCM else None

    def free_memory(self) -> int | None:
        """Return a GPU's free bytes, or 0 if it does not report them. A CPU has no memory of its own."""
        if self.target is Target.CUDA:
            with suppress(SetupError, ValueError):
                return int(nvidia.query(self.identity, "memory.free")[0]) * 2**20
        return None if self.target is Target.CPU else 0

    def memory_share(self) -> float:
        """Returns the share of a GPU's memory that is in use. It is 1 if that is unknown, and 0 for a CPU."""
        if self.target is Target.CUDA:
            with suppress(SetupError, ValueError, ZeroDivisionError):
                used, total = map(float, nvidia.query(self.identity, "memory.used,memory.total"))
                return used / total if used else 1.0
        return 0.0 if self.target is Target.CPU else 1.0


def find_device(target: Target, index: int, variables: Mapping[str, str] | None = None) -> Device:
    """`variables` are those that a CUDA subject has on top of Pacebot's environment."""
    if target is Target.CPU:
        return Device(target)
    if target is Target.ROCM:
        card = amd.find_card(index)
        return Device(target, index, card.node, card.name, amd.driver_version())
    gpu = nvidia.find_gpu(index, variables or {})
    return Device(target, index, gpu.identity, gpu.name, gpu.driver, gpu)


def cores_to_pin(target: Target, threads: int) -> tuple[int, ...]:
    """Returns the cores on which both sides are timed: the last ones, as the first tend to serve interrupts.

    GPU rows are not pinned, because the driver's own threads would queue behind the thread that waits for the GPU.
    macOS cannot pin anything.
    """
    if target is not Target.CPU or not IS_LINUX:
        return ()
    return tuple(usable_cores()[-threads:])


def versions(device: Device) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found | ({"driver": device.driver} if device.driver else {})
