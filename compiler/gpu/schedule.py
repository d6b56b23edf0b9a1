"""Schedules a graph for any GPU: chooses the portable kernels, and aligns their operands to 16-byte chunks.

CUDA's subclass replaces the GEMM and attention kernels. ROCm's replaces only their multipliers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from compiler.codegen.direct_convolution import DirectConvolution, direct_convolution
from compiler.codegen.epilogue import Epilogue
from compiler.codegen.gemm_layout import (
    GemmBatches,
    block_diagonal_weights,
    groups_to_merge,
    window_origins,
    zero_padded,
)
from compiler.codegen.kernel import Address, Kernel, Size
from compiler.codegen.operands import Workers
from compiler.codegen.schedule import EpilogueParts, JobKernel, Launch, Schedule, epilogue_of, view_of
from compiler.dtypes import FLOAT16, FLOAT32, FLOATS, HALVES, INT8, QUANTISED_DTYPE, UINT8
from compiler.gpu import gemm
from compiler.gpu.attention import BLOCK_QUERIES, TiledAttention
from compiler.gpu.cache_attention import CacheTile, portable_tile
from compiler.gpu.cache_operands import CacheOperands
from compiler.gpu.cache_positions import CachePositions
from compiler.gpu.cache_rows import MAX_ROW_PRODUCTS, TYPICAL_STEP, RowCacheAttention
from compiler.gpu.cache_write_fusion import MappedCacheWrite, find_mapped_writes
from compiler.gpu.depthwise import depthwise_candidates, fits_strips
from compiler.gpu.gemm_operands import GemmOperands, Im2colTable
from compiler.gpu.gemv_plan import choose_gemv_tile, gemv_kernel
from compiler.gpu.horizontal_fusion import fuse_horizontally
from compiler.gpu.machine import CHUNK
from compiler.gpu.packed_plan import PackedProduct
from compiler.gpu.padding import pad_kernel
from compiler.gpu.product_fusion import FusedProduct, find_fused_products
from compiler.gpu.register_multiplier import RegisterMultiplier
from compiler.gpu.serpentine import alternate_directions
from compiler.gpu.small_products import is_small_product, small_product_kernel
from compiler.gpu.split_kv import ROW_WARPS, TILED_WARPS, MergeSplits, as_cached_attention, count_splits
from compiler.gpu.thread_per_job import MAX_THREADS, SMALL_THREADS, THREADS, ThreadPerJob
from compiler.gpu.tuning_budget import drop_rare_candidates
from compiler.gpu.unpacking import GROUP, DenseColumns, PackedColumns, WeightColumns
from compiler.gpu.warp_multiplier import BLOCK_COLUMNS, WarpMultiplier
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value, merge_origins
from compiler.graph.primitives import Attention, CachedAttention, Conv, PackedMatMul, Pool, Shape
from compiler.graph.view import View, coalesce_axes
from compiler.target import Target

MAX_PLAIN_ROWS = 4  # up to here, a packed product in float32 is as fast without matrix instructions, and more exact


class Fusion(NamedTuple):
    product: FusedProduct
    kernels: Callable[[], Sequence[Kernel]]  # also schedules any copies that they need


class GpuSchedule(Schedule):
    def __init__(self, target: Target, warp: int) -> None:
        super().__init__(target)
        self.workers = Workers(
            8, has_masked_access=False, team=MAX_THREADS, job_size=1, saturating_jobs=512 * target.processors, warp=warp
        )

    def plan(self, graph: Graph) -> None:
        producers = find_mapped_writes(graph)
        fusions = {each.product.last: each for each in map(self._fuse, self._products(graph)) if each}
        absorbed = {*producers.values(), *(node for each in fusions.values() for node in each.product.absorbed)}
        for node in graph.nodes:
            if producer := producers.get(node):
                kernel = self.parallelise(MappedCacheWrite.of(producer, node, self.workers))
                self.launches.append(
                    Launch(kernel, "cache write", replace(node, origins=merge_origins(producer, node)))
                )
            elif fusion := fusions.get(node):
                self._node = fusion.product.node
                self.launch(fusion.kernels(), self._node)
            elif node not in absorbed:
                self.add(node)
        launches = drop_rare_candidates(fuse_horizontally(self.launches, self.workers.warp))
        self.launches = alternate_directions(launches)

    def _products(self, graph: Graph) -> list[FusedProduct]:
        return find_fused_products(graph)

    def _fuse(self, fused: FusedProduct) -> Fusion | None:
        """Returns as much of the product as one kernel can compute, or None to schedule its nodes one by one."""
        node, dtype = fused.last, self._operand_type(fused.last)
        x, is_narrow = node.inputs[0], isinstance(node.op, PackedMatMul) or node.inputs[1].dtype in HALVES
        if isinstance(node.op, Conv) or x.size > x.shape[-1] or not is_narrow:
            return None
        multiplier = self._vector_multiplier(dtype) if dtype in HALVES else None
        if not multiplier:
            multiplier, dtype = RegisterMultiplier(self.workers.warp), FLOAT32
        columns, depth = node.output.shape[-1], x.size + -x.size % GROUP
        weights = [self._weight_columns(each, depth, multiplier.width) for each in fused.products]
        if not (tile := choose_gemv_tile(weights, columns, depth, multiplier, dtype, self.target.processors)):
            return None

        def kernels() -> list[Kernel]:
            row = fused.row() if fused.prologue else (Formula.copy(FLOAT32), [self._in_groups(view_of(x)).axes(1, 2)])
            return [gemv_kernel(tile, row, weights, fused.epilogue())]

        return Fusion(fused, kernels)

    def _weight_columns(self, node: Node, depth: int, run_length: int) -> WeightColumns:
        if isinstance(node.op, PackedMatMul):
            return PackedColumns.of(self.packed_weights(node), depth)
        assert node.inputs[1].data is not None
        weights = View.of(zero_padded(node.inputs[1].data.T, -1, run_length))
        return DenseColumns(Address(weights), Size(weights.shape[1]), run_length)

    def parallelise(self, body: JobKernel) -> Kernel:
        team = getattr(body, "team", 1)
        usual = SMALL_THREADS if body.jobs.number < self.workers.saturating_jobs else THREADS
        return ThreadPerJob.of(body, team if team > self.workers.warp else usual)

    def product_kernels(self, node: Node) -> Sequence[Kernel]:
        if isinstance(node.op, CachedAttention):
            return [self._cached_attention(node, node.op)]  # autotuning would time an empty cache
        if isinstance(node.op, Attention):
            dtype = self._operand_type(node)
            q, v = (self._in_chunks(view_of(node.inputs[i]), dtype) for i in (0, 2))
            operands = q, self._depth_last(node.inputs[1], dtype), v
            if whole_cache := as_cached_attention(node, operands, self.target.processors):
                return self.product_kernels(whole_cache)
            return self._attention(node, operands)
        if isinstance(node.op, PackedMatMul):
            return self._packed_matmul(node)
        if isinstance(node.op, Conv):
            return self._convolution(node, node.op)
        if is_small_product(node):
            return [self.parallelise(small_product_kernel(node, self.workers))]
        return self._matmul(node)

    def padded_copy(self, source: View, dtype: np.dtype, shape: Shape, starts: Sequence[int] | None = None) -> View:
        if shape == source.shape:
            return super().padded_copy(source, dtype, shape)
        result = View.dense(shape, dtype)
        kernel = pad_kernel(source, result, starts or [0] * len(shape), self.workers)
        self.launches.append(Launch(self.parallelise(kernel), "copy", self._node))
        return result

    def _sliding_window_kernels(self, node: Node, op: Pool | Conv) -> Sequence[Kernel]:
        if not fits_strips(op.window):
            return super()._sliding_window_kernels(node, op)
        return [*map(self.parallelise, depthwise_candidates(*self._sliding_window_arguments(node, op)))]

    def _multiplier(self, dtype: np.dtype) -> WarpMultiplier:
        return WarpMultiplier(self.workers.warp)

    def _matrix_multiplier(self, dtype: np.dtype) -> RegisterMultiplier | None:
        """Returns the packed product's matrix instruction for operands of this type, if the target has one."""
        return None

    def _vector_multiplier(self, dtype: np.dtype) -> RegisterMultiplier | None:
        """Returns the same for a GEMV."""
        return self._matrix_multiplier(dtype)

    def _operand_type(self, node: Node) -> np.dtype:
        """Chooses the type to multiply in: 16 bits if either operand has them or the precision asks for them."""
        if node.inputs[0].dtype in (QUANTISED_DTYPE, UINT8):
            return FLOAT16
        if node.needs_float32 or (self.target.is_strict_float32 and node.output.dtype in FLOATS):
            return FLOAT32
        return next((value.dtype for value in node.inputs[:2] if value.dtype in HALVES), self.target.dtype)

    def _in_chunks(self, view: View, dtype: np.dtype) -> View:
        """Returns the view if its last axis is whole, aligned 16-byte chunks of `dtype`, or else a zero-padded copy."""
        return view if _is_in_chunks(view, dtype) else self._chunked_copy(view, dtype)

    def _chunked_copy(self, view: View, dtype: np.dtype) -> View:
        length = view.shape[-1]
        return self.padded_copy(view, dtype, (*view.shape[:-1], length + -length % (CHUNK // dtype.itemsize)))

    def _depth_last(self, matrices: Value, dtype: np.dtype) -> View:
        if matrices.data is None:
            return self._in_chunks(view_of(matrices).move_last(-2), dtype)
        return View.of(_packed(matrices.data.swapaxes(-1, -2), dtype))

    def _matmul(self, node: Node) -> Sequence[Kernel]:
        (left, right), dtype = node.inputs, self._operand_type(node)
        a, b = self._in_chunks(view_of(left), dtype), self._depth_last(right, dtype)
        batches = GemmBatches.of_matmul(a, b.axes(None, -2), node.output.shape)
        runs = coalesce_axes(batches.rows.shape, [batches.rows.strides])
        rows = replace(batches.rows, shape=tuple(size for size, _ in runs), strides=tuple(s for _, (s,) in runs))
        return self._gemm(node, replace(batches, rows=rows), None, b)

    def _in_groups(self, view: View) -> View:
        """Returns the view as a matrix whose rows are whole, aligned groups. That may take a zero-padded copy."""
        rows, depth = view.matrix_shape
        matrix = view.reshape((rows, depth))
        if not matrix or matrix.strides[1] != 1 or math.gcd(matrix.offset, matrix.strides[0], depth) % GROUP:
            depth += -depth % GROUP
            matrix = self.padded_copy(view, view.dtype, (*view.shape[:-1], depth)).reshape((rows, depth))
        assert matrix
        return matrix

    def _packed_matmul(self, node: Node) -> Sequence[Kernel]:
        inputs, dtype = self._in_groups(view_of(node.inputs[0])), self._operand_type(node)
        (rows, depth), columns = inputs.shape, node.output.shape[-1]
        multiplier = self._matrix_multiplier(dtype) if dtype in HALVES or rows > MAX_PLAIN_ROWS else None
        if not multiplier:
            multiplier, dtype = RegisterMultiplier(self.workers.warp), FLOAT32
        product = PackedProduct(rows, columns, depth, PackedColumns.of(self.packed_weights(node), depth))
        tiles = product.rank_tiles(multiplier, dtype, self.target.processors)
        return product.kernels(tiles, inputs, *self._epilogue(epilogue_of(node), columns))

    def _convolution(self, node: Node, op: Conv) -> Sequence[Kernel]:
        return self._implicit_gemm(node, op, groups_to_merge(BLOCK_COLUMNS, node.output.shape[1], op.groups))

    def _implicit_gemm(self, node: Node, op: Conv, merged: int) -> Sequence[Kernel]:
        """Plans a convolution as an implicit GEMM, treating each `merged` groups as one."""
        image, dtype, groups = view_of(node.inputs[0]).move_last(1), self._operand_type(node), op.groups // merged
        assert node.inputs[1].data is not None
        weights = block_diagonal_weights(node.inputs[1].data, op.groups, merged)
        grouped = image.reshape((*image.shape[:-1], groups, weights.shape[1]))
        assert grouped  # splitting one axis never needs a copy
        grouped = self._in_chunks(grouped, dtype)
        image = replace(
            grouped.axes(None, -2), shape=(*image.shape[:-1], grouped.shape[-1]), strides=(*grouped.strides[:-2], 1)
        )
        b = View.of(_packed(np.moveaxis(weights, 1, -1), dtype).reshape(groups, len(weights) // groups, -1))
        corners = window_origins(image, node.output.shape[2:], op.window.strides)
        batches = GemmBatches.of_groups(corners, groups, grouped.strides[-2], b.strides[0], b.shape[1])
        return self._gemm(
            node, batches, Im2colTable.over(image, op.window), b, self._direct_fallback(node, has_filler=merged > 1)
        )

    def _direct_fallback(self, node: Node, has_filler: bool) -> DirectConvolution | None:
        """Returns the direct-convolution fallback if a pass or the kernel (`has_filler`) adds zeros to the weights."""
        assert isinstance(node.op, Conv)
        needs_one = has_filler or node.op.real_taps
        return direct_convolution(node, view_of(node.inputs[0]).move_last(1)) if needs_one else None

    def _epilogue(self, parts: EpilogueParts, columns: int) -> tuple[Epilogue, int]:
        """Returns the epilogue and its widest vector, for GEMMs with this many columns."""
        formula, views = parts
        lanes = math.gcd(self.workers.lanes_for(views), columns, CHUNK // views[-1].dtype.itemsize)
        return Epilogue.of(formula, views[:-1], views[-1]), lanes

    def _gemm(
        self,
        node: Node,
        batches: GemmBatches,
        im2col: Im2colTable | None,
        b: View,
        direct: DirectConvolution | None = None,
    ) -> Sequence[Kernel]:
        rows, columns, count = batches.rows.size, b.shape[-2], len(batches.table)
        (epilogue, lanes), multiplier = self._epilogue(epilogue_of(node), columns), self._multiplier(b.dtype)
        operands, zeros = (
            GemmOperands.of(batches, im2col, b),
            Address(View.of(np.zeros(CHUNK // b.dtype.itemsize, b.dtype))),
        )

        def kernel(tile: gemm.Tile) -> gemm.TiledGemm:
            row_tiles, column_tiles = -(-rows // tile.rows), -(-columns // tile.columns)
            return gemm.TiledGemm(
                tile=tile,
                multiplier=multiplier,
                operands=operands,
                zeros=zeros,
                row_tiles=Size(row_tiles),
                column_tiles=Size(column_tiles),
                tiles=Size(count * row_tiles * column_tiles),
                epilogue=epilogue,
                rows=Size(rows),
                columns=Size(columns),
                lanes=min(lanes, multiplier.run),
                ragged=columns % tile.columns != 0,
                direct=direct,
            )

        return [*map(kernel, gemm.rank_tiles(rows, columns, count, self.target.processors))]

    def _attention(self, node: Node, operands: Sequence[View]) -> Sequence[Kernel]:
        multiplier = self._multiplier(operands[0].dtype)
        return TiledAttention.candidates(node, operands, [BLOCK_QUERIES], self.workers, multiplier=multiplier)

    def _cached_attention(self, node: Node, op: CachedAttention) -> Kernel:
        """Schedules attention over a cache, which is never copied. If the keys are split, returns their merge."""
        (q, k, v), output = map(view_of, node.inputs[:3]), view_of(node.output)
        (batch, kv_heads, capacity, depth), positions = k.shape, CachePositions.of(node, op)
        queries, tile = q.size // (batch * kv_heads * depth), None
        may_round = k.dtype == FLOAT32 or not (node.needs_float32 or self.target.is_strict_float32)
        keys = min(capacity, op.window + q.shape[2] - 1) if op.window and op.is_causal else capacity
        is_small = q.size * keys <= MAX_ROW_PRODUCTS * self.target.processors and q.shape[2] == 1
        if may_round and not is_small and _is_in_chunks(k, k.dtype) and _is_in_chunks(v, k.dtype):
            tile = self._cache_tile(k.dtype, depth, queries, batch * kv_heads)
        warps, step = (-(-queries // tile.height) * tile.warps, tile.step) if tile else (queries, TYPICAL_STEP)
        most_warps = self.target.processors * (TILED_WARPS if tile else ROW_WARPS)
        splits = count_splits(batch * kv_heads * warps, -(-keys // step), most_warps)
        operands = CacheOperands.of(self._in_chunks(q, k.dtype) if tile else q, k, v, output, splits)
        kernel: Kernel
        if tile:
            kernel = tile.build(op, operands, positions, tile.height)
        else:
            kernel = self.parallelise(RowCacheAttention.of(op, operands, positions, self.workers))
        if splits == 1:
            return kernel
        self.launches.append(Launch(kernel, "attention", node))
        return self.parallelise(MergeSplits.of(op, operands, output, self.workers))

    def _cache_tile(self, dtype: np.dtype, depth: int, queries: int, kv_heads: int) -> CacheTile | None:
        """Chooses a tiled kernel for this many queries of each kv head, counting the kv heads of all sequences."""
        return portable_tile(dtype, depth, queries, self._multiplier(dtype))


def _is_in_chunks(view: View, dtype: np.dtype) -> bool:
    chunk = CHUNK // dtype.itemsize
    aligned = math.gcd(chunk, view.offset, view.shape[-1], *view.strides[:-1]) == chunk
    return view.dtype == dtype and view.strides[-1] == 1 and aligned


def _packed(weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Pads the depth to whole chunks, for inputs of `dtype`. Unsigned bytes are multiplied by signed ones."""
    return np.ascontiguousarray(zero_padded(weights, -1, CHUNK // dtype.itemsize), INT8 if dtype == UINT8 else dtype)
