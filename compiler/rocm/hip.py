"""Declares, with ctypes, the HIP runtime calls that running a program needs.

A test checks them against HIP's headers.
"""

import ctypes
import os
from ctypes import POINTER, Structure, c_char, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from compiler.gpu.runtime import Driver

# ROCm 5 lays out a device's properties differently, and 6.0 has hipExtModuleLaunchKernel only under its C++ name.
LIBRARIES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so")
OUT_OF_MEMORY = 2
MAX_GRID_THREADS = 2**32 - 1  # a dispatch packet counts threads, where CUDA counts blocks


class Dim3(Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))


class KernelNode(Structure):
    """hipKernelNodeParams."""

    _fields_ = (
        ("blockDim", Dim3),
        ("extra", c_void_p),
        ("func", c_void_p),
        ("gridDim", Dim3),
        ("kernelParams", c_void_p),
        ("sharedMemBytes", c_uint),
    )


class Properties(Structure):
    """hipDeviceProp_tR0600, which is that of ROCm 6 and 7. Only the fields that are read have names."""

    _fields_ = (
        ("name", c_char * 256),
        ("_1", c_size_t * 16),
        ("_2", c_int),
        ("multiProcessorCount", c_int),
        ("_3", c_int * 48),
        ("pciBusID", c_int),
        ("pciDeviceID", c_int),
        ("pciDomainID", c_int),
        ("_4", c_int * 141),
        ("gcnArchName", c_char * 256),
        ("_5", c_size_t * 7),
    )

    @property
    def pci_address(self) -> str:
        return f"{self.pciDomainID:04x}:{self.pciBusID:02x}:{self.pciDeviceID:02x}"


# For each call: the type of what it makes, whose address is its first argument, and its other arguments' types.
SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "hipGetDeviceCount": (c_int, []),
    "hipGetDevicePropertiesR0600": (Properties, [c_int]),
    "hipSetDevice": (None, [c_int]),
    "hipMalloc": (c_void_p, [c_size_t]),
    "hipFree": (None, [c_void_p]),
    "hipMemsetD8": (None, [c_void_p, c_ubyte, c_size_t]),
    "hipMemcpyHtoD": (None, [c_void_p, c_void_p, c_size_t]),
    "hipMemcpyDtoH": (None, [c_void_p, c_void_p, c_size_t]),
    "hipModuleLoadData": (c_void_p, [c_void_p]),
    "hipModuleUnload": (None, [c_void_p]),
    "hipModuleGetFunction": (c_void_p, [c_void_p, c_char_p]),
    "hipExtModuleLaunchKernel": (None, [c_void_p, *[c_uint] * 6, c_size_t, *[c_void_p] * 5, c_uint]),
    "hipStreamCreateWithFlags": (c_void_p, [c_uint]),
    "hipStreamDestroy": (None, [c_void_p]),
    "hipStreamSynchronize": (None, [c_void_p]),
    "hipEventCreateWithFlags": (c_void_p, [c_uint]),
    "hipEventDestroy": (None, [c_void_p]),
    "hipEventElapsedTime": (c_float, [c_void_p, c_void_p]),
    "hipGraphCreate": (c_void_p, [c_uint]),
    "hipGraphDestroy": (None, [c_void_p]),
    "hipGraphAddKernelNode": (c_void_p, [c_void_p, c_void_p, c_size_t, POINTER(KernelNode)]),
    "hipGraphAddDependencies": (None, [c_void_p, POINTER(c_void_p), POINTER(c_void_p), c_size_t]),
    "hipGraphInstantiateWithFlags": (c_void_p, [c_void_p, ctypes.c_ulonglong]),
    "hipGraphExecDestroy": (None, [c_void_p]),
    "hipGraphLaunch": (None, [c_void_p, c_void_p]),
}


@cache
def library() -> ctypes.CDLL:
    """Loads libamdhip64 from ROCM_PATH or the system's library path.

    If ROCM_PATH is not set, /opt/rocm is tried last.
    """
    chosen = os.environ.get("ROCM_PATH")
    folders = [Path(chosen, "lib"), Path()] if chosen else [Path(), Path("/opt/rocm/lib")]
    cause, broken = "libamdhip64.so was not found", None
    for path in (folder / name for folder in folders for name in LIBRARIES):
        try:
            return _declared(ctypes.CDLL(str(path)))
        except AttributeError:
            cause = f"{path} is older"
        except OSError as error:
            if not str(error).startswith(f"{path}: cannot open"):  # it is there, but lacks something that it needs
                broken = broken or f"{path} cannot be loaded: {error}"
    if broken:
        raise RuntimeError(f"{broken}. Install what it lacks, or put the folder that has it in LD_LIBRARY_PATH")
    raise RuntimeError(
        f"the target rocm needs the HIP runtime of ROCm 6.1 or later, and {cause}. Install AMD's package"
        " rocm-hip-runtime, or set ROCM_PATH to the folder that holds lib/libamdhip64.so"
    )


def _declared(hip: ctypes.CDLL) -> ctypes.CDLL:
    for name, (made, arguments) in SIGNATURES.items():
        getattr(hip, name).argtypes = [POINTER(made), *arguments] if made else arguments
    hip.hipGetErrorName.argtypes, hip.hipGetErrorName.restype = [c_int], c_char_p
    return hip


def call(name: str, *arguments: Any) -> Any:
    hip, kind = library(), SIGNATURES[name][0]
    made = [kind()] if kind else []
    if status := getattr(hip, name)(*made, *arguments):
        error = MemoryError if status == OUT_OF_MEMORY else RuntimeError
        raise error(f"{name} failed with {hip.hipGetErrorName(status).decode()}")
    return getattr(made[0], "value", made[0]) if made else None


DRIVER = Driver(
    call,
    release=lambda name, handle: getattr(library(), name)(handle),
    allocate="hipMalloc",
    free="hipFree",
    fill="hipMemsetD8",
    to_device="hipMemcpyHtoD",
    to_host="hipMemcpyDtoH",
    load_module="hipModuleLoadData",
    unload_module="hipModuleUnload",
    find_function="hipModuleGetFunction",
    create_stream="hipStreamCreateWithFlags",
    destroy_stream="hipStreamDestroy",
    wait="hipStreamSynchronize",
    create_event="hipEventCreateWithFlags",
    destroy_event="hipEventDestroy",
    milliseconds="hipEventElapsedTime",
    create_graph="hipGraphCreate",
    destroy_graph="hipGraphDestroy",
    instantiate="hipGraphInstantiateWithFlags",
    destroy_instance="hipGraphExecDestroy",
    launch_graph="hipGraphLaunch",
)


def find_device(number: int) -> Properties:
    library()
    try:
        count = call("hipGetDeviceCount")
    except RuntimeError as error:
        raise RuntimeError(
            f"no AMD GPU can be used here: {error}. It takes the amdgpu driver, and access to /dev/kfd and /dev/dri"
        ) from None
    if not 0 <= number < count:
        raise ValueError(f"there is no GPU number {number}; this machine has {count}")
    return call("hipGetDevicePropertiesR0600", number)
