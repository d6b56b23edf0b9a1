"""Schedules a graph for a CPU: chooses each layer's kernel, and packs or copies its operands to suit it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compiler.codegen.attention_masks import key_limits
from compiler.codegen.direct_convolution import direct_convolution
from compiler.codegen.epilogue import Epilogue
from compiler.codegen.gemm_layout import (
    GemmBatches,
    block_diagonal_weights,
    groups_to_merge,
    window_origins,
    zero_padded,
)
from compiler.codegen.kernel import Address, Kernel, Size, Stage, buffers
from compiler.codegen.operands import Workers
from compiler.codegen.schedule import JobKernel, Launch, Schedule, epilogue_of, view_of
from compiler.cpu.attention import attention_kernel
from compiler.cpu.block_digits import DigitFormat, split_digits_kernel
from compiler.cpu.cached_attention import cached_attention_kernel
from compiler.cpu.depthwise import Depthwise, depthwise_kernel, fits_depthwise_kernel
from compiler.cpu.exact_sums import needs_exact_sums
from compiler.cpu.executor import WorkStealingExecutor
from compiler.cpu.extremes import ExtremesKernel
from compiler.cpu.gemm import FusedProducer, Gemm, LeftOperand, Producer, RightOperand, gemm_kernel, should_stream
from compiler.cpu.gemv import float_gemv_kernel, gemv_kernel, uncached_weights
from compiler.cpu.grouped import fits_grouped_kernel, grouped_kernel
from compiler.cpu.in_place import overwrite_residuals
from compiler.cpu.integer_winograd import choose_integer_transforms
from compiler.cpu.microkernel import MicroKernel, depth_step
from compiler.cpu.packed_gemv import PackedOperands, suits_integers
from compiler.cpu.producer_fusion import ElementwiseProducer, block_unit, find_fusable_producers, per_thread_blocks
from compiler.cpu.register_tiles import tall_tiles, wide_tiles
from compiler.cpu.scaled_gemm_plan import ScaledGemmPlanner
from compiler.cpu.winograd import PaddedImage, can_detect_cancellation, choose_transforms, winograd_kernel
from compiler.dtypes import BFLOAT16, FLOAT32, QUANTISED_DTYPE, UINT8
from compiler.graph.graph import Graph, Node, Value, merge_origins
from compiler.graph.primitives import Attention, CachedAttention, Conv, Extremes, Map, PackedMatMul, Pool, Shape, Window
from compiler.graph.view import View
from compiler.target import Target

JOB_SIZE = 4096  # elements: enough to hide a job's index arithmetic
MIN_RUN_STEPS = 16  # with fewer channels, a padded copy costs less than finding each tap's address
MAX_MASKED_TAPS = 63  # the bits of an int64
MAPPED_BYTES = 256 << 20  # a run reads too little of lookup tables above this total size to be worth a copy
ONE_TAP = np.zeros(1, np.int64)


@dataclass(frozen=True)
class ParallelFor:
    """Gives each thread an equal, contiguous range of the body's jobs (static scheduling)."""

    body: JobKernel

    def program(self, stage: Stage) -> Callable[..., None]:
        run = stage(lambda kernel, job: kernel.body.run(job))

        def parallel_for(p: Any, part: int, parts: int) -> None:
            for job in range(p.body_jobs * part // parts, p.body_jobs * (part + 1) // parts):
                run(p, job)

        return parallel_for


class TargetSchedule(Schedule):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        # Two vectors at a time, so that the latencies of a long formula overlap.
        self.workers = Workers(2 * target.lanes, has_masked_access=True, team=1, job_size=JOB_SIZE)
        self.executor = WorkStealingExecutor.of(target)
        self.packed_panel = MicroKernel.widest(target)
        self._packed: dict[tuple[Value, int, int], View] = {}  # each step of a recurrence reads the same weights
        self._scaled = ScaledGemmPlanner(target)

    def parallelise(self, body: JobKernel) -> Kernel:
        return ParallelFor(body)

    def build(self, kernel: Kernel) -> bytes:
        from compiler.cpu.build import build_object  # imports numba, which is slow

        return build_object(kernel, self.target)

    def plan(self, graph: Graph) -> None:
        self._exact = needs_exact_sums(graph)
        self._uncached = uncached_weights(graph)
        producers = find_fusable_producers(graph)
        if self.target.in_place:
            overwrite_residuals(graph, producers)
        fused = set(producers.values())
        for node in graph.nodes:
            if node in producers:
                self._add_with_producer(producers[node], node)
            elif isinstance(node.op, Extremes):
                self._add_extremes(node)
            elif node not in fused:
                self.add(node)
        self._map_large_tables()

    def _map_large_tables(self) -> None:
        """Marks the constants that only gathers read as cold, so that only the rows that are read take memory."""
        tables, others = (
            {
                buffer
                for launch in self.launches
                if (launch.kind == "gather") == wanted
                for buffer in buffers(launch.kernel)
            }
            for wanted in (True, False)
        )
        tables = {buffer for buffer in tables - others if buffer.data is not None}
        if sum(buffer.nbytes for buffer in tables) > MAPPED_BYTES:
            for buffer in tables:
                buffer.is_cold = True

    def product_kernels(self, node: Node) -> Sequence[Kernel]:
        match node.op:
            case Conv() as op:
                return [self._convolution(node, op)]
            case Attention() as op:
                return [self._attention(node, op)]
            case CachedAttention() as op:
                views = [*map(view_of, node.inputs)]
                views[:3] = (self._contiguous(view, view.dtype) for view in views[:3])
                return [cached_attention_kernel(op, views, view_of(node.output), self.target)]
            case PackedMatMul() as op:
                return [self._packed_matmul(node, op)]
        return [self._matmul(node)]

    def _sliding_window_kernels(self, node: Node, op: Pool | Conv) -> Sequence[Kernel]:
        if fits_depthwise_kernel(op.window, node.inputs[0].dtype):
            return [self.parallelise(self._depthwise(node, op))]
        return super()._sliding_window_kernels(node, op)

    def _depthwise(self, node: Node, op: Pool | Conv, output: View | None = None) -> Depthwise:
        image = self._contiguous(view_of(node.inputs[0]).move_last(1), FLOAT32)
        operation, weights = (op.operation, None) if isinstance(op, Pool) else ("add", node.inputs[1].data)
        shape, epilogue = _channels_last(node.output), _epilogue(node, output)
        return depthwise_kernel(op.window, operation, image, weights, shape, epilogue, self.target.lanes)

    def _add_with_producer(self, first: Node, second: Node) -> None:
        self._node = node = replace(second, origins=merge_origins(first, second))
        image, weights = view_of(first.output).move_last(1), second.inputs[1].data
        assert weights is not None
        width, channels = image.shape[-2:]
        tile = MicroKernel.of(image.size // channels, len(weights), self.target)
        b = RightOperand(tile, tile.pack(weights.reshape(-1, channels).T, depth_step(image.dtype)), True, len(weights))
        source = view_of(first.inputs[0]).move_last(1) if first.inputs[0].rank == 4 else None
        streamed = source if source and should_stream(source, b.panels) else None
        image, block_size = per_thread_blocks(image, block_unit(first), self.target.processors, streamed)
        producer: Producer
        lead = block_size // channels
        if isinstance(first.op, Map):
            inputs = [view_of(value).expand(first.output.shape).move_last(1) for value in first.inputs]
            producer, kind = ElementwiseProducer.of(first.op.formula, inputs, image, self.target.lanes), "convolution"
        else:
            assert isinstance(first.op, Conv)
            producer = replace(self._depthwise(first, first.op, image), prefetches=not streamed)
            kind, lead = "separable convolution", lead + _lines_ahead(first.op.window) * width
        batches = GemmBatches.of_groups(image.axes(None, -1), 1, 0, 0, 0)
        a = LeftOperand(
            batches, ONE_TAP, channels, None, FusedProducer(producer, Size(channels), Size(block_size)), streamed, lead
        )
        scaled = self._scaled_gemm(second, a, weights.reshape(1, -1, channels).transpose(0, 2, 1))
        self.launches.append(Launch(scaled or self._gemm(node, a, b), kind, node))

    def _add_extremes(self, node: Node) -> None:
        self._node, values = node, view_of(node.inputs[0])
        values = values.transpose(values.order)
        if not values.is_row_major:
            values = self.padded_copy(values, FLOAT32, values.shape)
        kernel = ExtremesKernel.of(values, view_of(node.output), self.workers.lanes)
        self.launches.append(Launch(self.parallelise(kernel), "reduction", node))

    def _attention(self, node: Node, op: Attention) -> Kernel:
        queries, keys, values, *extras = map(view_of, node.inputs)
        operands = [self._contiguous(view, FLOAT32) for view in (queries, keys.move_last(-2), values)]
        size = queries.shape[-2], keys.shape[-1]
        formula, limits = key_limits(op.scores, node.inputs[3:], *size) or (op.scores, np.full(*size))
        return attention_kernel(formula, [*operands, *extras], view_of(node.output), limits, self.target)

    def _matmul(self, node: Node) -> Kernel:
        left, right = node.inputs
        dtype, (depth, columns) = _operand_type(left), right.shape[-2:]
        rows = math.prod(left.shape[-2:-1] if right.rank > 2 else left.shape[:-1])
        if right.data is not None and self.target.multiplies_bfloat16 and right.has_bfloat16_pairs and rows > 1:
            dtype = BFLOAT16
        is_gemv = rows == 1 and right.rank == 2 and dtype == FLOAT32 and right in self._uncached
        # Entry points that share their weights must pack them alike, whatever their rows.
        may_suit_rows = right.data is not None and dtype == FLOAT32 and not (is_gemv or self.target.shares_weights)
        tiles = (tall_tiles(rows, self.target) or wide_tiles(rows, self.target)) if may_suit_rows else None
        a, tile = self._contiguous(view_of(left), dtype), MicroKernel.of(rows, columns, self.target, tiles)
        if right.data is not None and right.rank == 2:
            operand = LeftOperand(GemmBatches.of_groups(a.axes(None, -1), 1, 0, 0, 0), ONE_TAP, depth)
            if scaled := self._scaled_gemm(node, operand, right.data[None]):
                return scaled
        if right.data is not None:
            if (key := (right, tile.width, depth_step(dtype))) not in self._packed:
                self._packed[key] = tile.pack(right.data, depth_step(dtype))
            panels = self._packed[key]
            if is_gemv:
                return float_gemv_kernel(a, panels, columns, tile, _epilogue(node), self.target)
        else:
            panels = (self._pack_at_run_time if dtype == QUANTISED_DTYPE else self._unpacked_panels)(
                view_of(right), tile.width
            )
        b = RightOperand(tile, panels, right.data is not None or dtype == QUANTISED_DTYPE, columns)
        batches = GemmBatches.of_matmul(a, panels.axes(None, -3), node.output.shape)
        return self._gemm(node, LeftOperand(batches, ONE_TAP, depth), b)

    def _packed_matmul(self, node: Node, op: PackedMatMul) -> Kernel:
        x, weights, columns = view_of(node.inputs[0]), self.packed_weights(node), node.output.shape[-1]
        *batch, depth = x.shape
        rows, form = math.prod(batch), DigitFormat.of(op.packing, self.target.precision)
        tile = MicroKernel.of(rows, self.packed_panel, self.target)
        if suits_integers(rows, form, self.target):
            split, records = split_digits_kernel(self._contiguous(x, FLOAT32), form)
            self.launches.append(Launch(self.parallelise(split), "packed matrix product", node))
            operands = PackedOperands.of(form, records, weights)
            return gemv_kernel(operands, rows, columns, tile, _epilogue(node), self.target)
        assert isinstance(weights.levels, Address)
        a, panels = self._contiguous(x, FLOAT32), weights.levels.view
        batches = GemmBatches.of_matmul(a, panels.axes(None, -3), node.output.shape)
        return self._gemm(
            node, LeftOperand(batches, ONE_TAP, depth), RightOperand(tile, panels, True, columns, weights)
        )

    def _convolution(self, node: Node, op: Conv) -> Kernel:
        image, dtype = view_of(node.inputs[0]).move_last(1), _operand_type(node.inputs[0])
        assert node.inputs[1].data is not None
        if fits_grouped_kernel(op, node.inputs[1].shape, dtype):
            image, shape = self._contiguous(image, dtype), _channels_last(node.output)
            kernel = grouped_kernel(op, image, node.inputs[1].data, shape, _epilogue(node), self.target.lanes)
            return self.parallelise(kernel)
        merged = groups_to_merge(self.target.lanes, node.output.shape[1], op.groups)  # they fill one vector
        weights = block_diagonal_weights(node.inputs[1].data, op.groups, merged)
        weights = weights.reshape(op.groups // merged, -1, *weights.shape[1:])  # [group, filter, channel, ...]
        window, output = op.window, _channels_last(node.output)
        may_transform = dtype == FLOAT32 and self.target.winograd and node not in self._exact
        size = math.prod(output[:-1]), math.prod(window.sizes), weights.shape[2], weights.shape[1]
        gemm_cost = self._scaled.cost(*size) if op.groups == 1 else 1
        transforms = choose_transforms(window, weights.shape, output, self.target, gemm_cost) if may_transform else None
        if transforms and can_detect_cancellation(node.inputs[1].data, op.groups):
            image = self._contiguous(image, image.dtype)
            direct = direct_convolution(node, image, merged, is_cold=True)
            assert direct
            padded = PaddedImage.of(image, window)
            return winograd_kernel(transforms, weights, padded, direct, output, _epilogue(node), self.target)
        if dtype != FLOAT32 and (transforms := choose_integer_transforms(window, weights, dtype, output, self.target)):
            padded = PaddedImage.of(self._contiguous(image, dtype), window)
            return winograd_kernel(transforms, weights, padded, None, output, _epilogue(node), self.target)
        direct = direct_convolution(node, image, merged, is_cold=True) if merged > 1 or op.real_taps else None
        return replace(self._implicit_gemm(node, window, image, weights, not direct), direct=direct)

    def _implicit_gemm(self, node: Node, window: Window, image: View, weights: np.ndarray, may_scale: bool) -> Gemm:
        dtype, output = _operand_type(node.inputs[0]), _channels_last(node.output)
        (groups, filters, channels), output_sizes, step = weights.shape[:3], output[1:-1], depth_step(dtype)
        axes = zip(
            output_sizes, window.sizes, window.strides, window.dilations, window.pads, image.shape[1:-1], strict=True
        )
        reach = [max((stop - 1) * stride + (k - 1) * d + 1, pad + size) for stop, k, stride, d, pad, size in axes]
        padded, inside = (image.shape[0], *reach, image.shape[-1]), None
        if padded == image.shape:
            image = whole = self._contiguous(image, dtype)
        elif channels >= MIN_RUN_STEPS * step and math.prod(window.sizes) <= MAX_MASKED_TAPS:
            whole, inside = self._contiguous(image, dtype), _padding_masks(window, image.shape[:-1], output_sizes)
            image = whole.slice([0, *(-pad for pad in window.pads), 0], image.shape)
        else:
            image = whole = self.padded_copy(image, dtype, padded, (0, *window.pads, 0))

        taps = image.axes(1, -1).slice([0] * len(output_sizes), window.sizes, window.dilations)
        length = channels
        if inside is None and taps.strides[-1] == channels:  # a line of the window is one run
            taps, length = taps.axes(None, -1), channels * window.sizes[-1]
        by_run = np.moveaxis(weights, 2, -1).reshape(groups, filters, -1, length)
        tile = MicroKernel.of(math.prod(output[:-1]), filters, self.target)
        panels = tile.pack(zero_padded(by_run, -1, step).reshape(groups, filters, -1).transpose(0, 2, 1), step)
        corners = window_origins(image, output_sizes, window.strides)
        batches = GemmBatches.of_groups(corners, groups, channels, panels.strides[0], filters)
        a = LeftOperand(batches, taps.offsets(), length, inside)
        if groups == 1 and window.sizes[0] >= window.strides[0] and should_stream(whole, panels):
            a = replace(a, streamed=whole, lead=_lines_ahead(window) * math.prod(output_sizes[1:]))
        scaled = may_scale and groups == 1 and self._scaled_gemm(node, a, by_run[0].transpose(1, 2, 0))
        return scaled or self._gemm(node, a, RightOperand(tile, panels, True, filters))

    def _scaled_gemm(self, node: Node, a: LeftOperand, weights: np.ndarray) -> Gemm | None:
        return None if self._exact.get(node) else self._scaled.kernel(a, weights, node.inputs[1], _epilogue(node))

    def _gemm(self, node: Node, a: LeftOperand, b: RightOperand) -> Gemm:
        if node.inputs[0].dtype == UINT8 and (weights := b.panels.buffer.data) is not None:
            b = replace(b, tile=replace(b.tile, dots=b.tile.dots.for_weights(weights)))
        return gemm_kernel(a, b, _epilogue(node), self.target.processors)

    def _contiguous(self, view: View, dtype: np.dtype) -> View:
        """Returns the view if it has this type and contiguous rows, or else a copy that does."""
        return view if view.dtype == dtype and view.has_contiguous_rows else self.padded_copy(view, dtype, view.shape)

    def _unpacked_panels(self, b: View, width: int) -> View:
        """Views a right operand that is not constant as panels, without packing it."""
        b = self._contiguous(b, FLOAT32)
        shape = (*b.shape[:-2], -(-b.shape[-1] // width), b.shape[-2], width)
        return replace(b, shape=shape, strides=(*b.strides[:-2], width, b.strides[-2], 1))

    def _pack_at_run_time(self, b: View, width: int) -> View:
        """Schedules copies that pack a computed integer operand into panels, with pairs of depth side by side."""
        *batch, depth, columns = b.shape
        pairs, panels, rank = -(-depth // 2), -(-columns // width), len(batch)
        padded = self.padded_copy(b, QUANTISED_DTYPE, (*batch, pairs * 2, panels * width)).reshape(
            (*batch, pairs, 2, panels, width)
        )
        assert padded
        transposed = padded.transpose([*range(rank), rank + 2, rank, rank + 3, rank + 1])
        packed = self.padded_copy(transposed, QUANTISED_DTYPE, transposed.shape).reshape(
            (*batch, panels, pairs * 2, width)
        )
        assert packed
        return packed


def _operand_type(left: Value) -> np.dtype:
    return left.dtype if left.dtype in (QUANTISED_DTYPE, UINT8) else FLOAT32


def _lines_ahead(window: Window) -> int:
    """Returns how far a window reaches below its output pixel, in lines of the output."""
    return max((window.sizes[0] - 1) * window.dilations[0] - window.pads[0], 0) // window.strides[0]


def _channels_last(image: Value) -> Shape:
    return view_of(image).move_last(1).shape


def _epilogue(node: Node, output: View | None = None) -> Epilogue:
    formula, results = epilogue_of(node)
    return Epilogue.of(formula, results[:-1], output or results[-1])


def _padding_masks(window: Window, pixels: Shape, output_sizes: Shape) -> np.ndarray:
    """Returns a bit mask for each output pixel, of the taps that lie inside the image.

    `pixels` is the image's shape without its channels.
    """
    bits, place = np.ones(pixels[0], np.int64), math.prod(window.sizes)
    for axis, (size, stop) in enumerate(zip(pixels[1:], output_sizes, strict=True)):
        taps, place = np.arange(window.sizes[axis]), place // window.sizes[axis]
        at = np.arange(stop)[:, None] * window.strides[axis] + taps * window.dilations[axis] - window.pads[axis]
        # The bits are distinct, so nothing carries.
        bits = np.multiply.outer(bits, ((at >= 0) & (at < size)) @ (1 << taps * place))
    return bits.ravel()
