"""Runs the tensor-core FlashAttention kernels over a KV cache, and chooses their tile.

A decode step has at most a few queries for each kv head, so its block is a single warp, and the splits of the keys
fill the GPU instead.
"""

from dataclasses import dataclass

import numpy as np

from compiler.cuda import wgmma_attention
from compiler.cuda.attention import WARPS, FlashAttention, attention_heights
from compiler.dtypes import HALVES
from compiler.gpu.cache_attention import CacheAttention, CacheTile
from compiler.target import Target

WARP_QUERIES = 16
MAX_FULL_STEP_DEPTH = 128  # a deeper head takes half as many keys a step, to fit in the 99 KiB that every card allows
MAX_ROW_BYTES = 512  # the queries stay in registers


@dataclass(frozen=True)
class FlashCacheAttention(CacheAttention, FlashAttention):
    @property
    def _warps(self) -> int:
        return min(WARPS, self.height // WARP_QUERIES)

    @property
    def _step(self) -> int:
        return _keys_per_step(self._dtype, self.depth)


@dataclass(frozen=True)
class WgmmaCacheAttention(CacheAttention, wgmma_attention.WgmmaAttention):
    pass


def tensor_core_tile(dtype: np.dtype, depth: int, queries: int, kv_heads: int, target: Target) -> CacheTile | None:
    """Returns the tile for this many queries of each kv head, or None if these kernels cannot take such heads."""
    if depth % (16 if depth <= MAX_FULL_STEP_DEPTH else 32) or depth * dtype.itemsize > MAX_ROW_BYTES:
        return None
    step = _keys_per_step(dtype, depth)
    for warps in 1, 2:
        if queries <= warps * WARP_QUERIES:
            return CacheTile(FlashCacheAttention.of, warps * WARP_QUERIES, warps, step)
    height = min(attention_heights(depth, queries * kv_heads, target.processors)[0], queries + -queries % 64)
    if target.arch == "sm_90a" and dtype in HALVES and depth == wgmma_attention.DEPTH:
        return CacheTile(WgmmaCacheAttention.of, height, height // WARP_QUERIES, step)
    return CacheTile(FlashCacheAttention.of, height, WARPS, step)


def _keys_per_step(dtype: np.dtype, depth: int) -> int:
    return FlashAttention.keys_per_step(dtype) // (1 if depth <= MAX_FULL_STEP_DEPTH else 2)
