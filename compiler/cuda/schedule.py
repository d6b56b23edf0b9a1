"""Plans the GPU's kernels: picks the candidates for each layer, and aligns their operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Address, Kernel, Size, sizes
from compiler.codegen.masks import key_limits, plain_scale
from compiler.codegen.operands import Operand, Workers
from compiler.codegen.padding import pad_kernel
from compiler.codegen.products import Batches, window_corners, zero_padded
from compiler.codegen.schedule import Jobs, Launch, Schedule, results_of, view_of
from compiler.codegen.strips import fits_strips, strips_kernels
from compiler.cuda import tiles, wgmma_attention
from compiler.cuda.attention import FusedAttention, attention_heights
from compiler.cuda.each_thread import SMALL_THREADS, THREADS, EachThread, bundled
from compiler.cuda.fragments import Results
from compiler.cuda.mma import CHUNKS, MmaGemm, Taps
from compiler.cuda.ptx import CHUNK, WARP
from compiler.cuda.wgmma_plan import Operands, as_blocks, gathers, is_readable, merge_groups, wgmma_kernels
from compiler.dtypes import FLOAT16, FLOAT32, FLOATS, HALVES, LEVELS, UINT8
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import Attention, Conv, Pool, Shape, Window
from compiler.graph.view import View, collapse
from compiler.target import Target

MAX_THREADS = 1024
THIN_BYTES = 32  # the copy engine's narrowest step; it takes as long for a pixel with less


class TargetSchedule(Schedule):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.workers = Workers(lanes=8, masks=False, team=MAX_THREADS, job_size=1, wanted=512 * target.processors)
        self._rivals: Sequence[Kernel] = ()

    def plan(self, graph: Graph) -> None:
        super().plan(graph)
        self.launches = bundled(self.launches)

    def add(self, node: Node) -> None:
        super().add(node)
        if self._rivals:
            self.launches[-1], self._rivals = replace(self.launches[-1], rivals=tuple(self._rivals)), ()

    def deal(self, body: Jobs) -> Kernel:
        team = getattr(body, "team", 1)
        usual = SMALL_THREADS if body.jobs.number < self.workers.wanted else THREADS
        return EachThread(body, team if team > WARP else usual)

    def build(self, kernel: Kernel) -> bytes:
        from compiler.cuda.build import assemble, build_ptx  # imports numba, which is slow

        return assemble(build_ptx(kernel, self.target.arch), self.target.arch)[0]

    def product(self, node: Node) -> Kernel:
        if isinstance(node.op, Attention):
            return self._first(self._attention(node, node.op))
        return self._convolution(node, node.op) if isinstance(node.op, Conv) else self._matmul(node)

    def padded_copy(self, source: View, dtype: np.dtype, shape: Shape, starts: Sequence[int] | None = None) -> View:
        if shape == source.shape:
            return super().padded_copy(source, dtype, shape)
        result = View.dense(shape, dtype)
        kernel = pad_kernel(source, result, starts or [0] * len(shape), self.workers)
        self.launches.append(Launch(self.deal(kernel), "copy", self._node))
        return result

    def _first(self, candidates: Sequence[Kernel]) -> Kernel:
        self._rivals = candidates[1:]
        return candidates[0]

    def _slide(self, node: Node, op: Pool | Conv) -> Kernel:
        if not fits_strips(op.window):
            return super()._slide(node, op)
        return self._first([*map(self.deal, strips_kernels(*self._sliding(node, op)))])

    def _operand_type(self, node: Node) -> np.dtype:
        """Both operands are converted to 16 bits if one has them, or if that is the precision asked for."""
        if node.inputs[0].dtype in (LEVELS, UINT8):
            return FLOAT16
        if self.target.is_strict and node.output.dtype in FLOATS:
            return FLOAT32
        return next((value.dtype for value in node.inputs[:2] if value.dtype in HALVES), self.target.dtype)

    def _wgmma_type(self, node: Node) -> np.dtype | None:
        """Of the left operand, if that kernel can be used."""
        dtype = UINT8 if node.inputs[0].dtype == UINT8 else self._operand_type(node)
        return dtype if self.target.arch == "sm_90a" and (dtype != FLOAT32 or self.target.tf32) else None

    def _in_chunks(self, view: View, dtype: np.dtype) -> View:
        """With a last axis of whole, aligned 16-byte chunks of `dtype`: the view itself, or a zero-padded copy."""
        chunk = CHUNK // dtype.itemsize
        aligned = math.gcd(chunk, view.offset, view.shape[-1], *view.strides[:-1]) == chunk
        return view if view.dtype == dtype and view.strides[-1] == 1 and aligned else self._chunked_copy(view, dtype)

    def _chunked_copy(self, view: View, dtype: np.dtype) -> View:
        length = view.shape[-1]
        return self.padded_copy(view, dtype, (*view.shape[:-1], length + -length % (CHUNK // dtype.itemsize)))

    def _readable(self, view: View, dtype: np.dtype, as_matrix: bool) -> View:
        """The view or a copy, which the copy engine can read."""
        shape = (math.prod(view.shape[:-1]), view.shape[-1]) if as_matrix else view.shape
        result = view.reshape(shape)
        if not (result and result.dtype == dtype and is_readable(result)):
            result = self._chunked_copy(view, dtype).narrow(-1, 0, shape[-1]).reshape(shape)
        assert result
        return result

    def _depth_last(self, matrices: Value, dtype: np.dtype) -> View:
        if matrices.data is None:
            return self._in_chunks(view_of(matrices).move_last(-2), dtype)
        return View.of(_packed(matrices.data.swapaxes(-1, -2), dtype))

    def _matmul(self, node: Node) -> Kernel:
        left, right = node.inputs
        if right.data is not None and right.rank == 2 and (dtype := self._wgmma_type(node)) is not None:
            return self._wgmma(node, Operands(self._readable(view_of(left), dtype, True), right.data.T[:, None]))
        dtype = self._operand_type(node)
        a, b = self._in_chunks(view_of(left), dtype), self._depth_last(right, dtype)
        batches = Batches.of_matmul(a, b.axes(None, -2), node.output.shape)
        runs = collapse(batches.rows.shape, [batches.rows.strides])
        rows = replace(batches.rows, shape=tuple(size for size, _ in runs), strides=tuple(s for _, (s,) in runs))
        return self._mma(node, replace(batches, rows=rows), None, b)

    def _convolution(self, node: Node, op: Conv) -> Kernel:
        window, stops = op.window, node.output.shape[2:]
        image, weights = view_of(node.inputs[0]).move_last(1), node.inputs[1].data
        assert weights is not None
        by_tap = np.moveaxis(weights, 1, -1).reshape(len(weights), -1, weights.shape[1])
        dtype = self._wgmma_type(node)
        if dtype is not None and (operands := self._windows(Operands(image, by_tap, window, stops, op.groups), dtype)):
            return self._wgmma(node, operands)
        dtype = self._operand_type(node)
        grouped = image.reshape((*image.shape[:-1], op.groups, weights.shape[1]))
        assert grouped  # splitting one axis never needs a copy
        grouped = self._in_chunks(grouped, dtype)
        image = replace(
            grouped.axes(None, -2), shape=(*image.shape[:-1], grouped.shape[-1]), strides=(*grouped.strides[:-2], 1)
        )
        b = View.of(_packed(by_tap, dtype).reshape(op.groups, len(weights) // op.groups, -1))
        corners = window_corners(image, stops, window.strides)
        batches = Batches.of_groups(corners, op.groups, grouped.strides[-2], b.strides[0], b.shape[1])
        return self._mma(node, batches, _taps(image, window), b)

    def _windows(self, given: Operands, dtype: np.dtype) -> Operands | None:
        """The convolution in a form that the copy engine gathers, if there is one."""
        image, window, stops = given.a, given.window, given.stops
        assert window
        if given.groups == 1 and set(window.sizes) == set(window.strides) == {1} and stops == image.shape[1:-1]:
            return Operands(self._readable(image, dtype, True), given.weights)
        if len(stops) == 1:  # as an image of one line
            window = Window((1, *window.sizes), (1, *window.strides), (1, *window.dilations), (0, *window.pads))
            image, stops = image.expand((1, *image.shape)).transpose((1, 0, 2, 3)), (1, *stops)
        if len(stops) != 2 or not gathers(image.shape, window, stops):
            return None
        is_thin = given.groups == 1 and image.shape[-1] * dtype.itemsize < THIN_BYTES
        if is_thin and window.dilations == (1, 1) and max(window.strides) > 1:
            return self._blocks(Operands(image, given.weights, window, stops), dtype)
        if not (merged := merge_groups(given.weights, given.groups, dtype)):
            return None
        return Operands(self._readable(image, dtype, False), merged[0], window, stops, merged[1])

    def _blocks(self, given: Operands, dtype: np.dtype) -> Operands:
        """A thin image, copied so that each block of pixels that the stride passes over is one wider pixel."""
        window, channels, chunk = given.window, given.a.shape[-1], CHUNK // dtype.itemsize
        assert window
        room = channels + -channels % (chunk // math.gcd(chunk, math.prod(window.strides)))
        operands = as_blocks(given, room)
        shape = operands.a.shape
        image = self.padded_copy(given.a, dtype, (*shape[:-1], *window.strides, room), (0, *window.pads, 0))
        return replace(operands, a=View(image.buffer, shape, operands.a.strides))

    def _results(self, node: Node, rows: int, columns: int) -> Results:
        formula, views = results_of(node)
        lanes = math.gcd(self.workers.lanes_for(views), columns, CHUNK // node.output.dtype.itemsize)
        return Results(Epilogue.of(formula, views[:-1], views[-1]), Size(rows), Size(columns), lanes)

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
            results=replace(self._results(node, rows, columns), ragged=columns % tile.columns != 0),
        )

    def _wgmma(self, node: Node, operands: Operands) -> Kernel:
        columns = len(operands.weights)
        results = self._results(node, node.output.size // columns, columns)
        return self._first(wgmma_kernels(operands, results, self.target.processors))

    def _attention(self, node: Node, op: Attention) -> list[FusedAttention]:
        dtype, output = self._operand_type(node), view_of(node.output)
        *heads, queries, depth = output.shape
        q, v = (self._in_chunks(view_of(node.inputs[i]), dtype) for i in (0, 2))
        k = self._depth_last(node.inputs[1], dtype)
        keys = k.shape[-2]
        scores = View.dense((*heads, queries, keys), FLOAT32)
        formula, limits = key_limits(op.scores, node.inputs[3:], queries, keys) or (op.scores, None)
        read = max(int(step.value) for step in formula.instructions if step.op == "input")
        extras = [view_of(value).expand(scores.shape) for value in node.inputs[3 : 3 + read]]
        if len(heads) == 2 and k.shape[1:-2] == v.shape[1:-2] and 1 < (groups := math.prod(k.shape[1:-2])) < heads[1]:
            heads = [heads[0], groups, heads[1] // groups]
        by_head = [Operand.of(_by_head(view, output.shape[:-2], heads)) for view in (q, k, v, output)]
        table = None
        if limits is not None:
            table = Address(View.of(np.stack([limits, np.maximum.accumulate(limits)], 1).astype(np.int32)))
        if scale := plain_scale(formula):
            formula = Formula.copy(FLOAT32)
        kind, heights = FusedAttention, attention_heights(depth, math.prod(heads) * queries, self.target.processors)
        if self.target.arch == "sm_90a" and dtype in HALVES and depth == wgmma_attention.DEPTH:
            kind = wgmma_attention.WgmmaAttention
        return [
            kind(
                depth,
                height,
                sizes(heads),
                q=by_head[0],
                k=by_head[1],
                v=by_head[2],
                output=by_head[3],
                queries=Size(queries),
                keys=Size(keys),
                ragged=keys % FusedAttention.keys_per_step(dtype) != 0,
                limits=table,
                scores=Epilogue.of(formula, extras, replace(output, shape=scores.shape, strides=scores.strides)),
                scale=scale,
                score_lanes=min(self.workers.lanes_for([*extras, scores]), 2),
                query_blocks=Size(-(-queries // height)),
                blocks=Size(math.prod(heads) * -(-queries // height)),
            )
            for height in heights
        ]


def _by_head(view: View, given: Shape, heads: Sequence[int]) -> View:
    """With these leading axes, which are the `given` ones unless groups of heads share their keys and values."""
    is_shared = len(heads) > len(given) and view.shape[1:-2] == (heads[1],)
    shape = (*heads[:2], 1) if is_shared else heads
    result = (view if is_shared else view.expand((*given, *view.shape[-2:]))).reshape((*shape, *view.shape[-2:]))
    assert result  # splitting one axis never needs a copy
    return result.expand((*heads, *view.shape[-2:]))


def _packed(weights: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(zero_padded(weights, -1, CHUNK // dtype.itemsize), dtype)


def _taps(image: View, window: Window) -> Taps:
    chunk = CHUNK // image.dtype.itemsize
    *positions, channel = np.indices((*window.sizes, image.shape[-1] // chunk)).reshape(len(window.sizes) + 1, -1)
    distances = [
        at * dilation - pad for at, dilation, pad in zip(positions, window.dilations, window.pads, strict=True)
    ]
    table = np.zeros((len(channel), len(distances) // 4 * 4 + 4), np.int32)
    table[:, 0] = np.dot(image.strides[1:-1], distances) + channel * chunk
    table[:, 1 : 1 + len(distances)] = np.transpose(distances)
    return Taps(Address(View.of(zero_padded(table, 0, CHUNKS))), sizes(window.strides), sizes(image.shape[1:-1]))
