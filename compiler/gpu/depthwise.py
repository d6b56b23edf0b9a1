"""Depthwise convolution and pooling over two spatial axes on a GPU, for channels-last images.

A thread computes one vector of channels for a strip of adjacent pixels in a line. Their windows overlap, so the thread
loads each input once for the whole strip. Consecutive threads cover a band of channels over several lines, so that the
L1 cache still holds each input line when the output lines above and below need it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.formulas import COMBINE
from compiler.codegen.kernel import Address, Size, sizes
from compiler.codegen.language import Index, Val, Var, as_index, constant, loop, minimum, unravel, when
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import Workers
from compiler.dtypes import accumulator_dtype, reduction_identity
from compiler.graph.formula import Formula
from compiler.graph.primitives import Window
from compiler.graph.view import View

MAX_WINDOW = 7
MAX_UNROLLED_LINES = 3
WIDE_WINDOW_LANES = 4  # with more, a line of inputs leaves registers for too few threads
STRIP_LENGTHS = (7, 4, 2, 1)  # in pixels


@dataclass(frozen=True)
class DepthwiseStrips:
    jobs: Size
    length: int
    lanes: int
    job_sizes: tuple[Index, ...]  # bands, lines, strips of a line, and vectors of a band
    image: Pointer
    image_sizes: tuple[Index, ...]
    image_strides: tuple[Index, ...]  # of the batch, then spatial
    padding: Pointer
    weights: Pointer | None  # [tap, channel]; None for a pool
    channels: Size
    operation: str
    window: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[Index, ...]
    width: Size
    epilogue: Epilogue

    def run(self, job: Val) -> None:
        sample, band, y, strip, vector = unravel(job, (0, *self.job_sizes))
        span, first = Span((band * self.job_sizes[3] + vector) * self.lanes, self.lanes), strip * self.length
        totals = self._combine(sample, y * self.strides[0] - self.pads[0], first * self.strides[1] - self.pads[1], span)
        line = (sample * self.job_sizes[1] + y) * self.width
        pixels = [self.epilogue.row(line + minimum(first + i, self.width - 1)) for i in range(self.length)]
        results = [pixel.apply(total, pixel.load_extras(span)) for pixel, total in zip(pixels, totals, strict=True)]
        for i, (pixel, result) in enumerate(zip(pixels, results, strict=True)):
            with when(first + i < self.width):
                pixel.output.store(span, result)

    def _combine(self, sample: Val, top: Val, left: Val, span: Span) -> list[Val]:
        dtype, (height, width), stride = accumulator_dtype(self.image.dtype), self.window, self.strides[1]
        totals = [
            Var(constant(reduction_identity(self.operation, dtype), dtype).broadcast(self.lanes))
            for _ in range(self.length)
        ]
        lines: Iterable[Val] = map(as_index, range(height)) if height <= MAX_UNROLLED_LINES else loop(0, height)
        for down in lines:
            start = self.image + (sample * self.image_strides[0] + (top + down) * self.image_strides[1])
            values = []
            for x in (left + i for i in range((self.length - 1) * stride + width)):
                inside = (top + down).is_within(self.image_sizes[0]) & x.is_within(self.image_sizes[1])
                values.append((start + x * self.image_strides[2]).or_else(inside, self.padding).load(span).to(dtype))
            for right in range(width):
                weights = self.weights and self.weights + (down * width + right) * self.channels
                for total, value in zip(totals, values[right::stride], strict=False):
                    term = value * weights.load(span).to(dtype) if weights else value
                    total.set(COMBINE[self.operation](total.get(), term))
        return [total.get() for total in totals]


def fits_strips(window: Window) -> bool:
    return window.dilations == (1, 1) and max(*window.sizes, *window.strides) <= MAX_WINDOW


def depthwise_candidates(
    window: Window,
    operation: str,
    image: View,
    weights: np.ndarray | None,
    formula: Formula,
    results: Sequence[View],
    workers: Workers,
) -> list[DepthwiseStrips]:
    """Returns kernels for the three strip lengths with the fewest estimated loads, the best first.

    The arguments are those of `sliding_window_kernel`.
    """
    batch, height, width, channels = results[-1].shape
    lanes = min(workers.lanes_for([image, *results]), WIDE_WINDOW_LANES if window.sizes[1] > 3 else workers.lanes)
    vectors = channels // lanes
    band = next((size for size in (8, 6, 10, 12, 14, 4) if vectors % size == 0), vectors)  # whole 32-byte sectors
    padding = Address(View.of(np.full(channels, reduction_identity(operation, image.dtype), image.dtype)))
    by_tap = None if weights is None else Address(View.of(np.ascontiguousarray(weights.reshape(channels, -1).T)))

    def jobs(length: int) -> int:
        return batch * height * -(-width // length) * vectors

    def loads(length: int) -> float:
        return max(jobs(length), workers.saturating_jobs) * (
            (length - 1) * window.strides[1] + window.sizes[1] + length
        )

    return [
        DepthwiseStrips(
            jobs=Size(jobs(length)),
            length=length,
            lanes=lanes,
            job_sizes=sizes((vectors // band, height, -(-width // length), band)),
            image=Address(image),
            image_sizes=sizes(image.shape[1:-1]),
            image_strides=sizes(image.strides[:-1]),
            padding=padding,
            weights=by_tap,
            channels=Size(channels),
            operation=operation,
            window=window.sizes,
            strides=window.strides,
            pads=sizes(window.pads),
            width=Size(width),
            epilogue=Epilogue.of(formula, results[:-1], results[-1]),
        )
        for length in sorted(STRIP_LENGTHS, key=loads)[:3]
    ]
