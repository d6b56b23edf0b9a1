"""Holds what all the rows of one run share: the workspace, the device, and readings of the machine's state."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from bot.core.formats.result import Machine
from bot.core.progress import Progress
from bot.measure.profile.profiler import Profiler
from bot.measure.readers_writer_lock import ReadersWriterLock
from bot.plan.rows import RunOptions
from bot.plan.workspace import Workspace
from runners.host import cgroups, machine, system
from runners.host.caches import CacheSeeder
from runners.host.device_lock import device_lock
from runners.host.machine import Device
from runners.host.resources import memory_capacity


class RunContext:
    def __init__(self, workspace: Workspace, options: RunOptions, device: Device, progress: Progress) -> None:
        self.workspace = workspace
        self.options = options
        self.device = device
        self.progress = progress
        self.cores = machine.cores_to_pin(options.target, options.threads)
        self.profiler = Profiler(workspace, self.cores)
        sharing = [checkout.side.cache for checkout in workspace.checkouts.values() if checkout.side.shares_cache]
        self.seeder = CacheSeeder(*sharing) if len(sharing) == 2 else None
        self.machine_faults: dict[str, str] = {}  # by the name of the row that each interrupted
        self.notes: list[str] = []
        self.pair_seconds: dict[str, list[float]] = {}  # the wall time of each pair, by row
        self._load: list[float] = []
        self._clocks: list[float] = []
        self._throttled_pairs = 0
        self._has_waited = False
        self._holds_device = False
        self._turns: ReadersWriterLock | None = None
        self._logs_shown: set[str] = set()

    @contextmanager
    def lock_device(self) -> Iterator[None]:
        """Keep other runs of Pacebot off the device. While a batch is prepared, the main thread does so for all."""
        if self._holds_device:
            yield
            return
        with device_lock(self.device, self._announce_wait):
            self._holds_device = True
            try:
                yield
            finally:
                self._holds_device = False

    @contextmanager
    def taking(self, turns: ReadersWriterLock) -> Iterator[None]:
        """Make `alone` wait for these turns."""
        self._turns = turns
        try:
            yield
        finally:
            self._turns = None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep both other runs and this run's other rows from working."""
        with self.lock_device(), self._turns.alone() if self._turns else nullcontext():
            yield

    def _announce_wait(self) -> None:
        if not self._has_waited:
            self.progress.log("Another run of Pacebot is using this device; taking turns with it")
        self._has_waited = True

    def build_failure(self, side: str) -> str | None:
        """Return a row's message for a side that did not build. Only the first row to ask gets the log."""
        failure = self.workspace.checkouts[side].build_failure
        if failure and side in self._logs_shown:
            return failure.partition("\n")[0]
        self._logs_shown.add(side)
        return failure

    def record_conditions(self, clock_mhz: float | None, was_throttled: bool) -> None:
        """Note the machine's load, the GPU's clock and whether a CPU quota ran out, once for each pair."""
        self._throttled_pairs += was_throttled
        self._load.append(round(os.getloadavg()[0], 2))
        if clock_mhz is not None:
            self._clocks.append(clock_mhz)

    def machine_notes(self) -> Iterator[str]:
        """Yield what the reader should know of how this machine affected the timing."""
        if not system.IS_LINUX:
            yield "On macOS, timing is not pinned to cores, and unchanged rows are timed too."
        if self._throttled_pairs and (quota := cgroups.cpu_quota()):
            yield (
                f"The container's CPU quota of {quota:.3g} throttled {self._throttled_pairs} of {len(self._load)} "
                f"pairs, so times may be longer and noisier. Give it {max(self.options.threads, int(quota)) + 1} CPUs."
            )

    def describe_machine(self) -> Machine:
        return Machine(
            cpu=system.processor_name(),
            cores=len(system.usable_cores()),
            memory_bytes=memory_capacity(),
            system=platform.platform(),
            gpu=self.device.name,
            versions=machine.versions(self.device),
            pinned_cores=self.cores,
            load=tuple(self._load),
            gpu_clocks_mhz=tuple(self._clocks),
        )
