"""The calls of NVIDIA's driver that running a program needs."""

import ctypes
from importlib.util import find_spec
from typing import Any

from compiler.executable import Tiling

if not find_spec("numba_cuda"):
    raise RuntimeError("the target cuda needs Pacebot's extra `cuda`: in its checkout, run pip install '.[cuda]'")

from cuda.bindings import driver

TENSOR_MAP_BYTES = 128
TENSOR_MAP_TYPES = {"float16": "FLOAT16", "bfloat16": "BFLOAT16", "float32": "TFLOAT32"}  # TF32 rounds as it copies


def call(name: str, *args: Any) -> Any:
    status, *values = getattr(driver, name)(*args)
    if status != driver.CUresult.CUDA_SUCCESS:
        error = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        raise error(f"{name} failed with {status.name}")
    return values[0] if values else None


def find_device(number: int) -> Any:
    try:
        call("cuInit", 0)
    except RuntimeError as error:
        raise RuntimeError(f"no NVIDIA GPU can be used here: {str(error).splitlines()[0]}") from None
    if not 0 <= number < (count := call("cuDeviceGetCount")):
        raise ValueError(f"there is no GPU number {number}; this machine has {count}")
    return call("cuDeviceGet", number)


def attribute(device: Any, name: str) -> int:
    return call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)


def encode_tensor_map(address: int, tiling: Tiling) -> bytes:
    """Boxes land in shared memory with the 128-byte swizzle, and with zeros for what lies outside the tensor."""
    u32, u64 = driver.cuuint32_t, driver.cuuint64_t
    dtype = getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{TENSOR_MAP_TYPES[tiling.dtype]}")
    tensor = dtype, len(tiling.sizes), address, [*map(u64, tiling.sizes)], [*map(u64, tiling.strides)]
    manner = (
        [*map(u32, (1, *tiling.steps, 1))],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if tiling.steps:
        corners = list(tiling.lower_corner), list(tiling.upper_corner)
        encoded = call("cuTensorMapEncodeIm2col", *tensor, *corners, *tiling.box, *manner)
    else:
        encoded = call("cuTensorMapEncodeTiled", *tensor, [*map(u32, tiling.box)], *manner)
    return ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES)
