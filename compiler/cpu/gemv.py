"""The CPU's product of a few rows with constant weights (GEMV), which is most of a language model's decode step.

It reads each weight once, so memory bounds it. One sequential stream keeps too few cache misses in flight, and a thread
therefore reads several of its panels side by side, a short slice of the depth from each in turn. Each lane sums one
column of the output, so no vector is reduced across its lanes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Address, Size, Stage
from compiler.codegen.language import Index, Val, as_index, constant, loop, minimum
from compiler.codegen.memory import Pointer, Span
from compiler.cpu.microkernel import CACHE_LINE, MicroKernel
from compiler.dtypes import FLOAT32
from compiler.graph.graph import Graph, Value
from compiler.graph.primitives import MatMul
from compiler.graph.view import View
from compiler.target import Target

STREAMS = 8  # on an Ice Lake core, they read a third more than one does
ZEN_STREAMS = 2  # eight read up to a third slower on Zen 5, and half as fast on Zen 3
PREFETCH_BYTES = 1024  # ahead in each stream
BLOCK_ROWS = 32  # their activations stay in the second-level cache
MAX_SUM_ROWS = 64  # streams times rows, so that the sums stay in the first-level cache
SLICE_DEPTH = 8  # of float weights
LAST_LEVEL_BYTES = 16 << 20  # what a process can expect to keep in the last-level cache


def uncached_weights(graph: Graph) -> set[Value]:
    """Returns the matrices that come from memory at every use. The GEMM kernel is faster for those in a cache."""
    uses = Counter(node.inputs[1] for node in graph.nodes if isinstance(node.op, MatMul))
    sizes = {matrix: matrix.size * matrix.dtype.itemsize for matrix in uses if matrix.data is not None}
    if sum(sizes.values()) <= LAST_LEVEL_BYTES:
        return set()
    return {matrix for matrix, size in sizes.items() if uses[matrix] == 1 or size > LAST_LEVEL_BYTES}


class Operands(Protocol):
    """The activations and the weights, in some format."""

    @property
    def slices(self) -> Val:
        """The number of slices of the depth."""

    def add_slice(self, tile: MicroKernel, sums: Pointer, top: Val, rows: Val, panel: Val, number: Val) -> None:
        """Adds one slice's product to `sums`, which holds `rows` rows from `top` on, each as wide as the tile."""


@dataclass(frozen=True)
class FloatOperands:
    """One row of float32, and weights that `MicroKernel.pack` laid out."""

    x: Pointer
    weights: Pointer
    depth: Size

    @property
    def slices(self) -> Val:
        return (self.depth + (SLICE_DEPTH - 1)) // SLICE_DEPTH

    def add_slice(self, tile: MicroKernel, sums: Pointer, top: Val, rows: Val, panel: Val, number: Val) -> None:
        first, totals = number * SLICE_DEPTH, tile.zeros(1)
        weights = self.weights + (panel * self.depth + first) * tile.width
        prefetch_ahead(weights, SLICE_DEPTH * tile.width)
        tile.multiply(totals, [self.x + first], weights, minimum(self.depth - first, SLICE_DEPTH))
        for total, cell in tile.cells(totals, 0):
            sums.store(cell, sums.load(cell) + total.get())


def prefetch_ahead(start: Pointer, count: int) -> None:
    """Prefetches as much of a stream as reading `count` elements from `start` uses up."""
    for offset in range(0, count * start.dtype.itemsize, CACHE_LINE):
        (start + (PREFETCH_BYTES + offset) // start.dtype.itemsize).prefetch()


@dataclass(frozen=True)
class Gemv:
    """A job multiplies one block of rows by one panel."""

    tile: MicroKernel
    operands: Operands
    rows: Index  # 1 is compiled in
    columns: Size
    panels: Size
    jobs: Size
    streams: Size
    epilogue: Epilogue

    def program(self, stage: Stage) -> Callable[..., None]:
        multiply = stage(Gemv._multiply)

        def gemv(p: Any, part: int, parts: int) -> None:
            job, stop = p.jobs * part // parts, p.jobs * (part + 1) // parts
            while job < stop:
                block, first = job // p.panels, job % p.panels
                count = min(stop - job, p.panels - first)
                apart = (count + p.streams - 1) // p.streams
                for panel in range(first, first + apart):  # so each stream goes on where it left off
                    multiply(p, block * BLOCK_ROWS, panel, apart, (first + count - panel + apart - 1) // apart)
                job += count

        return gemv

    def _multiply(self, top: Val, first: Val, apart: Val, streams: Val) -> None:
        """Computes the block of rows from `top` on, for `streams` panels that are `apart` from each other."""
        tile, width, sums = self.tile, self.tile.width, self.tile.stack_buffer(MAX_SUM_ROWS)
        rows = minimum(self.rows - top, BLOCK_ROWS) if isinstance(self.rows, Val) else as_index(self.rows)
        for row in loop(0, streams * rows):
            sums.store(Span(row * width, width), constant(0, FLOAT32))
        for number in loop(0, self.operands.slices):
            for stream in loop(0, streams):
                self.operands.add_slice(tile, sums + stream * rows * width, top, rows, first + stream * apart, number)
        for stream in loop(0, streams):
            left = (first + stream * apart) * width
            for row in loop(0, rows):
                own = sums + (stream * rows + row) * width
                tile.finish(self.epilogue.row(top + row), own, left, minimum(self.columns - left, width))


def gemv_kernel(
    operands: Operands, rows: int, columns: int, tile: MicroKernel, epilogue: Epilogue, target: Target
) -> Gemv:
    panels, streams = -(-columns // tile.width), ZEN_STREAMS if target.arch.startswith("znver") else STREAMS
    return Gemv(
        tile=tile,
        operands=operands,
        rows=1 if rows == 1 else Size(rows),
        columns=Size(columns),
        panels=Size(panels),
        jobs=Size(-(-rows // BLOCK_ROWS) * panels),
        streams=Size(min(streams, MAX_SUM_ROWS // min(rows, BLOCK_ROWS))),
        epilogue=epilogue,
    )


def float_gemv_kernel(
    x: View, panels: View, columns: int, tile: MicroKernel, epilogue: Epilogue, target: Target
) -> Gemv:
    return gemv_kernel(FloatOperands(Address(x), Address(panels), Size(x.size)), 1, columns, tile, epilogue, target)
