"""Prints, as JSON, the GPUs that CUDA's driver shows this process, in its order. It needs only the standard library."""

import ctypes
import json
import uuid
from typing import Any

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76  # of the enumeration CUdevice_attribute
NO_DEVICE = 100  # a CUresult


def probe() -> dict[str, Any]:
    driver = ctypes.CDLL("libcuda.so.1")

    def check(status: int) -> None:
        if status:
            driver.cuGetErrorName(status, ctypes.byref(name := ctypes.c_char_p()))
            raise OSError(name.value.decode() if name.value else f"error {status}")

    def ask(function: Any, *arguments: int) -> int:
        check(function(ctypes.byref(answer := ctypes.c_int()), *arguments))
        return answer.value

    def describe(device: int) -> dict[str, str]:
        check(driver.cuDeviceGetUuid_v2(octets := ctypes.create_string_buffer(16), device))  # a MIG instance's own
        major, minor = (
            ask(driver.cuDeviceGetAttribute, name, device)
            for name in (COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR)
        )
        return {"uuid": str(uuid.UUID(bytes=octets.raw)), "arch": f"sm_{major}{minor}"}

    version = ask(driver.cuDriverGetVersion)
    cuda = f"{version // 1000}.{version % 1000 // 10}"
    if version < 11040:
        raise OSError(f"the driver supports CUDA {cuda}, which is too old: update it to release 525 or later")
    if (status := driver.cuInit(0)) == NO_DEVICE:
        return {"cuda": cuda, "gpus": []}
    check(status)
    return {"cuda": cuda, "gpus": [describe(ask(driver.cuDeviceGet, i)) for i in range(ask(driver.cuDeviceGetCount))]}


if __name__ == "__main__":
    try:
        print(json.dumps(probe()))
    except OSError as error:
        raise SystemExit(str(error)) from None
