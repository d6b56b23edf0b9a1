"""Defines the element types of tensors, and the types in which kernels compute with them.

ml_dtypes can take a second to import, so nothing that a cached program needs may import this module.
"""

import ml_dtypes
import numpy as np

BOOL = np.dtype(np.bool_)
INT4 = np.dtype(ml_dtypes.int4)
UINT4 = np.dtype(ml_dtypes.uint4)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
UINT32 = np.dtype(np.uint32)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

QUANTISED_DTYPE = INT16  # the operands of integer products: 8-bit values minus their zero point, so within ±255

HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
NIBBLES = (INT4, UINT4)  # as in NumPy, each takes the low half of a byte. Only packed weights have two in one
SUPPORTED = (BOOL, *NIBBLES, *INTEGERS, *FLOATS)
_COMPUTE_DTYPES: dict[np.dtype, np.dtype] = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32, INT4: INT8, UINT4: UINT8}


def compute_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type of arithmetic on `dtype`. The 16-bit floats and the 4-bit integers are only for storage."""
    return _COMPUTE_DTYPES.get(dtype, dtype)


def accumulator_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type in which a matrix product, convolution or pool sums operands of this type."""
    return INT32 if dtype in (QUANTISED_DTYPE, UINT8) else FLOAT32


def reduction_identity(operation: str, dtype: np.dtype) -> float:
    """Return the value that a reduction by `add`, `mul`, `max` or `min` starts from."""
    if operation in ("add", "mul"):
        return int(operation == "mul")
    lowest: float
    highest: float
    if dtype in FLOATS:
        lowest, highest = -np.inf, np.inf
    elif dtype == BOOL:
        lowest, highest = False, True
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return lowest if operation == "max" else highest
