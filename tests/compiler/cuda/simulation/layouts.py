"""Where NVIDIA's `ldmatrix` and `mma.sync` keep each element, by the "Warp Level Matrix" chapter of the PTX manual.

Lane 4g + t is thread t of group g. Each argument has a row of bytes for each lane, and the last receives the result.
"""

from functools import partial

import numpy as np
from ml_dtypes import bfloat16

TF32_BITS = 0xFFFFE000  # the tensor cores ignore the rest


def load_matrices(rows, _, __, results, transposed):
    """Lane 8i + r has read row r of the i-th matrix. A lane receives elements 2t and 2t + 1 of each one's row g."""
    matrices = rows.view(np.uint16)[:, :8].reshape(4, 8, 8)
    matrices = matrices.swapaxes(1, 2) if transposed else matrices
    results.view(np.uint16)[:, :8] = matrices.reshape(4, 32, 2).swapaxes(0, 1).reshape(32, 8)


def multiply(a, b, c, d, dtype):
    """A's registers hold rows g and g + 8 of the first half of the depth, then of the second. B's hold column g."""
    a, b = (
        x.view(np.uint32)[:, :count] & (TF32_BITS if dtype == np.float32 else 0xFFFFFFFF)
        for x, count in ((a, 4), (b, 2))
    )
    left = np.einsum("gthre->rghte", a.view(dtype).astype(np.float32).reshape(8, 4, 2, 2, -1)).reshape(16, -1)
    right = np.einsum("gthe->hteg", b.view(dtype).astype(np.float32).reshape(8, 4, 2, -1)).reshape(-1, 8)
    with np.errstate(all="ignore"):
        sums = np.einsum("rgte->gtre", (left @ right).reshape(2, 8, 4, 2)).reshape(32, 4)
        d.view(np.float32)[:, :4] = sums + c.view(np.float32)[:, :4]


PTX_LAYOUTS = {
    "ldmatrix": partial(load_matrices, transposed=False),
    "ldmatrix.trans": partial(load_matrices, transposed=True),
    **{f"mma.{np.dtype(dtype)}": partial(multiply, dtype=dtype) for dtype in (np.float32, np.float16, bfloat16)},
}
