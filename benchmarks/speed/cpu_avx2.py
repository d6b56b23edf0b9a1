"""Holds the compiler and its peers to AVX2 on a newer processor. onnxruntime has no switch for that."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from compiler.cpu.runtime import describe

ABOVE_AVX2 = ("avx512f", "avxvnni")


def hold_to_avx2(scratch: Path) -> None:
    """Mask CPUID in this process and in all that it starts, or exit if they would still see more than AVX2."""
    if not describe(None, "fp32", 1, 0).has("avx2"):
        sys.exit("--avx2 needs a processor that has AVX2")
    library = scratch / "avx2.so"
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-o", library], check=True)
    os.environ["LD_PRELOAD"] = str(library)
    ctypes.CDLL(str(library))
    if any(map(describe(None, "fp32", 1, 0).has, ABOVE_AVX2)):
        sys.exit(
            "onnxruntime cannot be held to AVX2 here, since that needs CPUID faulting (cpuid_fault in /proc/cpuinfo). "
            "Use a machine that has it, or one that has nothing above AVX2."
        )
