"""Plans the CPU's kernels: chooses tiles, packs weights, and makes the tables that the matrix kernel walks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Address, Kernel, Size, Stage, sizes
from compiler.codegen.operands import Workers
from compiler.codegen.products import Batches, window_corners, zero_padded
from compiler.codegen.schedule import Jobs, Schedule, results_of, view_of
from compiler.cpu.gemm import MAX_BLOCK_ROWS, Gemm
from compiler.cpu.walker import Walker
from compiler.dtypes import FLOAT32, LEVELS
from compiler.graph.graph import Node, Value
from compiler.graph.primitives import Conv
from compiler.graph.view import View
from compiler.target import Target

PASS_DEPTH = 512  # rows of a panel in one pass: 128 KiB at the widest, so two fit in any second-level cache
JOB_SIZE = 4096  # elements: enough to hide a job's index arithmetic


@dataclass(frozen=True)
class EachJob:
    """Each thread takes an equal, contiguous share of a shared kernel's jobs."""

    body: Jobs

    def program(self, stage: Stage) -> Callable[..., None]:
        run = stage(lambda kernel, job: kernel.body.run(job))

        def each_job(p: Any, part: int, parts: int) -> None:
            for job in range(p.body_jobs * part // parts, p.body_jobs * (part + 1) // parts):
                run(p, job)

        return each_job


@dataclass(frozen=True)
class Panels:
    """The right operand of a product, as the kernel reads it."""

    view: View  # [..., panel, row, column]
    is_packed: bool


class TargetSchedule(Schedule):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        features = target.features.split(",")
        self.lanes = 16 if "+avx512f" in features else 8 if "+avx" in features else 4
        self.registers = 32 if "+avx512f" in features or "+neon" in features else 16
        self.workers = Workers(self.lanes, masks=True, team=1, job_size=JOB_SIZE)
        self.walker = Walker(*sizes([0] * len(fields(Walker))))
        self._packed: dict[Value, Panels] = {}  # each step of a recurrence reads the same weights

    def deal(self, body: Jobs) -> Kernel:
        return EachJob(body)

    def build(self, kernel: Kernel) -> bytes:
        from compiler.cpu.build import build_object  # imports numba, which is slow

        return build_object(kernel, self.target)

    def product(self, node: Node) -> Kernel:
        return self._convolution(node, node.op) if isinstance(node.op, Conv) else self._matmul(node)

    def _matmul(self, node: Node) -> Gemm:
        left, right = node.inputs
        a, dtype = view_of(left), _operand_type(left)
        if a.dtype != dtype or not a.has_contiguous_rows:
            a = self.padded_copy(a, dtype, a.shape)
        width = self._panel_width(right.shape[-1])
        if right.data is not None:
            b = self._packed[right] = self._packed.get(right) or _pack(right.data, width)
        else:
            b = (self._paired if dtype == LEVELS else self._in_place)(view_of(right), width)
        batches = Batches.of_matmul(a, b.view.axes(None, -3), node.output.shape)
        return self._gemm(node, batches, np.zeros(1, np.int64), a.shape[-1], b, right.shape[-1])

    def _convolution(self, node: Node, op: Conv) -> Gemm:
        image, weights = view_of(node.inputs[0]).move_last(1), node.inputs[1].data
        assert weights is not None
        window, stops = op.window, node.output.shape[2:]
        axes = zip(stops, window.sizes, window.strides, window.dilations, window.pads, image.shape[1:-1], strict=True)
        reach = [max((stop - 1) * step + (k - 1) * d + 1, pad + size) for stop, k, step, d, pad, size in axes]
        padded = (image.shape[0], *reach, image.shape[-1])
        dtype = _operand_type(node.inputs[0])
        if padded != image.shape or image.dtype != dtype or not image.has_contiguous_rows:
            image = self.padded_copy(image, dtype, padded, (0, *window.pads, 0))

        filters, channels = len(weights) // op.groups, weights.shape[1]
        taps = image.axes(1, -1).slice([0] * len(stops), window.sizes, window.dilations)
        length = channels
        if taps.strides[-1] == channels:  # a line of the window is one run
            taps, length = taps.axes(None, -1), channels * window.sizes[-1]
        by_run = np.moveaxis(weights, 1, -1).reshape(op.groups, filters, -1, length)
        matrices = zero_padded(by_run, -1, _depth_step(dtype)).reshape(op.groups, filters, -1).transpose(0, 2, 1)
        b = _pack(matrices, self._panel_width(filters))
        corners = window_corners(image, stops, window.strides)
        batches = Batches.of_groups(corners, op.groups, channels, b.view.strides[0], filters)
        return self._gemm(node, batches, taps.offsets(), length, b, filters)

    def _panel_width(self, columns: int) -> int:
        """The widest that wastes under an eighth of the work on columns that do not exist."""
        widths = [vectors * self.lanes for vectors in range(self.registers // 8, 0, -1)]
        needed = -(-columns // self.lanes) * self.lanes
        return next(width for width in widths if -columns % width + columns < needed * 1.125)

    def _in_place(self, b: View, width: int) -> Panels:
        if b.dtype != FLOAT32 or not b.has_contiguous_rows:
            b = self.padded_copy(b, FLOAT32, b.shape)
        shape = (*b.shape[:-2], -(-b.shape[-1] // width), b.shape[-2], width)
        return Panels(replace(b, shape=shape, strides=(*b.strides[:-2], width, b.strides[-2], 1)), is_packed=False)

    def _paired(self, b: View, width: int) -> Panels:
        """Integers that the model computes, packed at run time."""
        *batch, depth, columns = b.shape
        pairs, panels, rank = -(-depth // 2), -(-columns // width), len(batch)
        padded = self.padded_copy(b, LEVELS, (*batch, pairs * 2, panels * width)).reshape(
            (*batch, pairs, 2, panels, width)
        )
        assert padded
        turned = padded.transpose([*range(rank), rank + 2, rank, rank + 3, rank + 1])
        packed = self.padded_copy(turned, LEVELS, turned.shape).reshape((*batch, panels, pairs * 2, width))
        assert packed
        return Panels(packed, is_packed=True)

    def _gemm(self, node: Node, batches: Batches, taps: np.ndarray, length: int, b: Panels, columns: int) -> Gemm:
        """Each row of the left operand is `length` elements at each of `taps`."""
        panels, _, width = b.view.shape[-3:]
        rows, vectors = batches.rows.size, width // self.lanes
        heights = (1,) if rows == 1 else (6, 4, 2) if vectors > self.registers // 16 else (8, 4, 2)
        step = _depth_step(batches.rows.dtype)
        length += -length % step
        piece = -(-length // (math.ceil(length / PASS_DEPTH) * step)) * step
        runs = [
            (tap + start, i * length + start, min(piece, length - start))
            for i, tap in enumerate(taps)
            for start in range(0, length, piece)
        ]
        runs_per_pass = min(PASS_DEPTH // piece, len(runs))
        # Blocks are equal, and many enough that the threads' shares of the jobs are nearly equal too.
        blocks = max(-(-rows // MAX_BLOCK_ROWS), -(-4 * (self.target.processors - 1) // (panels * len(batches.table))))
        block_rows = -(-rows // (blocks * heights[0])) * heights[0]
        formula, results = results_of(node)
        return Gemm(
            heights=heights,
            vectors=vectors,
            lanes=self.lanes,
            a=Address(batches.rows),
            row_offsets=Address(View.of(batches.rows.offsets())),
            runs=Address(View.of(np.array(runs, np.int64))),
            run_count=Size(len(runs)),
            runs_per_pass=Size(runs_per_pass),
            b=Address(b.view),
            b_row_stride=width if b.is_packed else Size(b.view.strides[-2]),
            b_panel_stride=Size(b.view.strides[-3]),
            pass_size=Size(runs_per_pass * piece * width * b.is_packed),
            batches=Address(View.of(batches.table)),
            rows=Size(rows),
            columns=Size(columns),
            ragged=columns % self.lanes != 0,
            block_rows=Size(block_rows),
            jobs=Size(len(batches.table) * -(-rows // block_rows) * panels),
            epilogue=Epilogue.of(formula, results[:-1], results[-1]),
        )


def _operand_type(left: Value) -> np.dtype:
    return LEVELS if left.dtype == LEVELS else FLOAT32


def _depth_step(dtype: np.dtype) -> int:
    return 2 if dtype == LEVELS else 1


def _pack(matrices: np.ndarray, width: int) -> Panels:
    """[..., k, n] becomes [..., n / width, k, width]. The bytes are only moved when the weights are written."""
    step = _depth_step(matrices.dtype)
    if matrices.dtype == LEVELS and np.array_equal(narrow := matrices.astype(np.int8), matrices):
        matrices = narrow
    padded = zero_padded(zero_padded(matrices, -1, width), -2, step)
    *batch, depth, columns = padded.shape
    split = padded.reshape(*batch, depth // step, step, columns // width, width)
    view = View.dense((*batch, columns // width, depth, width), padded.dtype)
    view.buffer.data = np.moveaxis(split, (-2, -3), (-4, -1))
    return Panels(view, is_packed=True)
