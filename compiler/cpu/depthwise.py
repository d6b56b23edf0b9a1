"""Depthwise convolution and pooling of channels-last images on a CPU, with a strip of adjacent pixels in registers.

A job is one line of the output. Each input that a strip needs is loaded once for all the windows that contain it. The
last strip of a line is shifted left to end with the line, so only a strip's outermost inputs can fall in the padding,
and only those are bounds-checked.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.formulas import COMBINE
from compiler.codegen.gemm_layout import zero_padded
from compiler.codegen.kernel import Address, Size, sizes
from compiler.codegen.language import Index, Val, Var, as_index, constant, loop, maximum, minimum
from compiler.codegen.maps import MAX_FLOAT32_TERMS
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import spans
from compiler.dtypes import FLOAT32, reduction_identity
from compiler.graph.primitives import Shape, Window
from compiler.graph.view import View

MAX_STRIP_PIXELS = 8  # its sums and one line of the widest window's weights fit in 16 registers
MAX_WINDOW_WIDTH = 7


@dataclass(frozen=True)
class Channels:
    """One vector of a pixel's outputs, and the inputs that it reads."""

    number: Val
    inputs: Span
    outputs: Span


@dataclass(frozen=True)
class Depthwise:
    jobs: Size  # one for each line of the output
    lanes: int
    strip: int
    operation: str
    taps: int  # the window's width; `step` is its horizontal stride
    step: int
    overhangs: tuple[int, int]  # the most inputs in the padding at each end of a line
    image: Pointer
    image_sizes: tuple[Index, ...]  # height and width
    image_strides: tuple[Index, ...]  # of the batch, the height and the width, which is constant to save registers
    padding: Pointer
    weights: Pointer | None  # [channel / lanes, down, across, lanes]; None for a pool
    window_height: Size
    step_down: Size
    pads: tuple[Index, ...]
    height: Size  # of the output, as is `width`
    width: Size
    channels: Size
    ragged: bool
    epilogue: Epilogue
    prefetches: bool  # unless a GEMM that it is fused into does

    def run(self, job: Val) -> None:
        top = job % self.height * self.step_down - self.pads[0]
        image = self.image + job // self.height * self.image_strides[0] + top * self.image_strides[1]
        lines = maximum(-top, 0), minimum(as_index(self.image_sizes[0]) - top, self.window_height)
        for start in loop(0, self.width, self.strip):
            x = minimum(start, self.width - self.strip)
            pixels = [self.epilogue.row(job * self.width + x + i) for i in range(self.strip)]
            for channels in self._channels():
                if self.prefetches:
                    self._prefetch(image + x * self.step * self.image_strides[2] + channels.inputs.start)
                for pixel, total in zip(pixels, self._strip(image, lines, x, channels), strict=True):
                    pixel.finish(channels.outputs, total.get())

    def produce(self, top: Val, bottom: Val, shift: Val) -> None:
        """Computes a block of whole lines for the pointwise convolution that this layer is fused into."""
        output = replace(self.epilogue.output, start=self.epilogue.output.start + shift)
        for line in loop(top // self.width, bottom // self.width):
            replace(self, epilogue=replace(self.epilogue, output=output)).run(line)

    def _channels(self) -> Iterator[Channels]:
        for span in spans(0, self.channels, self.lanes, self.ragged):
            yield Channels(as_index(span.start) // self.lanes, span, span)

    def _prefetch(self, corner: Pointer) -> None:
        """Prefetches a strip of the lines that the next job adds."""
        for line in loop(self.window_height, self.window_height + self.step_down):
            for i in range(self.strip * self.step):
                (corner + line * self.image_strides[1] + i * self.image_strides[2]).prefetch()

    def _strip(self, image: Pointer, lines: Sequence[Val], x: Val, channels: Channels) -> list[Var]:
        totals = [
            Var(constant(reduction_identity(self.operation, FLOAT32), FLOAT32).broadcast(self.lanes))
            for _ in range(self.strip)
        ]
        left, reach = x * self.step - self.pads[1], (self.strip - 1) * self.step + self.taps
        for line in loop(*lines):
            first = image + line * self.image_strides[1] + left * self.image_strides[2]
            pixels = [first + i * self.image_strides[2] for i in range(reach)]
            for i in range(reach):
                if not self.overhangs[0] <= i < reach - self.overhangs[1]:
                    pixels[i] = pixels[i].or_else((left + i).is_within(self.image_sizes[1]), self.padding)
            self._add_line(totals, pixels, channels.inputs, channels.number * self.window_height + line)
        return totals

    def _add_line(self, totals: list[Var], pixels: Sequence[Pointer], span: Span, row: Val) -> None:
        """Adds one line of each window, given the pixels that the strip reads and the `row` of the weights."""
        self._add_taps(totals, (pixel.load(span) for pixel in pixels), self._weights(row))

    def _weights(self, row: Val) -> list[Val] | None:
        cells = [Span((row * self.taps + tap) * self.lanes, self.lanes) for tap in range(self.taps)]
        return [self.weights.load(cell) for cell in cells] if self.weights else None

    def _add_taps(self, totals: list[Var], inputs: Iterable[Val], weights: list[Val] | None) -> None:
        for i, value in enumerate(inputs):
            for pixel, total in enumerate(totals):
                if 0 <= (tap := i - pixel * self.step) < self.taps:
                    total.set(COMBINE[self.operation](total.get(), value * weights[tap] if weights else value))


def fits_depthwise_kernel(window: Window, dtype: np.dtype, channels: int = 1) -> bool:
    """`channels` are those that each output reads."""
    is_plain = window.dilations == (1, 1) and dtype == FLOAT32
    return (
        is_plain
        and max(window.sizes[1], window.strides[1]) <= MAX_WINDOW_WIDTH
        and math.prod(window.sizes) * channels <= MAX_FLOAT32_TERMS
    )


def depthwise_kernel(
    window: Window,
    operation: str,
    image: View,
    weights: np.ndarray | None,
    output: Shape,
    epilogue: Epilogue,
    lanes: int,
) -> Depthwise:
    """The image and the output are channels last, and the image's channels are contiguous."""
    samples, height, width, channels = output
    taps, step, pad = window.sizes[1], window.strides[1], window.pads[1]
    beyond = max((width - 1) * step + taps - pad - image.shape[2], 0)
    if weights is not None:
        weights = zero_padded(weights.reshape(channels, -1), 0, lanes).reshape(-1, lanes, weights[0].size)
    return Depthwise(
        jobs=Size(samples * height),
        lanes=lanes,
        strip=-(-width // -(-width // MAX_STRIP_PIXELS)),
        operation=operation,
        taps=taps,
        step=step,
        overhangs=(max(pad, taps // 2), max(beyond, taps // 2)),  # so that layers which pad less share the code
        image=Address(image),
        image_sizes=sizes(image.shape[1:3]),
        image_strides=(*sizes(image.strides[:2]), image.strides[2]),
        padding=Address(View.of(np.full(channels, reduction_identity(operation, FLOAT32), FLOAT32))),
        weights=None if weights is None else Address(View.of(weights.swapaxes(1, 2).astype(FLOAT32))),
        window_height=Size(window.sizes[0]),
        step_down=Size(window.strides[0]),
        pads=sizes(window.pads),
        height=Size(height),
        width=Size(width),
        channels=Size(channels),
        ragged=channels % lanes != 0,
        epilogue=epilogue,
        prefetches=True,
    )
