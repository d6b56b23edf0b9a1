"""Prepares a MatMul or a convolution for the WGMMA kernel: packs its weights, and describes its TMA tensor maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.codegen.gemm_layout import block_diagonal_weights, zero_padded
from compiler.codegen.kernel import Size, TensorMapAddress, sizes
from compiler.cuda import prologue, tiles
from compiler.cuda.back_to_back import BackToBackGemm, NextProduct, Slab
from compiler.cuda.channel_map import ChannelMap
from compiler.cuda.fragments import COLUMN_GROUP, FragmentEpilogue, permuted_column
from compiler.cuda.tma_producer import Im2colGeometry, TmaProducer
from compiler.cuda.unpacking_producer import ROW_BYTES, STEP_DEPTH, UnpackingProducer
from compiler.cuda.wgmma import Producer, WgmmaGemm
from compiler.cuda.wgmma_instruction import SWIZZLES
from compiler.dtypes import INT8, UINT8
from compiler.gpu.machine import CHUNK
from compiler.gpu.unpacking import PackedColumns
from compiler.graph.primitives import Shape, Window
from compiler.graph.view import View
from compiler.runtime.executable import TmaLayout
from compiler.target import Target

MAX_MERGED_GROUPS = 32
MAX_SHARED_TAPS = 7
MIN_BACK_TO_BACK_ROW_BYTES = 64  # so that a stage has room for a step of the next product
WIDE_STEP_ALLOWANCE = 1.25  # a wide step is faster, so zero padding may add this much work


@dataclass(frozen=True)
class WgmmaOperands:
    a: View  # [rows, depth], or with a window [batch, height, width, channels]
    weights: np.ndarray  # [column, tap, channel of its group]
    window: Window | None = None
    output_sizes: Shape = ()
    groups: int = 1


def is_tma_readable(view: View) -> bool:
    """Says whether TMA can read the view: it needs contiguous rows, 16-byte alignment and positive strides."""
    chunk = CHUNK // view.dtype.itemsize
    ascends = all(stride > 0 or size == 1 for size, stride in zip(view.shape, view.strides, strict=True))
    return view.has_contiguous_rows and ascends and math.gcd(chunk, view.offset, *view.strides[:-1]) == chunk


def fits_tma_im2col(image: Shape, window: Window, output_sizes: Shape) -> bool:
    """Says whether the windows are within the limits of TMA's im2col mode."""
    reach = [(size - 1) * dilation for size, dilation in zip(window.sizes, window.dilations, strict=True)]
    lower, upper = _corners(image, window, output_sizes)
    return max(window.strides) <= 8 and max(map(abs, (*lower, *upper, *reach))) < 128 - MAX_SHARED_TAPS


def merge_groups(weights: np.ndarray, groups: int, dtype: np.dtype) -> tuple[np.ndarray, int] | None:
    """Merges groups until each fills a tile's columns. Returns block-diagonal weights and the new number of groups.

    Returns None if no number of groups gives the alignment that the kernel needs.
    """
    columns, _, channels = weights.shape

    def fits(count: int) -> bool:
        is_aligned = columns // groups * count % COLUMN_GROUP == 0 and channels * count * dtype.itemsize % CHUNK == 0
        return count == groups or (groups % count == 0 and is_aligned)

    if not (count := next(filter(fits, range(1, MAX_MERGED_GROUPS + 1)), 0)):
        return None
    return block_diagonal_weights(weights.swapaxes(1, 2), groups, count).swapaxes(1, 2), groups // count


def space_to_depth(given: WgmmaOperands, padded_channels: int) -> WgmmaOperands:
    """Rewrites a strided convolution as one with stride 1, over an image whose pixels are blocks of the old ones.

    The returned image only describes the copy that the caller must make: it includes the padding, and each old pixel
    has `padded_channels` channels.
    """
    window, (filters, _, channels) = given.window, given.weights.shape
    assert window
    (down, right), taps = window.strides, given.weights.reshape(filters, *window.sizes, channels)
    padded = zero_padded(zero_padded(zero_padded(taps, 1, down), 2, right), 3, padded_channels)
    height, width = padded.shape[1] // down, padded.shape[2] // right
    by_block = padded.reshape(filters, height, down, width, right, padded_channels).swapaxes(2, 3)
    weights = by_block.reshape(filters, height * width, -1)
    shape = (given.a.shape[0], given.output_sizes[0] + height - 1, given.output_sizes[1] + width - 1, weights.shape[-1])
    window = Window((height, width), (1, 1), (1, 1), (0, 0))
    return WgmmaOperands(View.dense(shape, given.a.dtype), weights, window, given.output_sizes)


def wgmma_candidates(products: Sequence[WgmmaOperands], results: FragmentEpilogue, target: Target) -> list[WgmmaGemm]:
    """Returns the candidate kernels, with the likely fastest first. Of two products, each has only one tap."""
    operands = products[0]
    a, window, (columns, taps, _) = operands.a, operands.window, operands.weights.shape
    row_bytes = _row_bytes(max(each.weights.shape[-1] for each in products) * a.dtype.itemsize, taps)
    per_step = row_bytes // a.dtype.itemsize
    # Wider stores need the weights' columns permuted.
    most_lanes = 2 if target.shares_weights else 4 if columns <= COLUMN_GROUP // 2 else results.lanes
    results = replace(results, lanes=min(results.lanes, most_lanes))
    matrices = [_packed(each.weights, a.dtype, per_step, results.lanes) for each in products]
    has_one_input = all((each.a, each.window) == (a, window) for each in products)
    groups = [matrices] if has_one_input else [[b] for b in matrices]  # of each producer
    depths = [group[0].shape[1] // per_step for group in groups]

    def gemm_shape(form: WgmmaOperands, shared: int) -> tiles.GemmShape:
        rows, steps = a.shape[0] * math.prod(form.output_sizes), sum(depths) // shared
        return tiles.GemmShape(rows, columns, operands.groups, steps, row_bytes, shared, len(groups[0]), len(groups))

    forms = {gemm_shape(operands, 1): operands}
    if window and window.strides[1] == window.dilations[1] == 1 < window.sizes[1] <= MAX_SHARED_TAPS:
        (height, width), (lines, shared) = operands.output_sizes, window.sizes
        wider = replace(operands, window=replace(window, sizes=(lines, 1)), output_sizes=(height, width + shared - 1))
        forms[gemm_shape(wider, shared)] = wider

    def kernel(choice: tiles.TileChoice) -> WgmmaGemm:
        own, shared = [forms[choice.gemm], *products[1:]], choice.gemm.taps
        producers = [_tma_producer(choice, form, group) for form, group in zip(own, groups, strict=False)]
        line = (Size(own[0].output_sizes[1]), Size(operands.output_sizes[1])) if shared > 1 else None
        steps, is_rows_first = [depth // shared for depth in depths], matrices[0].size > a.size
        return _kernel(
            choice, producers, steps, replace(results, line=line), is_rows_first and not choice.is_stationary
        )

    return [*map(kernel, tiles.rank_wgmma([*forms], target.processors))]


def back_to_back_candidates(
    products: Sequence[WgmmaOperands],
    results: FragmentEpilogue,
    next_weights: np.ndarray,
    next_results: FragmentEpilogue,
    processors: int,
) -> list[BackToBackGemm]:
    """Returns the candidate kernels. Each of `products` has one tap, and `next_weights` are [column, depth]."""
    assert results.handover
    a, (next_columns, columns), dtype = products[0].a, next_weights.shape, results.handover.dtype
    widest = max(each.weights.shape[-1] for each in products) * a.dtype.itemsize
    row_bytes = _row_bytes(max(widest, MIN_BACK_TO_BACK_ROW_BYTES), 1)
    matrices = [_packed(each.weights, a.dtype, row_bytes // a.dtype.itemsize, results.lanes) for each in products]
    steps = [b.shape[1] * a.dtype.itemsize // row_bytes for b in matrices]
    depth_order = permuted_column(np.arange(columns), results.lanes, adjacent=4 // dtype.itemsize)
    b = _packed(next_weights[:, None, depth_order], dtype, 1, next_results.lanes)
    rows = a.shape[0] * math.prod(products[0].output_sizes)
    shape = tiles.GemmShape(rows, columns, 1, sum(steps), row_bytes, 1, 1, len(products), next_columns=b.shape[0])

    def kernel(choice: tiles.TileChoice) -> BackToBackGemm:
        slab = Slab.of(choice.ring, b.shape[0], dtype.itemsize)
        weights = TensorMapAddress(b, _tiling(b, (slab.row_bytes // dtype.itemsize, slab.columns)))
        following = NextProduct(weights, dtype, slab, replace(next_results, ragged=next_columns != slab.columns))
        producers = [_tma_producer(choice, form, [own]) for form, own in zip(products, matrices, strict=True)]
        plain = _kernel(choice, producers, steps, results, is_rows_first=False)
        return BackToBackGemm(**vars(replace(plain, steps=(*plain.steps, len(slab.stages)))), next=following)

    return [*map(kernel, tiles.rank_wgmma([shape], processors))]


def prologue_candidates(
    a: View, channel_map: ChannelMap, weights: np.ndarray, results: FragmentEpilogue, processors: int
) -> list[prologue.PrologueGemm]:
    """Returns the candidate kernels that map a matrix, and multiply it by weights of [column, depth]."""
    (rows, depth), per_step = a.shape, prologue.ROW_BYTES // a.dtype.itemsize
    padded = zero_padded(weights, -1, per_step)
    depth_order = permuted_column(np.arange(padded.shape[1]), per_step // 4, adjacent=4 // a.dtype.itemsize)
    form = WgmmaOperands(a, padded[:, None, depth_order])
    b = _packed(form.weights, a.dtype, per_step, results.lanes)
    shape = tiles.GemmShape(rows, len(weights), 1, b.shape[1] // per_step, prologue.ROW_BYTES, 1, has_prologue=True)

    def kernel(choice: tiles.TileChoice) -> prologue.PrologueGemm:
        # As integers, since TMA would round float32 to TF32 before the map.
        as_bits = replace(_tiling(a, (per_step, choice.tile.rows)), dtype=f"uint{8 * a.dtype.itemsize}")
        producer = replace(_tma_producer(choice, form, [b]), a=TensorMapAddress(a, as_bits))
        plain = _kernel(choice, [producer], [shape.steps], results, is_rows_first=False)
        return prologue.PrologueGemm(**vars(plain), prologue=channel_map, depth=Size(depth))

    return [*map(kernel, tiles.rank_wgmma([shape], processors))]


def unpacking_candidates(
    a: View, weights: Sequence[PackedColumns], columns: int, results: FragmentEpilogue, processors: int
) -> list[WgmmaGemm]:
    """Returns the candidate kernels for 16-bit rows and packed weights."""
    rows, depth = a.shape
    shape = tiles.GemmShape(rows, columns, 1, -(-depth // STEP_DEPTH), ROW_BYTES, 1, len(weights), is_packed=True)

    def kernel(choice: tiles.TileChoice) -> WgmmaGemm:
        tensor_map = TensorMapAddress(a, _tiling(a, (STEP_DEPTH, choice.tile.rows)))
        producer = UnpackingProducer(tensor_map, tuple(weights), Size(columns), results.lanes)
        return _kernel(choice, [producer], [shape.steps], results, columns > rows)

    return [*map(kernel, tiles.rank_wgmma([shape], processors))]


def _kernel(
    choice: tiles.TileChoice,
    producers: Sequence[Producer],
    steps: Sequence[int],
    results: FragmentEpilogue,
    is_rows_first: bool,
) -> WgmmaGemm:
    """`is_rows_first` suits weights that are the larger operand: they come from memory once, and the rows from L2."""
    gemm, tile, (down, across) = choice.gemm, choice.tile, choice.tiles
    return WgmmaGemm(
        ring=choice.ring,
        producers=tuple(producers),
        steps=sizes(steps),
        splits=Size(choice.splits) if choice.splits > 1 else 1,
        is_rows_first=Size(is_rows_first),
        neighbours=Size(down if is_rows_first else across),
        tiles=Size(choice.blocks // choice.splits),
        clusters=Size(choice.clusters),
        results=replace(results, ragged=gemm.columns * gemm.matrices % tile.columns != 0),
    )


def _tma_producer(choice: tiles.TileChoice, form: WgmmaOperands, matrices: Sequence[View]) -> TmaProducer:
    per_step = choice.gemm.row_bytes // form.a.dtype.itemsize
    return TmaProducer(
        TensorMapAddress(form.a, _tiling(form.a, (per_step, choice.ring.rows), form)),
        tuple(TensorMapAddress(b, _tiling(b, (per_step, choice.tile.columns // len(matrices)))) for b in matrices),
        _im2col_geometry(form, matrices[0].shape[1] // per_step // form.weights.shape[1]),
        Size(choice.ring.stages if choice.is_stationary else np.iinfo(np.int32).max),
    )


def _packed(weights: np.ndarray, input_type: np.dtype, per_step: int, lanes: int) -> View:
    """Returns the weights as [column, depth], with each tap padded to whole steps, and the columns permuted."""
    padded = zero_padded(zero_padded(weights, -1, per_step), 0, COLUMN_GROUP)
    matrix = padded[permuted_column(np.arange(len(padded)), lanes)].reshape(len(padded), -1)
    return View.of(np.ascontiguousarray(matrix, INT8 if input_type == UINT8 else input_type))


def _im2col_geometry(form: WgmmaOperands, steps_per_tap: int) -> Im2colGeometry | None:
    if not form.window:
        return None
    return Im2colGeometry(
        output_sizes=sizes(form.output_sizes),
        strides=sizes(form.window.strides),
        pads=sizes(form.window.pads),
        dilations=sizes(form.window.dilations),
        width=Size(form.window.sizes[1]),
        steps_per_tap=Size(steps_per_tap),
        group_columns=Size(len(form.weights) // form.groups),
        group_channels=Size(form.weights.shape[-1]),
    )


def _row_bytes(tap_bytes: int, taps: int) -> int:
    """Chooses how many bytes of a tap one step takes, which is also the width of the swizzle."""
    padded = {width: -(-tap_bytes // width) * width for width in SWIZZLES}
    if taps == 1 or tap_bytes <= 2 * min(SWIZZLES):
        return min((width for width in SWIZZLES if width >= tap_bytes), default=max(SWIZZLES))
    return 128 if padded[128] <= WIDE_STEP_ALLOWANCE * padded[64] else 64


def _tiling(view: View, box: tuple[int, int], form: WgmmaOperands | None = None) -> TmaLayout:
    size = view.dtype.itemsize
    strides = tuple(stride * size or CHUNK for stride in view.strides[-2::-1])  # any will do for an axis of size 1
    tiling = TmaLayout(view.dtype.name, view.shape[::-1], strides, box)
    if not (form and form.window):
        return tiling
    lower, upper = _corners(view.shape, form.window, form.output_sizes)
    return replace(tiling, lower_corner=lower[::-1], upper_corner=upper[::-1], steps=form.window.strides[::-1])


def _corners(image: Shape, window: Window, output_sizes: Sequence[int]) -> tuple[Shape, Shape]:
    """Returns im2col's bounding box: the first window's start relative to the first pixel, and the last to the last."""
    axes = zip(output_sizes, window.strides, window.pads, image[1:-1], strict=True)
    return tuple(-pad for pad in window.pads), tuple((stop - 1) * step - pad - (n - 1) for stop, step, pad, n in axes)
