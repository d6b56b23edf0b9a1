"""Plans the GPU's kernels: picks one for each product, packs its weights, and aligns its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Address, Kernel, Size, Stage, TiledAddress, sizes
from compiler.codegen.operands import Operand, Workers
from compiler.codegen.products import Batches, window_corners, zero_padded
from compiler.codegen.schedule import Jobs, Schedule, results_of, view_of
from compiler.cuda import tiles
from compiler.cuda.attention import KEYS, FusedAttention, queries_per_block
from compiler.cuda.fragments import GROUP, Results, shuffled
from compiler.cuda.mma import CHUNKS, ROW_BYTES, MmaGemm, Taps
from compiler.cuda.ptx import CHUNK, WARP
from compiler.cuda.wgmma import WgmmaGemm, Windows
from compiler.dtypes import FLOAT16, FLOAT32, HALVES, LEVELS
from compiler.executable import Grid, Tiling
from compiler.graph.graph import Node, Value
from compiler.graph.primitives import Attention, Conv, Window
from compiler.graph.view import View, collapse

THREADS = 256


@dataclass(frozen=True)
class EachThread:
    """One thread for each of a shared kernel's jobs."""

    body: Jobs

    blocks_per_processor = 1

    @property
    def grid(self) -> Grid:
        return Grid(-(-self.body.jobs.number // THREADS), THREADS)

    def program(self, stage: Stage) -> Callable[..., None]:
        from compiler.cuda.numba_cuda import cuda

        run = stage(lambda kernel, job: kernel.body.run(job))

        def each_thread(p: Any) -> None:
            job = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
            if job < p.body_jobs:
                run(p, job)

        return each_thread


class TargetSchedule(Schedule):
    workers = Workers(lanes=8, masks=False, team=WARP, job_size=1)

    def deal(self, body: Jobs) -> Kernel:
        return EachThread(body)

    def build(self, kernel: Kernel) -> bytes:
        from compiler.cuda.build import assemble, build_ptx  # imports numba, which is slow

        return assemble(build_ptx(kernel, self.target.arch), self.target.arch)[0]

    def product(self, node: Node) -> Kernel:
        if isinstance(node.op, Attention):
            return self._attention(node, node.op)
        return self._convolution(node, node.op) if isinstance(node.op, Conv) else self._matmul(node)

    def _operand_type(self, node: Node) -> np.dtype:
        """Both operands are converted to 16 bits if one has them, or if that is the precision asked for."""
        if node.inputs[0].dtype == LEVELS:
            return FLOAT16
        return next((value.dtype for value in node.inputs[:2] if value.dtype in HALVES), self.target.dtype)

    def _has_wgmma(self, dtype: np.dtype) -> bool:
        return self.target.arch == "sm_90a" and (dtype != FLOAT32 or self.target.tf32)

    def _in_chunks(self, view: View, dtype: np.dtype) -> View:
        """With a last axis of whole, aligned 16-byte chunks of `dtype`: the view itself, or a zero-padded copy."""
        chunk = CHUNK // dtype.itemsize
        aligned = math.gcd(chunk, view.offset, view.shape[-1], *view.strides[:-1]) == chunk
        if view.dtype == dtype and view.strides[-1] == 1 and aligned:
            return view
        return self.padded_copy(view, dtype, (*view.shape[:-1], -(-view.shape[-1] // chunk) * chunk))

    def _depth_last(self, matrices: Value, dtype: np.dtype) -> View:
        if matrices.data is None:
            return self._in_chunks(view_of(matrices).move_last(-2), dtype)
        return View.of(_packed(matrices.data.swapaxes(-1, -2), dtype, CHUNK))

    def _matmul(self, node: Node) -> Kernel:
        dtype, (left, right) = self._operand_type(node), node.inputs
        a = self._in_chunks(view_of(left), dtype)
        if self._has_wgmma(dtype) and right.data is not None and right.rank == 2 and (matrix := _as_matrix(a)):
            return self._wgmma(node, matrix, right.data.T[:, None], None)
        b = self._depth_last(right, dtype)
        batches = Batches.of_matmul(a, b.axes(None, -2), node.output.shape)
        runs = collapse(batches.rows.shape, [batches.rows.strides])
        rows = replace(batches.rows, shape=tuple(size for size, _ in runs), strides=tuple(s for _, (s,) in runs))
        return self._mma(node, replace(batches, rows=rows), None, b)

    def _convolution(self, node: Node, op: Conv) -> Kernel:
        dtype, window, stops = self._operand_type(node), op.window, node.output.shape[2:]
        image, weights = view_of(node.inputs[0]).move_last(1), node.inputs[1].data
        assert weights is not None
        if len(stops) > 3:
            raise NotImplementedError(f"a GPU convolution has at most 3 spatial axes, and this has {len(stops)}")
        by_tap = np.moveaxis(weights, 1, -1).reshape(len(weights), -1, weights.shape[1])
        grouped = image.reshape((*image.shape[:-1], op.groups, weights.shape[1]))
        assert grouped  # splitting one axis never needs a copy
        grouped = self._in_chunks(grouped, dtype)
        image = replace(
            grouped.axes(None, -2), shape=(*image.shape[:-1], grouped.shape[-1]), strides=(*grouped.strides[:-2], 1)
        )
        if self._has_wgmma(dtype) and op.groups == 1:
            is_pointwise = by_tap.shape[1] == 1 and stops == image.shape[1:-1] and set(window.strides) == {1}
            if is_pointwise and (matrix := _as_matrix(image)):
                return self._wgmma(node, matrix, by_tap, None)
            if _copy_engine_gathers(image, window, stops):
                return self._wgmma(node, image, by_tap, window)
        packed = _packed(by_tap, dtype, CHUNK)
        b = View.of(packed.reshape(op.groups, len(weights) // op.groups, -1))
        corners = window_corners(image, stops, window.strides)
        batches = Batches.of_groups(corners, op.groups, grouped.strides[-2], b.strides[0], b.shape[1])
        return self._mma(node, batches, _taps(image, window), b)

    def _results(self, node: Node, rows: int, columns: int, tile_columns: int) -> Results:
        formula, views = results_of(node)
        lanes = math.gcd(self.workers.lanes_for(views), columns)
        epilogue = Epilogue.of(formula, views[:-1], views[-1])
        return Results(epilogue, Size(rows), Size(columns), lanes, ragged=columns % tile_columns != 0)

    def _mma(self, node: Node, batches: Batches, taps: Taps | None, b: View) -> MmaGemm:
        rows, (columns, depth), count = batches.rows.size, b.shape[-2:], len(batches.table)
        tile = tiles.choose_mma(rows, columns, count, self.target.processors)
        row_tiles, column_tiles = -(-rows // tile.rows), -(-columns // tile.columns)
        return MmaGemm(
            tile=tile,
            exact=b.dtype == FLOAT32 and not self.target.tf32,
            a=Address(batches.rows),
            row_sizes=sizes(batches.rows.shape),
            row_strides=sizes(batches.rows.strides),
            taps=taps,
            b=Address(b),
            b_stride=Size(b.strides[-2]),
            depth=Size(depth),
            batches=Address(View.of(batches.table.astype(np.int32))),
            row_tiles=Size(row_tiles),
            column_tiles=Size(column_tiles),
            tiles=Size(count * row_tiles * column_tiles),
            results=self._results(node, rows, columns, tile.columns),
        )

    def _wgmma(self, node: Node, a: View, by_tap: np.ndarray, window: Window | None) -> WgmmaGemm:
        """`by_tap` is the weights as [column, tap, channel]."""
        columns, per_step = len(by_tap), ROW_BYTES // a.dtype.itemsize
        packed = zero_padded(_packed(by_tap, a.dtype, ROW_BYTES), 0, GROUP)
        b = View.of(packed[shuffled(np.arange(len(packed)))].reshape(len(packed), -1))
        rows, steps = node.output.size // columns, b.shape[1] // per_step
        tile = tiles.choose_wgmma(rows, columns, steps, self.target.processors)
        column_tiles = -(-columns // tile.columns)
        count = -(-rows // tile.rows) * column_tiles
        tiling, windows = _tiling(a, tile.rows), None
        if window:
            stops = node.output.shape[2:]
            lower, upper = _corners(a, window, stops)
            tiling = replace(tiling, lower_corner=lower[::-1], upper_corner=upper[::-1], steps=window.strides[::-1])
            reach = [size * dilation for size, dilation in zip(window.sizes, window.dilations, strict=True)]
            windows = Windows(*map(sizes, (stops, window.strides, window.pads, reach, window.dilations)))
        return WgmmaGemm(
            tile=tile,
            a=TiledAddress(a, tiling),
            b=TiledAddress(b, _tiling(b, tile.columns)),
            windows=windows,
            channels=Size(a.shape[-1]),
            steps=Size(steps),
            column_tiles=Size(column_tiles),
            tiles=Size(count),
            blocks=Size(min(count, self.target.processors * tile.blocks_per_processor)),
            results=self._results(node, rows, columns, tile.columns),
        )

    def _attention(self, node: Node, op: Attention) -> FusedAttention:
        dtype, output = self._operand_type(node), view_of(node.output)
        *heads, queries, depth = output.shape
        q, v = (self._in_chunks(view_of(node.inputs[i]), dtype) for i in (0, 2))
        k = self._depth_last(node.inputs[1], dtype)
        keys = k.shape[-2]
        scores = View.dense((*heads, queries, keys), FLOAT32)
        extras = [view_of(value).expand(scores.shape) for value in node.inputs[3:]]
        query_blocks = -(-queries // queries_per_block(depth))
        by_head = [Operand.of(view.expand((*heads, *view.shape[-2:]))) for view in (q, k, v, output)]
        return FusedAttention(
            depth,
            sizes(heads),
            q=by_head[0],
            k=by_head[1],
            v=by_head[2],
            output=by_head[3],
            queries=Size(queries),
            keys=Size(keys),
            ragged=keys % KEYS != 0,
            scores=Epilogue.of(op.scores, extras, replace(output, shape=scores.shape, strides=scores.strides)),
            score_lanes=min(self.workers.lanes_for([*extras, scores]), 2),
            query_blocks=Size(query_blocks),
            blocks=Size(math.prod(heads) * query_blocks),
        )


def _packed(weights: np.ndarray, dtype: np.dtype, multiple_of_bytes: int) -> np.ndarray:
    return np.ascontiguousarray(zero_padded(weights, -1, multiple_of_bytes // dtype.itemsize), dtype)


def _as_matrix(view: View) -> View | None:
    """As rows that the copy engine can step through, if they are evenly spaced."""
    matrix = view.reshape((math.prod(view.shape[:-1]), view.shape[-1]))
    return matrix if matrix and _is_ascending(matrix) else None


def _is_ascending(view: View) -> bool:
    return all(stride > 0 or size == 1 for size, stride in zip(view.shape, view.strides, strict=True))


def _tiling(view: View, rows: int) -> Tiling:
    size = view.dtype.itemsize
    strides = tuple(stride * size or CHUNK for stride in view.strides[-2::-1])  # any will do for an axis of size 1
    return Tiling(view.dtype.name, view.shape[::-1], strides, (ROW_BYTES // size, rows))


def _corners(image: View, window: Window, stops: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Where the first window starts, from the image's first pixel, and the last one, from its last."""
    axes = zip(stops, window.strides, window.pads, image.shape[1:-1], strict=True)
    return tuple(-pad for pad in window.pads), tuple((stop - 1) * step - pad - (n - 1) for stop, step, pad, n in axes)


def _copy_engine_gathers(image: View, window: Window, stops: Sequence[int]) -> bool:
    """Within the limits of its im2col mode, and with channels enough to fill half of each step."""
    if len(stops) != 2 or image.shape[-1] * image.dtype.itemsize < ROW_BYTES // 2 or not _is_ascending(image):
        return False
    reach = [(size - 1) * dilation for size, dilation in zip(window.sizes, window.dilations, strict=True)]
    lower, upper = _corners(image, window, stops)
    return max(window.strides) <= 8 and all(abs(distance) < 128 for distance in (*lower, *upper, *reach))


def _taps(image: View, window: Window) -> Taps:
    chunk = CHUNK // image.dtype.itemsize
    *positions, channel = np.indices((*window.sizes, image.shape[-1] // chunk)).reshape(len(window.sizes) + 1, -1)
    distances = [
        at * dilation - pad for at, dilation, pad in zip(positions, window.dilations, window.pads, strict=True)
    ]
    table = np.zeros((len(channel), 4), np.int32)
    table[:, 0] = np.dot(image.strides[1:-1], distances) + channel * chunk
    table[:, 1 : 1 + len(distances)] = np.transpose(distances)
    return Taps(Address(View.of(zero_padded(table, 0, CHUNKS))), sizes(window.strides), sizes(image.shape[1:-1]))
