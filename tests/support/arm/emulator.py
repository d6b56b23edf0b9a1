"""Runs the CPU's kernels for Arm under qemu-user.

Models compile here, at full speed. An aarch64 Python then loads and runs them with the compiler's own `Runtime`, so
its linker, executor and threads are emulated too. qemu keeps this machine's memory order, and says nothing of speed.
"""

import itertools
import pickle
import subprocess
import weakref
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import compiler
from compiler.cpu.runtime import Runtime
from tests.support import tools

# The oldest core of each level, which stops at any instruction that the level lacks.
CORES = {"armv8-a": "cortex-a53", "armv8-a+dotprod": "neoverse-n1", "armv8-a+i8mm": "neoverse-v1"}
ROOT = Path(compiler.__file__).parent.parent


def python(level):
    """Returns the command that starts an aarch64 Python, which can import the compiler, on a core of this level."""
    system = tools.arm_system()
    settings = ["-E", f"PYTHONHOME={system}/usr", "-E", f"PYTHONPATH={ROOT}:{system}/wheels"]
    return [tools.qemu_aarch64(), "-cpu", CORES[level], "-L", system, *settings, system / "usr/bin/python3", "-P"]


@contextmanager
def emulated(level):
    """Makes the compiler build for this level wherever it would build for this processor. Calibration stays here."""

    def on_arm(function, *model, **settings):
        is_for_host = settings.get("target", "cpu") == "cpu" and not settings.get("arch")
        return function(*model, **(settings | {"arch": level} if is_for_host else settings))

    def load(executable, weights, target, *others):
        return (EmulatedRuntime if target.is_arm else Runtime)(executable, weights, target, *others)

    with (
        patch("compiler.compile", partial(on_arm, compiler.compile)),
        patch("compiler.compile_decoder", partial(on_arm, compiler.compile_decoder)),
        patch("compiler.cpu.runtime.Runtime", load),
    ):
        yield


class EmulatedRuntime:
    _numbers = itertools.count()

    def __init__(self, executable, weights, target, device, owner=None):
        self._worker, self._number = _worker(target.arch), next(self._numbers)
        weakref.finalize(self, self._worker.freed.append, self._number)
        self._weights = weights
        weights = {region: np.asarray(data) for region, data in weights.items()}
        self._worker.call(self._number, "load", executable, weights, target, owner and owner._number)

    def write(self, offset, data):
        self._worker.call(self._number, "write", offset, data)

    def read(self, offset, data):
        data[...] = self._worker.call(self._number, "read", offset, data)

    def run(self):
        self._worker.call(self._number, "run")

    def run_into(self, outputs):
        """The other process cannot write these arrays."""
        self.run()
        for port, array in outputs:
            self.read(port.offset, array)

    def time_steps(self):
        return self._worker.call(self._number, "time_steps")


class _Worker:
    def __init__(self, level):
        command = [*python(level), Path(__file__).with_name("worker.py")]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.freed = []

    def call(self, number, method, *arguments):
        freed = [self.freed.pop() for _ in range(len(self.freed))]
        try:
            pickle.dump((freed, number, method, arguments), self._process.stdin, protocol=5)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            _worker.cache_clear()
            raise RuntimeError(f"the emulator ended with status {self._process.wait()} in `{method}`") from None


_worker = cache(_Worker)
