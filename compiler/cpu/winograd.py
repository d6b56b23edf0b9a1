"""Winograd convolution on a CPU, over a channels-last image.

The output is cut into patches of a few pixels (the literature's tiles; "tile" here means the micro-kernel). After
transforming a patch's inputs and the filters, each point of the transform needs one multiplication: 36 for F(4 x 4, 3 x
3), where direct convolution needs 144.

A window with stride 2 is decomposed into phases (polyphase, or space-to-depth): the even and odd pixels of each axis
count as further channels, under a window of half the size and stride 1.

A job takes a block of patches and a slab (a range of weight panels) through all three stages. It keeps the
intermediates in its thread's scratch memory: the transformed inputs as [point, patch, channel], and one panel's
products as [patch, point, column].

Every output of a patch carries the rounding error of the largest one, and a NaN spreads to all of them. The kernel
therefore recomputes a pixel by direct convolution if it is far smaller than the largest, such as an exact zero, or if
its patch is not finite. Integers need no such check; see integer_winograd.py.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from compiler.codegen.direct_convolution import DirectConvolution
from compiler.codegen.epilogue import Epilogue
from compiler.codegen.gemm_layout import zero_padded
from compiler.codegen.kernel import Address, OutputAddress, Size, Stage, sizes
from compiler.codegen.language import (
    Index,
    Val,
    as_index,
    lane_mask,
    lane_numbers,
    loop,
    maximum,
    minimum,
    select,
    unravel,
    when,
)
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import spans
from compiler.cpu.cook_toom import POINT_PAIRS, Transform
from compiler.cpu.microkernel import MicroKernel, WeightPrefetch, depth_step
from compiler.cpu.register_tiles import tall_tiles
from compiler.dtypes import FLOAT32, FLOATS, HALVES, INT32, INT64, QUANTISED_DTYPE, accumulator_dtype
from compiler.graph.primitives import Shape, Window
from compiler.graph.view import View
from compiler.target import Target

# The cost model's unit is the time of one vector multiply-add.
TRANSFORM_COST = 9  # for one vector at one point, the input and output transforms together
FETCH_COST = 16  # for a vector of weights that comes from memory
MAX_COST_RATIO = 0.85  # to an implicit GEMM, which needs fewer weights
MAX_WEIGHT_BYTES = 80 << 20  # the most transformed weights that one layer may have; more are not worth the speed
CACHED_BYTES = 128 << 10  # weights up to this size stay in the L2 cache, however small the blocks are
REFETCHED_BYTES = 32 << 20  # divided by the lanes: weights that small blocks can fetch as fast as they multiply
MAX_UNROLLED_CHANNELS = 32  # a loop this short costs as much as its products, unless it is unrolled
PREFETCH_PATCHES = 2  # how far ahead pixels are prefetched
SLAB_CHANNELS = 128  # channels in a grouped convolution's job, so that it reads several cache lines of each pixel
MAX_LOST_BITS = 12  # a pixel that loses more of float32's 24 bits to cancellation is recomputed
MAX_ZERO_FRACTION = 0.1  # of a filter's weights: more than quantisation leaves, and less than one tap in nine
INFINITY_BITS, MAGNITUDE_BITS, EXPONENT_SHIFT = 0x7F800000, 0x7FFFFFFF, 23


@dataclass(frozen=True)
class PaddedImage:
    start: Pointer
    sizes: tuple[Index, ...]  # height and width
    strides: tuple[Index, ...]  # of the batch, the height and the width
    pads: tuple[Index, ...]
    steps: tuple[int, ...]  # the window's strides

    @staticmethod
    def of(image: View, window: Window) -> PaddedImage:
        shape, strides = sizes(image.shape[1:3]), sizes(image.strides[:3])
        return PaddedImage(Address(image), shape, strides, sizes(window.pads), window.strides)


@dataclass(frozen=True)
class Winograd:
    down: Transform
    across: Transform
    tile: MicroKernel
    image: PaddedImage
    zeros: Pointer
    channels: Index  # of all phases, per group like `filters` and `group_panels`. A small count is a constant
    input_lanes: int
    ragged: bool
    weights: Pointer  # [panel, point, channel, column]
    filters: Size
    group_panels: Size
    panels: Size
    slab_panels: Size
    layout: tuple[Index, ...]  # the grid of patches: samples, down, across
    patches: Size
    block_patches: Size
    inputs: Pointer
    pitch: Index
    point_stride: Size
    products: Pointer
    output_sizes: tuple[Index, ...]
    epilogue: Epilogue
    direct: DirectConvolution | None  # the fallback, for floats

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    def program(self, stage: Stage) -> Callable[..., None]:
        transform, multiply, finish = map(stage, (Winograd._transform, Winograd._multiply, Winograd._finish))

        def winograd(p: Any, part: int, parts: int) -> None:
            slabs = (p.panels + p.slab_panels - 1) // p.slab_panels
            jobs = (p.patches + p.block_patches - 1) // p.block_patches * slabs
            for job in range(jobs * part // parts, jobs * (part + 1) // parts):
                top, first = job // slabs * p.block_patches, job % slabs * p.slab_panels
                count, stop = min(p.block_patches, p.patches - top), min(first + p.slab_panels, p.panels)
                group = first // p.group_panels
                transform(p, part, top, count, group, (stop - 1) // p.group_panels + 1 - group)
                for panel in range(first, stop):
                    multiply(p, part, count, panel, panel // p.group_panels - group)
                    finish(p, part, top, count, panel)

        return winograd

    def _corner(self, patch: Val) -> tuple[Val, Val, Val]:
        """Returns the patch's sample, and the coordinates of its first output pixel."""
        sample, y, x = unravel(patch, self.layout)
        return sample, y * self.down.outputs, x * self.across.outputs

    def _inputs(self, part: Val) -> Pointer:
        return self.inputs + part * self.point_stride * self.points

    def _products(self, part: Val, patch: Val) -> Pointer:
        return self.products + (part * self.block_patches + patch) * (self.points * self.tile.width)

    def _transform(self, part: Val, top: Val, count: Val, group: Val, groups: Val) -> None:
        """Transforms a block's inputs.

        The last patch is repeated to fill its tile, since stale data might be slow denormals.
        """
        lowest, dtype, steps = self.tile.heights[-1], self.inputs.dtype, self.image.steps
        ahead = as_index(self.image.strides[2]) * (PREFETCH_PATCHES * self.across.outputs * steps[1])
        phases = math.prod(steps)
        channels = as_index(self.channels) // phases
        for turn in loop(0, (count + (lowest - 1)) // lowest * lowest * phases):
            patch, dy, dx = unravel(turn, (0, *steps))
            sample, y, x = self._corner(top + minimum(patch, count - 1))
            y, x = y * steps[0] + dy, x * steps[1] + dx
            image = self.image.start + sample * self.image.strides[0] + group * self.channels
            table = Pointer.at(self._products(part, as_index(0)).address, INT64)  # that memory is idle for now
            self._locate_pixels(table, image, y - self.image.pads[0], x - self.image.pads[1])
            for span in spans(0, groups * channels, self.input_lanes, self.ragged):
                pixels = [
                    [Pointer.at(table[i], image.dtype) for i in range(j, self.points, self.across.points)]
                    for j in range(self.across.points)
                ]
                for column in pixels[-self.across.outputs :]:
                    for pixel in column[-self.down.outputs :]:
                        (pixel + span.start + ahead).prefetch()
                columns = [self.down.of_inputs([pixel.load(span).to(dtype) for pixel in column]) for column in pixels]
                target = self._inputs(part) + patch * self.pitch + turn % phases * channels + span.start
                for row in zip(*columns, strict=True):
                    for value in self.across.of_inputs(row):
                        target.store(Span(0, span.lanes), value)
                        target += self.point_stride

    def _locate_pixels(self, table: Pointer, image: Pointer, top: Val, left: Val) -> None:
        """Fills the table with the address of each of a patch's inputs, or of zeros, a line at a time."""
        (height, width), (_, line, pixel), count = self.image.sizes, self.image.strides, self.across.points
        xs = lane_numbers(count).to(INT64) * self.image.steps[1] + left
        offsets, is_inside = xs * (as_index(pixel) * image.dtype.itemsize), xs.is_within(width)
        for i in range(self.down.points):
            y = top + i * self.image.steps[0]
            addresses = offsets + (image + y * line).address
            table.store(Span(i * count, count), select(is_inside & y.is_within(height), addresses, self.zeros.address))

    def _multiply(self, part: Val, count: Val, panel: Val, group: Val) -> None:
        tile, size = self.tile, as_index(self.channels) * self.tile.width
        tiles = (count + (tile.height - 1)) // tile.height
        prefetch_stride = (tiles + (tile.width - 1)) // tiles
        for point in loop(0, self.points):
            inputs = self._inputs(part) + point * self.point_stride + group * self.channels
            weights = self.weights + (panel * self.points + point) * size
            for tile_index in loop(0, tiles):
                top = tile_index * tile.height
                ahead = WeightPrefetch(weights + size + tile_index * self.channels * prefetch_stride, prefetch_stride)
                if isinstance(self.channels, int):
                    ahead = WeightPrefetch(weights + 2 * size, tile.width)
                for height in tile.dispatch_height(minimum(count - top, tile.height)):
                    sums = tile.zeros(height, self.products.dtype)
                    patches = [top + i for i in range(height)]
                    if not isinstance(self.pitch, int):  # or LLVM would derive each row from the last, in every turn
                        patches = [minimum(patch, count - 1) for patch in patches]
                    rows = [inputs + patch * self.pitch for patch in patches]
                    tile.multiply(sums, rows, weights, self.channels, ahead=ahead)
                    for total, cell in tile.cells(sums, self.points * tile.width):
                        (self._products(part, top) + point * tile.width).store(cell, total.get())

    def _finish(self, part: Val, top: Val, count: Val, panel: Val) -> None:
        tile, (height, width) = self.tile, self.output_sizes
        results = Pointer.at(tile.stack_buffer(self.down.outputs * self.across.outputs).address, self.products.dtype)
        group, first = panel // self.group_panels, panel % self.group_panels * tile.width
        left, columns = group * self.filters + first, minimum(self.filters - first, tile.width)
        for patch in loop(0, count):
            for column in loop(0, columns, tile.lanes):
                self._transform_outputs(self._products(part, patch) + column, results + column)
            floor = self._floor(results) if self.direct else 0
            sample, y, x = self._corner(top + patch)
            for i in loop(0, minimum(height - y, self.down.outputs)):
                for j in loop(0, minimum(width - x, self.across.outputs)):
                    row = (sample * height + y + i) * width + x + j
                    sums = results + (i * self.across.outputs + j) * tile.width
                    if self.direct:
                        lost = lane_mask(self._magnitudes(sums) <= floor)
                        with when((lost & lost - (columns > 1)) > 0):  # two small filters, since one can be chance
                            sums.store(Span(0, tile.width), self.direct.sums(row, left, tile.width))
                    tile.prefetch(self.epilogue.row(row + PREFETCH_PATCHES * self.across.outputs), left)
                    tile.finish(self.epilogue.row(row), sums, left, columns)

    def _magnitudes(self, sums: Pointer) -> Val:
        """Returns the absolute values of a pixel's first vector, as a sample of its panel.

        They are integer bit patterns, in whose order NaN is above infinity.
        """
        return sums.load(Span(0, self.tile.lanes)).bitcast_to(INT32) & MAGNITUDE_BITS

    def _floor(self, results: Pointer) -> Val:
        """Returns the magnitudes at or below which a pixel of this patch must be recomputed."""
        pixels = range(self.down.outputs * self.across.outputs)
        largest = reduce(maximum, (self._magnitudes(results + pixel * self.tile.width) for pixel in pixels))
        return select(largest < INFINITY_BITS, largest - (MAX_LOST_BITS << EXPONENT_SHIFT), MAGNITUDE_BITS)

    def _transform_outputs(self, products: Pointer, results: Pointer) -> None:
        def span(position: int) -> Span:
            return Span(position * self.tile.width, self.tile.lanes)

        step = self.across.points
        columns = [
            self.down.to_outputs([products.load(span(i)) for i in range(j, self.points, step)]) for j in range(step)
        ]
        values = [value for row in zip(*columns, strict=True) for value in self.across.to_outputs(row)]
        for position, value in enumerate(values):
            results.store(span(position), _divide_exactly(value, self.down.scale * self.across.scale))


def _divide_exactly(multiple: Val, divisor: int) -> Val:
    """Divides an int32 that may have wrapped around: by the modular inverse of the odd part, and by a shift."""
    if divisor == 1:
        return multiple
    power = divisor & -divisor
    return (multiple * pow(divisor // power, -1, 2**32)).binary(power.bit_length() - 1, "ashr")


def can_detect_cancellation(weights: np.ndarray, groups: int) -> bool:
    """Says whether the kernel's check, which samples a panel's first vector, would see lost precision.

    It needs two filters in a group that read the same inputs, which sparse filters may not. `weights` are [filter,
    ...].
    """
    return len(weights) > groups and bool(
        (weights.reshape(len(weights), -1) == 0).mean(axis=1).max() <= MAX_ZERO_FRACTION
    )


def count_patches(transforms: Sequence[Transform], output: Shape) -> int:
    return output[0] * math.prod(-(-size // axis.outputs) for size, axis in zip(output[1:-1], transforms, strict=True))


def choose_transforms(
    window: Window, weights: Shape, output: Shape, target: Target, gemm_cost: float
) -> Sequence[Transform] | None:
    """Returns the cheapest transform for each axis, or None if an implicit GEMM is cheaper.

    `weights` is the shape [group, filter, channel, ...]. `gemm_cost` is that of each of the GEMM's multiply-adds.
    """
    (groups, filters, channels), phases = weights[:3], math.prod(window.strides)
    if window.dilations != (1, 1) or (phases > 1 and (groups > 1 or max(window.strides) > min(2, *window.sizes))):
        return None
    inward, outward, depth = -(-channels // target.lanes) * phases, -(-filters // target.lanes), channels * phases

    def cost(pair: Sequence[Transform]) -> float:
        patches, points = count_patches(pair, output), math.prod(axis.points for axis in pair)
        if points * groups * filters * depth * FLOAT32.itemsize > MAX_WEIGHT_BYTES:
            return math.inf
        multiplying = depth * outward * math.hypot(patches, FETCH_COST)  # arithmetic hides fetching in part
        return points * (multiplying + patches * (inward + outward) * TRANSFORM_COST / 2)

    # Rounding errors grow with the points of both axes, but are negligible beside those of 16-bit weights. For 3 x 3
    # filters, more than 6 x 6 points lose more in the cache than they save.
    lengths = [-(-size // step) for size, step in zip(window.sizes, window.strides, strict=True)]
    if min(lengths) == 1:
        most = 10 if target.dtype in HALVES else 8
    else:
        most = 8 if target.dtype in HALVES and min(lengths) > 3 else 6
    choices = [
        [Transform(points - taps + 1, taps) for points in POINT_PAIRS if taps < points <= most]
        if taps > 1
        else [Transform(1, 1)]
        for taps in lengths
    ]
    best = min(itertools.product(*choices), key=cost, default=None)
    direct = math.prod(window.sizes) * channels * outward * math.hypot(math.prod(output[:-1]), FETCH_COST)
    return best if best and cost(best) < MAX_COST_RATIO * gemm_cost * direct else None


def winograd_kernel(
    transforms: Sequence[Transform],
    weights: np.ndarray,
    image: PaddedImage,
    direct: DirectConvolution | None,
    output: Shape,
    epilogue: Epilogue,
    target: Target,
) -> Winograd:
    """The image and the output are channels last, and the weights are [group, filter, channel, down, across]."""
    weights, phase_channels = _by_phase(weights, image.steps), weights.shape[2]
    (down, across), (groups, filters, channels) = transforms, weights.shape[:3]
    layout = (output[0], -(-output[1] // down.outputs), -(-output[2] // across.outputs))
    patches, points, threads = math.prod(layout), down.points * across.points, target.processors
    tile = MicroKernel.of(patches, filters, target, tall_tiles(patches, target, most_vectors=2))
    if tile.height == 8:  # so that a multiple of the shortest height always fills its tile exactly
        tile = replace(tile, heights=(8, 4))
    lowest, constant_or_size = tile.heights[-1], int if channels <= MAX_UNROLLED_CHANNELS else Size
    dtype = FLOAT32 if image.start.dtype in FLOATS else QUANTISED_DTYPE
    packed, lanes = _transform_weights(weights, down, across, tile, dtype), target.lanes * depth_step(dtype)
    group_panels = packed.shape[1]
    slab_groups = min(groups, -(-SLAB_CHANNELS // channels))

    # The more weights a block has to fetch, the more patches must share them.
    size, refetched = packed.buffer.nbytes, REFETCHED_BYTES // lanes
    blocks = -(-patches // (2 * tile.height if size <= CACHED_BYTES else 24 if size <= refetched else 72))
    slab_panels = slab_groups * group_panels
    if blocks >= threads:
        blocks += -blocks % threads
    elif groups == 1 and (group_panels % threads == 0 or group_panels > 4 * threads):
        slab_panels = -(-group_panels // threads)
    elif groups // slab_groups < threads:
        blocks = threads
    block_patches = -(-patches // (lowest * blocks)) * lowest
    # A phase's last vector is stored whole, and the next phase overwrites its spare lanes.
    input_lanes = min(lanes, 1 << (phase_channels - 1).bit_length()) if channels > phase_channels else lanes
    spare = -phase_channels % input_lanes if channels > phase_channels else 0
    pitch = -(-(slab_groups * channels + spare) // lanes) * lanes
    point_stride = (block_patches * pitch // lanes | 1) * lanes  # odd, to avoid cache set conflicts
    return Winograd(
        down=down,
        across=across,
        tile=tile,
        image=image,
        zeros=Address(View.of(np.zeros(pitch, image.start.dtype))),
        channels=constant_or_size(channels),
        input_lanes=input_lanes,
        # AVX2 cannot mask bytes, and spare integers do no harm.
        ragged=dtype == FLOAT32 and phase_channels % input_lanes != 0,
        weights=Address(packed),
        filters=Size(filters),
        group_panels=Size(group_panels),
        panels=Size(groups * group_panels),
        slab_panels=Size(slab_panels),
        layout=sizes(layout),
        patches=Size(patches),
        block_patches=Size(block_patches),
        inputs=OutputAddress(View.dense((threads, points, point_stride), dtype)),
        pitch=constant_or_size(pitch),
        point_stride=Size(point_stride),
        products=OutputAddress(View.dense((threads, block_patches, points, tile.width), accumulator_dtype(dtype))),
        output_sizes=sizes(output[1:3]),
        epilogue=epilogue,
        direct=direct,
    )


def _by_phase(weights: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    """Moves the phases from the window to the channels. A window of odd size gets zeros."""
    padded = zero_padded(zero_padded(weights, 3, steps[0]), 4, steps[1])
    split = padded.reshape(*padded.shape[:3], -1, steps[0], padded.shape[4] // steps[1], steps[1])
    return split.transpose(0, 1, 4, 6, 2, 3, 5).reshape(*split.shape[:2], -1, split.shape[3], split.shape[5])


def _transform_weights(
    weights: np.ndarray, down: Transform, across: Transform, tile: MicroKernel, dtype: np.dtype
) -> View:
    """Transforms and packs the weights as [group, panel, point, channel, column].

    Floats stay in float32 at every precision, because the output transform magnifies their rounding errors.
    """
    groups, filters, channels = weights.shape[:3]
    matrix = np.kron(down.of_filter(), across.of_filter())
    taps = weights.reshape(groups, filters, channels, -1).transpose(0, 3, 2, 1)
    panels = tile.pack(taps.reshape(groups, -1, filters), depth_step(dtype)).buffer.data
    assert panels is not None
    by_tap = panels.reshape(groups, panels.shape[1], -1, channels * tile.width)
    return View.of((matrix @ by_tap.astype(np.float64)).astype(dtype))
