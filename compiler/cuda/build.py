"""Compiles a kernel to PTX with numba-cuda, and assembles that to a cubin with nvJitLink. Neither needs a GPU."""

import re
from typing import Any

from cuda.bindings import nvjitlink

from compiler.codegen.kernel import numba_function
from compiler.cuda import turing
from compiler.cuda.driver import TOOLKIT_MAJOR
from compiler.cuda.machine import CudaMachine, TuringMachine
from compiler.cuda.numba_cuda import cuda, intrinsic, types
from compiler.cuda.runtime import supports_dependent_launch


def build_ptx(kernel: Any, arch: str) -> str:
    """Returns PTX with one entry, named `kernel`, which takes each argument as 64 bits."""
    machine = (TuringMachine if arch == turing.ARCH else CudaMachine)(supports_dependent_launch(arch))
    function, parameters = numba_function(kernel, machine, types, intrinsic)
    number = arch.removeprefix("sm_").removesuffix("a")
    capability = (int(number[:-1]), int(number[-1]), "a" * arch.endswith("a"))
    bounds = (kernel.grid.threads, kernel.blocks_per_processor)
    text, _ = cuda.compile_ptx(function, (parameters,), cc=capability, launch_bounds=bounds)
    # numba's names count the functions compiled so far; without them, equal kernels give equal bytes.
    text = re.sub(r"^.*NumbaEnv.*\n", "", text, flags=re.MULTILINE)
    return text.replace(re.findall(r"\.entry (\w+)", text)[0], "kernel")


def assemble(text: str, arch: str) -> tuple[bytes, str]:
    """Returns the cubin, and the assembler's report of registers and spills."""
    if (major := nvjitlink.version()[0]) > TOOLKIT_MAJOR:  # a CUDA 12 driver would refuse its cubins
        raise RuntimeError(
            f"packages of both CUDA {TOOLKIT_MAJOR} and CUDA {major} are installed. "
            "Install Pacebot in a fresh environment, with only one of the extras `cuda` and `cuda12`"
        )
    linker = nvjitlink.create(2, [f"-arch={arch}", "-Xptxas=-v"])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text.encode(), len(text), "kernel")
        nvjitlink.complete(linker)
        cubin = _fetch(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
        return cubin, _fetch(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log).decode()
    except nvjitlink.nvJitLinkError as error:
        log = _fetch(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log).decode()
        raise RuntimeError(f"a kernel did not assemble for {arch}: {log}") from error
    finally:
        nvjitlink.destroy(linker)


def _fetch(linker: int, get_size: Any, get: Any) -> bytes:
    content = bytearray(get_size(linker))
    get(linker, content)
    return bytes(content)
