"""Decides which float products take the scaled GEMM, and in which arithmetic, and sets up its kernel."""

import operator
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.gemm_layout import zero_padded
from compiler.codegen.kernel import Address, OutputAddress, Size
from compiler.cpu.block_floating_point import BlockFloatingPoint
from compiler.cpu.block_scaling import BLOCK, GRAIN, ScaledArithmetic, ScaledWeights, scale_weights
from compiler.cpu.fast_inner_product import FastInnerProduct
from compiler.cpu.gemm import MAX_BLOCK_ROWS, LeftOperand, RightOperand, Runs, gemm_kernel
from compiler.cpu.microkernel import depth_step
from compiler.cpu.scaled_gemm import ScaledGemm, record_size
from compiler.dtypes import FLOAT32
from compiler.graph.view import View
from compiler.target import Target

MAX_DEPTH = 1 << 14  # which bounds a thread's records
MOST_PREFETCHERS = 16  # so many take two cache lines each for a GRAIN. More prefetches than needed slow the tile


class ScaledGemmPlanner:
    def __init__(self, target: Target) -> None:
        self._target, self._arithmetic = target, _arithmetic(target)
        self._weights: dict[Hashable, ScaledWeights | None] = {}  # each step of a recurrence reads the same

    def kernel(self, a: LeftOperand, weights: np.ndarray, key: Hashable, epilogue: Epilogue) -> ScaledGemm | None:
        """`weights` are [tap, step of its depth, column], and `key` names them. None unless it is faster and safe."""
        rows, (_, length, columns), threads = a.batches.rows.size, weights.shape, self._target.processors
        arithmetic = self._arithmetic
        if not arithmetic or a.batches.rows.dtype != FLOAT32 or self.cost(rows, *weights.shape) == 1:
            return None
        tile = arithmetic.tile(rows, columns, self._target)
        runs = Runs.of(a, depth_step(arithmetic.dtype), GRAIN, BLOCK, pass_words=BLOCK)
        if (key := (key, weights.shape, tile.width)) not in self._weights:
            matrix = zero_padded(weights, 1, GRAIN).reshape(-1, columns)
            self._weights[key] = scale_weights(matrix, runs.table[:, 1].tolist(), arithmetic, tile)
        if not (scaled := self._weights[key]):
            return None
        if not a.fusion:  # a block is read all at once
            a = replace(a, lead=a.lead + min(rows, MAX_BLOCK_ROWS))
        b = RightOperand(tile, scaled.panels, True, columns, most_prefetchers=MOST_PREFETCHERS)
        gemm = gemm_kernel(a, b, epilogue, threads, runs)
        tiles = -(-gemm.block_rows.number // tile.height)
        records = View.dense((threads, len(runs.table), tiles, record_size(tile, arithmetic.dtype)), arithmetic.dtype)
        return ScaledGemm(
            **vars(gemm),
            arithmetic=arithmetic,
            ragged=length % GRAIN != 0,
            factors=Address(scaled.factors),
            blocks=Address(scaled.blocks),
            records=OutputAddress(records),
            block_tiles=Size(tiles),
        )

    def cost(self, rows: int, taps: int, length: int, columns: int) -> float:
        """Returns the likely time of a float product of this size, against that of plain multiply-adds."""
        if not self._arithmetic or taps * length > MAX_DEPTH:
            return 1
        is_large = all(map(operator.ge, (rows, length, columns), self._arithmetic.smallest))
        return self._arithmetic.cost if is_large else 1


def _arithmetic(target: Target) -> ScaledArithmetic | None:
    if not target.scale_products or target.shares_weights:
        return None
    if BlockFloatingPoint.suits(target):
        return BlockFloatingPoint()
    return FastInnerProduct() if FastInnerProduct.suits(target) else None
