"""Runs the tensor-core FlashAttention kernels over a KV cache, and chooses their tile.

A decode step has at most a few queries for each kv head, so its block is a single warp, and the splits of the keys
fill the GPU instead.
"""

from dataclasses import dataclass

import numpy as np

from compiler.cuda import turing, wgmma_attention
from compiler.cuda.attention import WARP_QUERIES, WARPS, FlashAttention, attention_heights
from compiler.dtypes import HALVES
from compiler.gpu.cache_attention import CacheAttention, CacheTile
from compiler.target import Target

MAX_FULL_STEP_DEPTH = 128  # a deeper head takes half as many keys a step, to fit in the 99 KiB of sm_86 and sm_89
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


@dataclass(frozen=True)
class TuringCacheAttention(CacheAttention, turing.TuringAttention):
    pass


def tensor_core_tile(dtype: np.dtype, depth: int, queries: int, kv_heads: int, target: Target) -> CacheTile | None:
    """Returns the tile for this many queries of each kv head, or None if these kernels cannot take such heads."""
    if depth % (16 if depth <= MAX_FULL_STEP_DEPTH else 32) or depth * dtype.itemsize > MAX_ROW_BYTES:
        return None
    highest = min(attention_heights(depth, queries * kv_heads, target.processors)[0], queries + -queries % 64)
    height = next((low for low in (WARP_QUERIES, 2 * WARP_QUERIES) if queries <= low), highest)
    warps, step = min(WARPS, height // WARP_QUERIES), _keys_per_step(dtype, depth)
    if target.arch == turing.ARCH:
        step = turing.keys_per_step(depth, warps)
        return CacheTile(TuringCacheAttention.of, height, warps, step) if depth <= turing.MAX_DEPTH else None
    if target.arch == "sm_90a" and dtype in HALVES and depth == wgmma_attention.DEPTH and warps == WARPS:
        return CacheTile(WgmmaCacheAttention.of, height, height // WARP_QUERIES, step)
    return CacheTile(FlashCacheAttention.of, height, warps, step)


def _keys_per_step(dtype: np.dtype, depth: int) -> int:
    return FlashAttention.keys_per_step(dtype) // (1 if depth <= MAX_FULL_STEP_DEPTH else 2)
