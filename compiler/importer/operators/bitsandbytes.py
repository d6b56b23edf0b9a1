"""Lowers MatMulBnb4, whose 4-bit weights are codes of a table. No kernel reads those, so they are expanded."""

import numpy as np

from compiler.dtypes import FLOAT32, UINT8
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, require, require_choice
from compiler.importer.operators.products import matmul
from compiler.importer.registry import MICROSOFT, operator

FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
NF4 = [  # QLoRA's quantiles of the normal distribution
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]


@operator("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    /,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # concerns gradients alone
    transB: int = 1,
) -> Value:
    """Multiply by weights of [N, K], in blocks of the flattened matrix. A byte's high half comes first."""
    if not transB:
        raise NotImplementedError("transB=0")
    require_choice("quant_type", quant_type, (0, 1))
    fits = min(K, N, block_size) > 0 and packed.size == -(-N * K // 2) and scales.size == -(-N * K // block_size)
    require(fits and packed.dtype == UINT8, f"its weights and scales are not {N} by {K} in blocks of {block_size}")
    pairs = b.known(packed, "matrix").ravel()
    codes = np.stack([pairs >> 4, pairs & 15], axis=1).ravel()[: N * K]
    factors = b.known(scales, "scale").astype(FLOAT32).repeat(min(block_size, N * K))[: N * K]
    weights = (np.array((FP4, NF4)[quant_type], FLOAT32)[codes] * factors).astype(x.dtype).reshape(N, K)
    return matmul(b, x, Value.of(weights.T))
