"""Where NVIDIA's `ldmatrix` and `mma.sync` keep each element, by the "Warp Level Matrix" chapter of the PTX manual.

Lane 4g + t is thread t of group g. Each argument has a row of bytes for each lane, and the last receives the result.
"""

import math
from functools import cache, partial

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


@cache
def _places(count, formula):
    """Apply the manual's formula for the row and column of element i of thread t in group g, to every element."""
    rows, columns = np.broadcast_arrays(*formula(*np.divmod(np.arange(32)[:, None], 4), np.arange(count)))
    shape = rows.max() + 1, columns.max() + 1
    assert math.prod(shape) == len({*zip(rows.flat, columns.flat, strict=True)}) == 32 * count
    return shape, (rows, columns)


def multiply_by_formulas(a, b, c, d, types, formulas):
    matrices = []
    for registers, dtype, (count, formula) in zip((a, b, c), types, formulas, strict=True):
        shape, places = _places(count, formula)
        matrices.append(np.empty(shape))
        matrices[-1][places] = registers.view(dtype)[:, :count]
    with np.errstate(all="ignore"):
        d.view(dtype)[:, :count] = (matrices[0] @ matrices[1] + matrices[2])[places]


BYTES = np.uint8, np.int8, np.int32
SUMS_OF_16_ROWS = 4, lambda g, t, i: (g + 8 * (i >= 2), 2 * t + (i & 1))
FORMULAS = {
    "m16n8k8.f32.f16.f16.f32": (
        (np.float16, np.float16, np.float32),
        (4, lambda g, t, i: (g + 8 * (i >= 2), 2 * t + (i & 1))),
        (2, lambda g, t, i: (2 * t + i, g)),
        SUMS_OF_16_ROWS,
    ),
    "m8n8k16.s32.u8.s8.s32": (
        BYTES,
        (4, lambda g, t, i: (g, 4 * t + i)),
        (4, lambda g, t, i: (4 * t + i, g)),
        (2, lambda g, t, i: (g, 2 * t + i)),
    ),
    "m16n8k32.s32.u8.s8.s32": (
        BYTES,
        (16, lambda g, t, i: (g + 8 * (i % 8 >= 4), 4 * t + (i & 3) + 16 * (i >= 8))),
        (8, lambda g, t, i: (4 * t + (i & 3) + 16 * (i >= 4), g)),
        SUMS_OF_16_ROWS,
    ),
}
PTX_LAYOUTS = {
    "ldmatrix": partial(load_matrices, transposed=False),
    "ldmatrix.trans": partial(load_matrices, transposed=True),
    "mma.m16n8k8.f32.tf32.tf32.f32": partial(multiply, dtype=np.float32),
    "mma.m16n8k16.f32.f16.f16.f32": partial(multiply, dtype=np.float16),
    "mma.m16n8k16.f32.bf16.bf16.f32": partial(multiply, dtype=bfloat16),
    **{
        f"mma.{name}": partial(multiply_by_formulas, types=types, formulas=formulas)
        for name, (types, *formulas) in FORMULAS.items()
    },
}
