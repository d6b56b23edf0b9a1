"""Builds each kernel's machine code, in parallel on the free cores, unless the cache has it."""

import gc
import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from compiler.cache import Cache, digest, toolchain_digest
from compiler.codegen.kernel import Address, Kernel, OutputAddress
from compiler.codegen.schedule import schedule_for
from compiler.graph.view import View
from compiler.host import build_cores
from compiler.locks import machine_lock
from compiler.target import Target

NOT_KERNEL_SOURCE = ("importer/", "passes/")  # no kernel imports these, so editing them keeps the machine code
KERNELS_PER_PROCESS = 5  # fewer do not pay for starting numba


def machine_code(kernels: Iterable[Kernel], target: Target, cache: Cache) -> dict[str, bytes]:
    """Return each kernel's machine code, by the kernel's repr."""
    distinct = {repr(kernel): kernel for kernel in kernels}
    tools = toolchain_digest(target.name, NOT_KERNEL_SOURCE)
    names = {text: "kernel-" + digest(tools, target.arch, target.features, text) for text in distinct}
    missing = [(names[text], kernel) for text, kernel in distinct.items() if not cache.find(names[text])]
    _build_in_parallel(missing, target, cache)
    # Whatever the subprocesses did not build is built here, so that an error reaches the caller.
    return {text: _cached_or_built(names[text], kernel, target, cache) for text, kernel in distinct.items()}


def _cached_or_built(name: str, kernel: Kernel, target: Target, cache: Cache) -> bytes:
    if (code := cache.read(name)) is None:
        with _garbage_collection_paused():
            code = schedule_for(target).build(kernel)
        cache.write(name, code)
    return code


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """A kernel's IR is many objects that all live until it is built. Searching them took a seventh of the time."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


@contextmanager
def free_cores(wanted: int) -> Iterator[int]:
    """Claim up to this many cores that no compilation has claimed, and yield their number."""
    with ExitStack() as stack:
        count = 0
        for core in build_cores():
            if count < wanted:
                with suppress(Timeout, OSError):  # another compilation has that core
                    stack.enter_context(machine_lock(f"core-{core}").acquire(blocking=False))
                    count += 1
        yield count


def _build_in_parallel(kernels: list[tuple[str, Kernel]], target: Target, cache: Cache) -> None:
    """Build kernels into the cache, here and in a subprocess on each free core.

    `multiprocessing` would rerun the caller's script, or fork it.
    """
    wanted = min(len(kernels) // KERNELS_PER_PROCESS, len(build_cores())) - 1
    with free_cores(wanted) as others, ExitStack() as stack:
        claims = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pacebot-claims-")))
        path = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
        command, environment = [sys.executable, "-P", "-m", __name__], os.environ | {"PYTHONPATH": path}
        pickled = io.BytesIO()
        if others:
            _KernelPickler(pickled).dump((kernels, target, claims))
        for _ in range(others):
            with suppress(OSError), tempfile.TemporaryFile() as job:  # a pipe would wait for the subprocess's imports
                job.write(pickled.getvalue())
                job.seek(0)
                stack.enter_context(subprocess.Popen(command, stdin=job, env=environment))
        _build_unclaimed(kernels, target, claims, cache)


def _build_unclaimed(kernels: list[tuple[str, Kernel]], target: Target, claims: Path, cache: Cache) -> None:
    """Build each kernel that no other process has begun. Equal shares would be uneven: some take 20 times as long."""
    for name, kernel in kernels:
        try:
            (claims / name).mkdir()
        except FileExistsError:
            continue
        _cached_or_built(name, kernel, target, cache)


class _KernelPickler(pickle.Pickler):
    """Pickles kernels without their buffers' data, since only an address's element type affects the code."""

    def reducer_override(self, part: Any) -> Any:
        if not isinstance(part, Address):
            return NotImplemented
        return OutputAddress if isinstance(part, OutputAddress) else Address, (View.dense((), part.dtype),)


def _main(job: bytes) -> None:
    kernels, target, claims = pickle.loads(job)
    _build_unclaimed(kernels, target, claims, Cache())


if __name__ == "__main__":
    _main(sys.stdin.buffer.read())
