"""Imports numba-cuda for the rest of the back end, after patching an incompatibility with NumPy."""

import numpy as np

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 overloads it on import, and NumPy 2.5 removed it
    np.row_stack = lambda arrays: np.vstack(arrays)  # type: ignore[attr-defined, assignment, misc, unused-ignore]

from numba import cuda
from numba.cuda import types
from numba.cuda.cudadrv.nvvm import NVVM
from numba.cuda.extending import intrinsic

__all__ = ["NVVM", "cuda", "intrinsic", "types"]
