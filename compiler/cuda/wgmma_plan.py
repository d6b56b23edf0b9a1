"""Shapes a product or a convolution for the `wgmma` kernel: packs its weights, and describes it to the copy engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.codegen.kernel import Size, TiledAddress, sizes
from compiler.codegen.products import zero_padded
from compiler.cuda import tiles
from compiler.cuda.fragments import GROUP, Results, shuffled
from compiler.cuda.ptx import CHUNK
from compiler.cuda.wgmma import SWIZZLES, WgmmaGemm, WgmmaTile, Windows
from compiler.dtypes import UINT8
from compiler.executable import Tiling
from compiler.graph.primitives import Shape, Window
from compiler.graph.view import View

MAX_MERGED_GROUPS = 32
WIDE_STEP_ALLOWANCE = 1.25  # a wide step is faster, so it may multiply this much more, the rest being zeros


@dataclass(frozen=True)
class Operands:
    a: View  # [rows, depth], or with a window [batch, height, width, channels]
    weights: np.ndarray  # [column, tap, channel of its group]
    window: Window | None = None
    stops: Shape = ()
    groups: int = 1


def is_readable(view: View) -> bool:
    """By the copy engine: contiguous rows, of any length, that start at multiples of 16 bytes and ascend."""
    chunk = CHUNK // view.dtype.itemsize
    ascends = all(stride > 0 or size == 1 for size, stride in zip(view.shape, view.strides, strict=True))
    return view.has_contiguous_rows and ascends and math.gcd(chunk, view.offset, *view.strides[:-1]) == chunk


def gathers(image: Shape, window: Window, stops: Shape) -> bool:
    """Whether the windows are within the limits of the copy engine's im2col mode."""
    reach = [(size - 1) * dilation for size, dilation in zip(window.sizes, window.dilations, strict=True)]
    lower, upper = _corners(image, window, stops)
    return max(window.strides) <= 8 and all(abs(distance) < 128 for distance in (*lower, *upper, *reach))


def merge_groups(weights: np.ndarray, groups: int, dtype: np.dtype) -> tuple[np.ndarray, int] | None:
    """The same convolution in fewer groups that each fill a tile's columns, with zeros between the old ones."""
    columns, taps, channels = weights.shape

    def fits(count: int) -> bool:
        is_aligned = columns // groups * count % GROUP == 0 and channels * count * dtype.itemsize % CHUNK == 0
        return count == groups or (groups % count == 0 and is_aligned)

    if not (count := next(filter(fits, range(1, MAX_MERGED_GROUPS + 1)), 0)):
        return None
    merged = np.zeros((columns, taps, count, channels), weights.dtype)
    merged[np.arange(columns), :, np.arange(columns) // (columns // groups) % count] = weights
    return merged.reshape(columns, taps, -1), groups // count


def wgmma_kernels(operands: Operands, results: Callable[[int], Results], processors: int) -> list[WgmmaGemm]:
    """The candidates, the likely best first. `results` takes the columns of a tile."""
    a, window, (columns, taps, channels) = operands.a, operands.window, operands.weights.shape
    row_bytes = _row_bytes(channels * a.dtype.itemsize, taps)
    per_step, group = row_bytes // a.dtype.itemsize, GROUP if columns > GROUP // 2 else GROUP // 2
    packed = zero_padded(zero_padded(operands.weights, -1, per_step), 0, group)
    packed = packed[shuffled(np.arange(len(packed)), group)].reshape(len(packed), -1)
    b = View.of(np.ascontiguousarray(packed, np.int8 if a.dtype == UINT8 else a.dtype))
    rows = a.shape[0] * math.prod(operands.stops)
    work = tiles.Work(rows, columns, operands.groups, b.shape[1] // per_step, row_bytes)
    image, windows = _tiling(a), None
    if window:
        lower, upper = _corners(a.shape, window, operands.stops)
        image = replace(image, lower_corner=lower[::-1], upper_corner=upper[::-1], steps=window.strides[::-1])
        windows = Windows(
            stops=sizes(operands.stops),
            strides=sizes(window.strides),
            pads=sizes(window.pads),
            dilations=sizes(window.dilations),
            width=Size(window.sizes[1]),
            steps_per_tap=Size(work.steps // taps),
            group_columns=Size(columns // operands.groups),
            group_channels=Size(channels),
        )
    is_rows_first = b.size > a.size  # the larger operand comes from memory once, and the smaller stays in the cache

    def kernel(tile: WgmmaTile, parts: int) -> WgmmaGemm:
        down, across = work.tiles(tile)
        return WgmmaGemm(
            tile=tile,
            row_bytes=row_bytes,
            a=TiledAddress(a, replace(image, box=(per_step, tile.rows))),
            b=TiledAddress(b, replace(_tiling(b), box=(per_step, tile.columns))),
            windows=windows,
            steps=Size(work.steps),
            parts=Size(parts) if parts > 1 else 1,
            is_rows_first=Size(is_rows_first),
            neighbours=Size(down if is_rows_first else across),
            tiles=Size(down * across),
            blocks=Size(min(down * across * parts, processors * tile.blocks_per_processor)),
            results=results(tile.columns),
        )

    return [kernel(*choice) for choice in tiles.rank_wgmma(work, processors)]


def _row_bytes(tap_bytes: int, taps: int) -> int:
    """How much of a tap one step takes."""
    padded = {width: -(-tap_bytes // width) * width for width in SWIZZLES}
    if taps == 1 or tap_bytes <= 2 * min(SWIZZLES):
        return min((width for width in SWIZZLES if width >= tap_bytes), default=max(SWIZZLES))
    return 128 if padded[128] <= WIDE_STEP_ALLOWANCE * padded[64] else 64


def _tiling(view: View) -> Tiling:
    size = view.dtype.itemsize
    strides = tuple(stride * size or CHUNK for stride in view.strides[-2::-1])  # any will do for an axis of size 1
    return Tiling(view.dtype.name, view.shape[::-1], strides, (0, 0))


def _corners(image: Shape, window: Window, stops: Sequence[int]) -> tuple[Shape, Shape]:
    """Where the first window starts, from the image's first pixel, and the last one, from its last."""
    axes = zip(stops, window.strides, window.pads, image[1:-1], strict=True)
    return tuple(-pad for pad in window.pads), tuple((stop - 1) * step - pad - (n - 1) for stop, step, pad, n in axes)
