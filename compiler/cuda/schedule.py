"""Schedules a graph for an NVIDIA GPU: replaces the portable GEMM and attention kernels with tensor-core ones.

On Hopper, a product with constant weights uses WGMMA if TMA can read its input. Other products use `mma.sync`.
Turing's takes neither float32 nor bfloat16, so those keep the portable kernels, which multiply in float32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from compiler.codegen.direct_convolution import DirectConvolution
from compiler.codegen.gemm_layout import GemmBatches
from compiler.codegen.kernel import Kernel, Size
from compiler.codegen.schedule import EpilogueParts, epilogue_of, view_of
from compiler.cuda import tiles, turing, wgmma_attention
from compiler.cuda.attention import FlashAttention, attention_heights
from compiler.cuda.cache_attention import tensor_core_tile
from compiler.cuda.channel_map import ChannelMap
from compiler.cuda.fragments import FragmentEpilogue
from compiler.cuda.mma import MmaGemm
from compiler.cuda.mma_multiplier import DiagonalMultiplier, MmaMultiplier
from compiler.cuda.pointwise_fusion import PointwiseFusion, channel_axis, source_of
from compiler.cuda.ptx import WARP
from compiler.cuda.statistics_fusion import StatisticsFusion
from compiler.cuda.wgmma_plan import (
    WgmmaOperands,
    back_to_back_candidates,
    fits_tma_im2col,
    is_tma_readable,
    merge_groups,
    prologue_candidates,
    space_to_depth,
    unpacking_candidates,
    wgmma_candidates,
)
from compiler.dtypes import FLOAT32, HALVES, UINT8
from compiler.gpu.cache_attention import CacheTile
from compiler.gpu.gemm_operands import GemmOperands, Im2colTable
from compiler.gpu.machine import CHUNK
from compiler.gpu.product_fusion import FusedProduct
from compiler.gpu.register_multiplier import RegisterMultiplier
from compiler.gpu.schedule import Fusion, GpuSchedule
from compiler.gpu.unpacking import PackedColumns
from compiler.graph.graph import Graph, Node
from compiler.graph.primitives import Conv, PackedMatMul, Window
from compiler.graph.view import View
from compiler.target import Target

MIN_UNPACKING_ROWS = 65  # with fewer, unpacking packed weights into shared memory takes longer than the product
MIN_TMA_PIXEL_BYTES = 32  # TMA's narrowest row; a pixel with fewer bytes takes just as long


class TargetSchedule(GpuSchedule):
    def __init__(self, target: Target) -> None:
        super().__init__(target, WARP)
        self._is_turing = target.arch == turing.ARCH

    def plan(self, graph: Graph) -> None:
        self._statistics = StatisticsFusion(graph, self._is_wgmma_matmul, self.target.processors)
        super().plan(graph)

    def add(self, node: Node) -> None:
        if kernel := self._statistics.kernels.get(node):
            self.launch([self.parallelise(kernel)], node)
        elif node not in self._statistics.absorbed:
            super().add(node)

    def build(self, kernel: Kernel) -> bytes:
        from compiler.cuda.build import assemble, build_ptx  # imports numba, which is slow

        return assemble(build_ptx(kernel, self.target.arch), self.target.arch)[0]

    def _matrix_multiplier(self, dtype: np.dtype) -> RegisterMultiplier | None:
        kind = turing.TuringMultiplier if self._is_turing else MmaMultiplier
        return kind(WARP) if self._has_mma(dtype) and (dtype != FLOAT32 or self.target.tf32) else None

    def _vector_multiplier(self, dtype: np.dtype) -> RegisterMultiplier | None:
        kind = turing.TuringDiagonalMultiplier if self._is_turing else DiagonalMultiplier
        return kind(WARP) if self._has_mma(dtype) else None

    def _has_mma(self, dtype: np.dtype) -> bool:
        return self.target.matrix_instructions and (dtype in turing.OPERAND_TYPES or not self._is_turing)

    def _operand_type(self, node: Node) -> np.dtype:
        """Keeps bytes for `mma.sync`, except on Hopper, which has WGMMA for them."""
        has_bytes = node.inputs[0].dtype == UINT8 and node.inputs[1].data is not None and self.target.has_int8_matmul
        return UINT8 if has_bytes and self.target.arch != "sm_90a" else super()._operand_type(node)

    def _wgmma_type(self, node: Node) -> np.dtype | None:
        """Returns the left operand's type for the WGMMA kernel, or None if that kernel cannot be used."""
        dtype = UINT8 if node.inputs[0].dtype == UINT8 else self._operand_type(node)
        return dtype if self.target.has_wgmma and (dtype != FLOAT32 or self.target.tf32) else None

    def _is_wgmma_matmul(self, node: Node) -> bool:
        """Says whether WGMMA computes this product of floats, and not a GEMV or another GEMM."""
        return node.is_dense_layer and self._wgmma_type(node) is not None

    def _tma_readable(self, view: View, dtype: np.dtype, as_matrix: bool) -> View:
        """Returns the view if TMA can read it, or else a copy that it can."""
        shape = view.matrix_shape if as_matrix else view.shape
        result = view.reshape(shape)
        if not (result and result.dtype == dtype and is_tma_readable(result)):
            result = self._chunked_copy(view, dtype).narrow(-1, 0, shape[-1]).reshape(shape)
        assert result
        return result

    def _matmul(self, node: Node) -> Sequence[Kernel]:
        right = node.inputs[1]
        if right.data is not None and right.rank == 2 and (dtype := self._wgmma_type(node)) is not None:
            return self._wgmma([self._pointwise_operands(node, dtype)], epilogue_of(node))
        return super()._matmul(node)

    def _products(self, graph: Graph) -> list[FusedProduct]:
        found = super()._products(graph)
        if not self.target.has_wgmma or self.target.shares_weights:
            return found
        return PointwiseFusion(graph, self._wgmma_type, self.target.processors).extend(found)

    def _fuse(self, found: FusedProduct) -> Fusion | None:
        """Adds WGMMA, which takes a second product and followers, or else a channel map."""
        if found.followers:
            return Fusion(found, partial(self._back_to_back, found))
        if found.channel_map:
            return Fusion(found, partial(self._with_prologue, found.channel_map, found.last))
        if fusion := super()._fuse(found):
            return fusion
        node, fused, dtype = found.last, replace(found, prologue=None), self._wgmma_type(found.last)
        if dtype is None or (fused.second and self._wgmma_type(fused.second) != dtype):
            return None
        if isinstance(node.op, PackedMatMul):
            is_worthwhile = dtype in HALVES and node.output.size >= MIN_UNPACKING_ROWS * node.output.shape[-1]
            return Fusion(fused, partial(self._unpacking_wgmma, fused, dtype)) if is_worthwhile else None

        def kernels() -> Sequence[Kernel]:
            return self._wgmma([self._pointwise_operands(each, dtype) for each in fused.products], fused.epilogue())

        return Fusion(fused, kernels) if fused.second else None

    def _back_to_back(self, fused: FusedProduct) -> Sequence[Kernel]:
        dtype, (*between, follower) = self._wgmma_type(fused.last), fused.followers
        assert dtype is not None
        identity = ChannelMap.identity(fused.last.output.dtype)
        handover = ChannelMap.of(between[0], channel_axis(follower)) if between else identity
        return back_to_back_candidates(
            [self._pointwise_operands(each, dtype) for each in fused.products],
            replace(self._results(fused.epilogue()), handover=handover, is_stored=fused.is_stored),
            _weights_by_column(follower),
            self._results(epilogue_of(follower)),
            self.target.processors,
        )

    def _with_prologue(self, prologue: Node, node: Node) -> Sequence[Kernel]:
        a, channel_map = source_of(prologue, node), ChannelMap.of(prologue, channel_axis(node))
        assert a
        results = self._results(epilogue_of(node))
        return prologue_candidates(a, channel_map, _weights_by_column(node), results, self.target.processors)

    def _unpacking_wgmma(self, fused: FusedProduct, dtype: np.dtype) -> Sequence[Kernel]:
        a = self._tma_readable(view_of(fused.last.inputs[0]), dtype, True)
        weights = [PackedColumns.of(self.packed_weights(each), a.shape[1]) for each in fused.products]
        columns, results = fused.last.output.shape[-1], self._results(fused.epilogue())
        return unpacking_candidates(a, weights, columns, results, self.target.processors)

    def _pointwise_operands(self, node: Node, dtype: np.dtype) -> WgmmaOperands:
        """Takes a MatMul of constant weights, or a convolution that `find_fused_products` accepts."""
        if isinstance(node.op, Conv):
            operands = self._tma_convolution(_as_given(node, node.op), dtype)
            assert operands
            return operands
        a = self._tma_readable(view_of(node.inputs[0]), dtype, True)
        return WgmmaOperands(a, _weights_by_column(node)[:, None])

    def _convolution(self, node: Node, op: Conv) -> Sequence[Kernel]:
        if not self._has_mma(self._operand_type(node)):
            return super()._convolution(node, op)
        given, dtype = _as_given(node, op), self._wgmma_type(node)
        if dtype is not None and (operands := self._tma_convolution(given, dtype)):
            # A grouped layer's step reads on into the next group, and space-to-depth reads past the window.
            has_filler = op.groups > 1 or operands.weights.shape[1:] != given.weights.shape[1:]
            return self._wgmma([operands], epilogue_of(node), self._direct_fallback(node, has_filler))
        return self._implicit_gemm(node, op, merged=1)

    def _tma_convolution(self, given: WgmmaOperands, dtype: np.dtype) -> WgmmaOperands | None:
        """Rewrites the convolution into a form that TMA can load, or returns None if there is none."""
        image, window, output_sizes = given.a, given.window, given.output_sizes
        assert window
        if given.groups == 1 and set(window.sizes) == set(window.strides) == {1} and output_sizes == image.shape[1:-1]:
            return WgmmaOperands(self._tma_readable(image, dtype, True), given.weights)
        if len(output_sizes) == 1:  # as an image of one line
            window = Window((1, *window.sizes), (1, *window.strides), (1, *window.dilations), (0, *window.pads))
            image, output_sizes = image.expand((1, *image.shape)).transpose((1, 0, 2, 3)), (1, *output_sizes)
        if len(output_sizes) != 2 or not fits_tma_im2col(image.shape, window, output_sizes):
            return None
        is_thin = given.groups == 1 and image.shape[-1] * dtype.itemsize < MIN_TMA_PIXEL_BYTES
        if is_thin and window.dilations == (1, 1) and max(window.strides) > 1:
            return self._space_to_depth_copy(WgmmaOperands(image, given.weights, window, output_sizes), dtype)
        if not (merged := merge_groups(given.weights, given.groups, dtype)):
            return None
        return WgmmaOperands(self._tma_readable(image, dtype, False), merged[0], window, output_sizes, merged[1])

    def _space_to_depth_copy(self, given: WgmmaOperands, dtype: np.dtype) -> WgmmaOperands:
        """Copies an image with few channels so that each stride-sized block of pixels becomes one wider pixel."""
        window, channels, chunk = given.window, given.a.shape[-1], CHUNK // dtype.itemsize
        assert window
        padded_channels = channels + -channels % (chunk // math.gcd(chunk, math.prod(window.strides)))
        operands = space_to_depth(given, padded_channels)
        shape = operands.a.shape
        image = self.padded_copy(given.a, dtype, (*shape[:-1], *window.strides, padded_channels), (0, *window.pads, 0))
        return replace(operands, a=View(image.buffer, shape, operands.a.strides))

    def _results(
        self, parts: EpilogueParts, direct: DirectConvolution | None = None, shape: tuple[int, int] | None = None
    ) -> FragmentEpilogue:
        """`shape` is that of one GEMM, if the output holds a batch of them."""
        output, (parts, statistics) = parts[1][-1], self._statistics.split(parts)
        rows, columns = shape or output.matrix_shape
        (epilogue, lanes), sums = self._epilogue(parts, columns), self._statistics.sums(output)
        return FragmentEpilogue(
            epilogue, Size(rows), Size(columns), lanes, direct=direct, statistics=statistics, row_sums=sums
        )

    def _gemm(
        self,
        node: Node,
        batches: GemmBatches,
        im2col: Im2colTable | None,
        b: View,
        direct: DirectConvolution | None = None,
    ) -> Sequence[Kernel]:
        if not self._has_mma(batches.rows.dtype):
            return super()._gemm(node, batches, im2col, b, direct)
        rows, columns, count = batches.rows.size, b.shape[-2], len(batches.table)
        tile = tiles.choose_mma(rows, columns, count, self.target)
        row_tiles, column_tiles = -(-rows // tile.rows), -(-columns // tile.columns)
        kernel = (turing.TuringGemm if self._is_turing else MmaGemm)(
            tile=tile,
            is_3xtf32=b.dtype == FLOAT32 and not self.target.tf32,
            operands=GemmOperands.of(batches, im2col, b),
            row_tiles=Size(row_tiles),
            column_tiles=Size(column_tiles),
            tiles=Size(count * row_tiles * column_tiles),
            results=replace(
                self._results(epilogue_of(node), direct, (rows, columns)), ragged=columns % tile.columns != 0
            ),
        )
        return [kernel]

    def _wgmma(
        self, products: Sequence[WgmmaOperands], epilogue: EpilogueParts, direct: DirectConvolution | None = None
    ) -> Sequence[Kernel]:
        return wgmma_candidates(products, self._results(epilogue, direct), self.target)

    def _attention(self, node: Node, operands: Sequence[View]) -> Sequence[Kernel]:
        if not self._has_mma(operands[0].dtype):
            return super()._attention(node, operands)
        kind, depth = turing.TuringAttention if self._is_turing else FlashAttention, node.output.shape[-1]
        if self.target.arch == "sm_90a" and operands[0].dtype in HALVES and depth == wgmma_attention.DEPTH:
            kind = wgmma_attention.WgmmaAttention
        heights = attention_heights(depth, node.output.size // depth, self.target.processors)
        return kind.candidates(node, operands, heights, self.workers)

    def _cache_tile(self, dtype: np.dtype, depth: int, queries: int, kv_heads: int) -> CacheTile | None:
        has_tensor_cores = self._has_mma(dtype) and (dtype in HALVES or self.target.tf32)
        tile = tensor_core_tile(dtype, depth, queries, kv_heads, self.target) if has_tensor_cores else None
        return tile or super()._cache_tile(dtype, depth, queries, kv_heads)


def _as_given(node: Node, op: Conv) -> WgmmaOperands:
    image, weights = view_of(node.inputs[0]).move_last(1), node.inputs[1].data
    assert weights is not None
    by_tap = np.moveaxis(weights, 1, -1).reshape(len(weights), -1, weights.shape[1])
    return WgmmaOperands(image, by_tap, op.window, node.output.shape[2:], op.groups)


def _weights_by_column(node: Node) -> np.ndarray:
    """Returns the weights of a MatMul or a 1 x 1 convolution as [column, depth]."""
    weights = node.inputs[1].data
    assert weights is not None
    return weights.reshape(weights.shape[:2]) if isinstance(node.op, Conv) else weights.T
