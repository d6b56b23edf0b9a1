"""Convolution in small groups on a CPU, as in ResNeXt, in strips of pixels as for a depthwise convolution.

Such groups are too shallow for a GEMM or Winograd's method. Here a vector holds the filters of one bundle: a group, or
as many groups as fit. For each channel of a group in turn, every lane receives that input of its own group, by a
broadcast or a shuffle that a window's taps share. No lane multiplies another group's inputs, so no NaN can spread.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.gemm_layout import zero_padded
from compiler.codegen.kernel import Address, Size
from compiler.codegen.language import Index, Val, Var, loop, minimum, vector
from compiler.codegen.memory import Pointer, Span
from compiler.cpu.depthwise import Channels, Depthwise, depthwise_kernel, fits_depthwise_kernel
from compiler.cpu.microkernel import stack_floats
from compiler.dtypes import FLOAT32
from compiler.graph.primitives import Conv, Shape
from compiler.graph.view import View

MAX_GROUP_SIZE = 16  # channels or filters. Above it, Winograd's method saves more than its transforms cost


@dataclass(frozen=True)
class Grouped(Depthwise):
    """Its weights are [vector, down, channel of a group, across, lane]."""

    group_channels: int
    group_filters: int
    bundle: int  # groups
    vectors: Size

    def _channels(self) -> Iterator[Channels]:
        filters = self.bundle * self.group_filters
        per_bundle = -(-filters // self.lanes)
        for number in loop(0, self.vectors):
            bundle, skipped = number // per_bundle, number % per_bundle * self.lanes
            first = bundle * filters + skipped
            count = minimum(minimum(filters - skipped, self.lanes), self.channels - first) if self.ragged else None
            inputs = Span(bundle * self.bundle * self.group_channels, _loaded_channels(self.group_channels, self.lanes))
            yield Channels(number, inputs, Span(first, self.lanes, count))

    def _add_line(self, totals: list[Var], pixels: Sequence[Pointer], span: Span, row: Val) -> None:
        def weights(channel: Index) -> list[Val] | None:
            return self._weights(row * self.group_channels + channel)

        if self.bundle > 1:
            groups = [lane // self.group_filters % self.bundle for lane in range(self.lanes)]
            for member in range(self.group_channels):
                inputs = (pixel.load(span).split() for pixel in pixels)
                shuffled = (vector([x[group * self.group_channels + member] for group in groups]) for x in inputs)
                self._add_taps(totals, shuffled, weights(member))
            return
        # Pixels often lie a multiple of 4 KiB apart, and would then evict each other from one set of the L1 cache.
        line = stack_floats(len(pixels) * span.lanes, self.lanes)
        for i, pixel in enumerate(pixels):
            line.store(Span(i * span.lanes, span.lanes), pixel.load(span))
        for channel in loop(0, self.group_channels):
            self._add_taps(totals, (line[channel + i * span.lanes] for i in range(len(pixels))), weights(channel))


def _loaded_channels(channels: int, lanes: int) -> int:
    """Whole vectors are read, and the lanes past a bundle's end are ignored."""
    return channels + -channels % lanes


def fits_grouped_kernel(op: Conv, weights: Shape, dtype: np.dtype) -> bool:
    """`weights` is the shape [filter, channel of a group, ...]."""
    is_small = op.groups > 1 and max(weights[0] // op.groups, weights[1]) <= MAX_GROUP_SIZE
    return is_small and not op.real_taps and fits_depthwise_kernel(op.window, dtype, weights[1])


def grouped_kernel(
    op: Conv, image: View, weights: np.ndarray, output: Shape, epilogue: Epilogue, lanes: int
) -> Grouped:
    """The image and the output are channels last, and the image's channels are contiguous."""
    filters, (channels, down, across) = len(weights) // op.groups, weights.shape[1:]
    bundle = min(max(lanes // max(filters, channels), 1), op.groups)
    by_bundle = zero_padded(weights, 0, bundle * filters).reshape(-1, bundle * filters, channels, down, across)
    by_vector = zero_padded(by_bundle, 1, lanes).reshape(-1, lanes, channels, down, across)
    strips = replace(
        depthwise_kernel(op.window, "add", image, None, output, epilogue, lanes),
        padding=Address(View.of(np.zeros(image.shape[-1] + _loaded_channels(channels, lanes), FLOAT32))),
        weights=Address(View.of(by_vector.transpose(0, 3, 2, 4, 1).astype(FLOAT32))),
        ragged=len(by_vector) * lanes != len(weights),
    )
    return Grouped(
        **vars(strips), group_channels=channels, group_filters=filters, bundle=bundle, vectors=Size(len(by_vector))
    )
