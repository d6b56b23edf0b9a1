"""Compiles a kernel to PTX with numba-cuda, and assembles that to a cubin with nvJitLink. Neither needs a GPU."""

import re
from typing import Any

from cuda.bindings import nvjitlink, nvvm
from llvmlite import ir

from compiler.codegen.kernel import numba_function
from compiler.cuda import turing
from compiler.cuda.driver import TOOLKIT_MAJOR
from compiler.cuda.machine import CudaMachine, TuringMachine
from compiler.cuda.numba_cuda import NVVM, cuda, intrinsic, types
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
    options, kind, data = [f"-arch={arch}", "-Xptxas=-v"], nvjitlink.InputType.PTX, text.encode()
    if "setmaxnreg" in text:
        options, kind, data = [*options, "-lto"], nvjitlink.InputType.LTOIR, _as_lto_ir(text, arch)
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, kind, data, len(data), "kernel")
        nvjitlink.complete(linker)
        cubin = _fetch(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
        return cubin, _fetch(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log).decode()
    except nvjitlink.nvJitLinkError as error:
        log = _fetch(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log).decode()
        raise RuntimeError(f"a kernel did not assemble for {arch}: {log}") from error
    finally:
        nvjitlink.destroy(linker)


def _as_lto_ir(text: str, arch: str) -> bytes:
    """Wraps the PTX as the inline assembly of an otherwise empty module, for link-time optimisation (LTO).

    Only with LTO does nvJitLink assemble a whole program. In a separately compiled one, it ignores `setmaxnreg`.
    """
    module, lines = ir.Module(), text.partition(".address_size 64")[2].replace('"', r"\22").splitlines()
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", NVVM().data_layout
    module.add_named_metadata("nvvmir.version", [*map(ir.IntType(32), nvvm.ir_version()[:2])])
    source = "\n".join([str(module), *(f'module asm "{line}"' for line in lines)]).encode()
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, source, len(source), "kernel")
        nvvm.compile_program(program, 2, [f"-arch={arch.replace('sm', 'compute')}", "-gen-lto"])
        return _fetch(program, nvvm.get_compiled_result_size, nvvm.get_compiled_result)
    finally:
        nvvm.destroy_program(program)


def _fetch(linker: int, get_size: Any, get: Any) -> bytes:
    content = bytearray(get_size(linker))
    get(linker, content)
    return bytes(content)
