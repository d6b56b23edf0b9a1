"""Checks that this machine has what Pacebot needs, and that the bundled compiler's kernels are correct on it."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bot.cli.doctor.families import KernelFamily, kernel_families
from runners.errors import SetupError, WorkerError
from runners.git.repository import run_git
from runners.host import amd
from runners.host.caches import cache_root
from runners.host.device_lock import device_lock
from runners.host.machine import Device, Target, find_device, versions
from runners.host.nvidia import Gpu
from runners.host.system import processor_name
from runners.process.launch import Launch
from runners.process.limited import Limits, default_memory_limit
from runners.process.worker_client import LAUNCHER, Worker

WORKER = (LAUNCHER, "bot.cli.doctor.family_worker")
TIMEOUT_SECONDS = 120  # one self-test takes a few seconds, so past this a kernel has hung


@dataclass(frozen=True)
class Prerequisites:
    versions: dict[str, str]
    git: str | None  # its version
    cache: Path
    free_bytes: int = 0
    cache_error: str | None = None


@dataclass(frozen=True)
class KernelCheck:
    family: KernelFamily
    limit: float
    error: float | None = None
    failure: str | None = None  # None if it passed


@dataclass(frozen=True)
class TargetCheck:
    target: Target
    device: str = ""
    driver: str | None = None
    library: str | None = None
    unusable_reason: str | None = None
    crashed: bool = False  # the worker crashed while checking whether the target can be used
    kernels: tuple[KernelCheck, ...] = ()
    gpu: Gpu | None = None
    instructions: dict[str, str] | None = None  # those that the compiler uses on a CPU

    @property
    def failures(self) -> list[KernelCheck]:
        return [check for check in self.kernels if check.failure]


def check_prerequisites() -> Prerequisites:
    try:
        git = run_git(Path.cwd(), "--version").stdout.strip().removeprefix("git version ")
    except SetupError:
        git = None
    found, cache = versions(Device(Target.CPU)), cache_root()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError as error:
        return Prerequisites(found, git, cache, cache_error=error.strerror)
    return Prerequisites(found, git, cache, shutil.disk_usage(cache).free)


def check_target(target: Target, index: int, announce: Callable[[str], None]) -> TargetCheck:
    try:
        device = find_device(target, index)
    except SetupError as error:
        return TargetCheck(target, unusable_reason=str(error))
    name = device.name or processor_name()
    with device_lock(device, lambda: announce("Another run of Pacebot is using this device; waiting for it")):
        try:
            with _start_worker() as worker:
                unusable_reason = worker.call("unusable_reason", target=target, device=index)
                library = worker.call("hip_library") if target is Target.ROCM else None
                if library and not unusable_reason:
                    unusable_reason = amd.check_numbering(index, worker.call("hip_pci_address", device=index))
                instructions = worker.call("cpu_instructions") if target is Target.CPU else None
        except WorkerError as error:
            return TargetCheck(target, name, device.driver, unusable_reason=_describe_failure(error), crashed=True)
        kernels = () if unusable_reason else tuple(_check_kernels(device, announce))
    return TargetCheck(
        target,
        name,
        device.driver,
        library,
        unusable_reason,
        kernels=kernels,
        gpu=device.gpu,
        instructions=instructions,
    )


def _check_kernels(device: Device, announce: Callable[[str], None]) -> Iterator[KernelCheck]:
    """Runs each self-test. After a crash it starts a fresh worker, since a GPU fault breaks all later launches."""
    with ExitStack() as running:
        worker = None
        for family in kernel_families(device.target):
            announce(f"{device.target}: {family.name}, {family.precision}")
            worker, limit = worker or running.enter_context(_start_worker()), family.limit(device.target)
            try:
                found = worker.call(
                    "check_family", fields=vars(family), target=device.target, device=device.index, limit=limit
                )
                yield KernelCheck(family, limit, **found)
            except WorkerError as error:
                running.close()
                worker = None
                yield KernelCheck(family, limit, failure=_describe_failure(error))


def _describe_failure(error: WorkerError) -> str:
    """Returns the error and the end of the worker's output, without the hint at a setting, as none applies here."""
    return re.sub(r" \(setting: \w+\)", "", str(error)) + "\n" + error.output


def _start_worker() -> Worker:
    return Worker("doctor", WORKER, Launch(Path.cwd()), Limits(TIMEOUT_SECONDS, default_memory_limit()))
