"""Lists the CPU architectures that `arch` can name, and finds out what this machine's processor can run."""

import ctypes
import platform
import sys

import llvmlite.binding as llvm

AVX2 = "+avx,+avx2,+bmi2,+f16c,+fma"
X86_LEVELS = {"x86-64-v3": AVX2, "x86-64-v4": f"{AVX2},+avx512bw,+avx512dq,+avx512f,+avx512vl"}
ARM_LEVELS = {
    "armv8-a": "+neon",
    "armv8-a+dotprod": "+dotprod,+lse,+neon",
    "armv8-a+i8mm": "+dotprod,+i8mm,+lse,+neon",
}
# LLVM reports no feature of an Arm Mac, and no dot products on Linux, so the operating system is asked.
AT_HWCAP, AT_HWCAP2 = 16, 26
LINUX_BITS = {"lse": (AT_HWCAP, 8), "dotprod": (AT_HWCAP, 20), "i8mm": (AT_HWCAP2, 13)}
MACOS_NAMES = {"lse": "FEAT_LSE", "dotprod": "FEAT_DotProd", "i8mm": "FEAT_I8MM"}


def architecture(name: str | None) -> tuple[str, str]:
    """Returns the name and LLVM's feature string of this architecture, or without a name of this machine's.

    An Arm processor gets the highest level that it can run. Its own name would let LLVM use whatever that model can
    have, even if a hypervisor has switched it off.
    """
    levels = X86_LEVELS | ARM_LEVELS
    if name is None and not _is_arm():
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    if name is None:
        name = next(level for level in reversed(ARM_LEVELS) if not missing_features(ARM_LEVELS[level]))
    if name not in levels:
        raise ValueError(f"there is no CPU architecture {name!r}; there are {', '.join(levels)}")
    return name, levels[name]


def missing_features(features: str) -> list[str]:
    """Returns what this machine's processor lacks of one of LLVM's feature strings."""
    host = _arm_features() if _is_arm() else llvm.get_host_cpu_features()
    return [each[1:] for each in features.split(",") if each.startswith("+") and not host.get(each[1:])]


def _is_arm() -> bool:
    return platform.machine() in ("aarch64", "arm64")


def _arm_features() -> dict[str, bool]:
    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":
        found = {feature: _sysctl(libc, f"hw.optional.arm.{name}") for feature, name in MACOS_NAMES.items()}
    else:
        found = {name: libc.getauxval(ctypes.c_ulong(word)) >> bit & 1 for name, (word, bit) in LINUX_BITS.items()}
    return {"neon": True} | {feature: bool(value) for feature, value in found.items()}


def _sysctl(libc: ctypes.CDLL, name: str) -> int:
    """Returns 0 for a name that this macOS does not know."""
    value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    libc.sysctlbyname(name.encode(), ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return value.value
