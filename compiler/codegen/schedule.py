"""Schedules a graph: turns each node, in order, into kernel launches.

`Schedule` handles the primitives whose kernels every target shares. Each target's subclass, the `TargetSchedule` in its
own schedule.py, adds the kernels for MatMul, dense convolution and attention.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

import numpy as np

from compiler.codegen.cache_write import cache_write_kernel
from compiler.codegen.gather import gather_kernel
from compiler.codegen.kernel import Kernel, Size
from compiler.codegen.language import Val
from compiler.codegen.maps import map_kernel
from compiler.codegen.operands import Workers
from compiler.codegen.packed_gather import packed_gather_kernel
from compiler.codegen.packed_weights import PackedWeights, as_words, interleaved
from compiler.codegen.sliding_window import sliding_window_kernel
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import (
    Attention,
    CachedAttention,
    CacheWrite,
    Concat,
    Conv,
    Gather,
    Map,
    MatMul,
    PackedGather,
    PackedMatMul,
    Pool,
    Shape,
    Window,
)
from compiler.graph.view import View
from compiler.target import Target

EpilogueParts = tuple[Formula, list[View]]
SlidingWindowArguments = tuple[Window, str, View, np.ndarray | None, Formula, list[View], Workers]


class JobKernel(Protocol):
    """A kernel body made of independent jobs. `Schedule.parallelise` spreads them over the target's threads."""

    @property
    def jobs(self) -> Size: ...

    def run(self, job: Val) -> None: ...


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    kind: str  # the name that profiles and reports show, such as "convolution"
    node: Node
    tuning_candidates: tuple[Kernel, ...] = ()  # alternatives with the same buffers, which autotuning times


class Schedule(ABC):
    workers: Workers
    executor: Kernel | None = None  # on a CPU, the kernel that runs the steps, one at a time
    packed_panel = 1  # the rows of packed weights that are interleaved

    def __init__(self, target: Target) -> None:
        self.target = target
        self.launches: list[Launch] = []
        self._panels: dict[tuple[Value, ...], list[View]] = {}  # each step of a loop reads the same weights

    @abstractmethod
    def parallelise(self, body: JobKernel) -> Kernel:
        """Wraps the body in a kernel that runs all of its jobs."""

    @abstractmethod
    def product_kernels(self, node: Node) -> Sequence[Kernel]:
        """Returns the candidates for a matrix product, a dense convolution or attention, the likely fastest first.

        It also schedules any copies that their operands need.
        """

    @abstractmethod
    def build(self, kernel: Kernel) -> bytes:
        """Compiles the kernel to machine code."""

    def check_tools(self) -> None:  # noqa: B027
        """Raises RuntimeError if a program that `build` needs is missing. It is called before the model is read."""

    def plan(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        self._node = node
        kernels: Sequence[Kernel]
        match node.op:
            case Map() as op:
                inputs = [*map(view_of, node.inputs)]
                kernels = [self.parallelise(map_kernel(op, inputs, view_of(node.output), self.workers))]
            case Gather(axis):
                table, indices = map(view_of, node.inputs)
                kernels = [self.parallelise(gather_kernel(axis, table, indices, view_of(node.output), self.workers))]
            case PackedGather():
                kernels = [self.packed_gather_kernel(node)]
            case Concat(axis):
                parts = [*map(view_of, node.inputs)]
                slots = view_of(node.output).split(axis, [part.shape[axis] for part in parts])
                for part, slot in zip(parts, slots, strict=True):
                    if part != slot:
                        self.copy(part, slot)
                return
            case CacheWrite():
                (old, update, starts), cache = map(view_of, node.inputs), view_of(node.output)
                if old != cache:
                    self.copy(old, cache)
                kernels = [self.parallelise(cache_write_kernel(update, starts, cache, self.workers))]
            case Pool() | Conv() if isinstance(node.op, Pool) or node.is_depthwise:
                kernels = self._sliding_window_kernels(node, node.op)
            case MatMul() | PackedMatMul() | Conv() | Attention() | CachedAttention():
                kernels = self.product_kernels(node)
            case other:
                raise AssertionError(
                    f"no kernel computes {type(other).__name__}, which the node {min(node.origins).name} uses. "
                    "Add a case to Schedule.add, or a pass that removes it"
                )
        self.launch(kernels, node)

    def launch(self, candidates: Sequence[Kernel], node: Node) -> None:
        self.launches.append(Launch(candidates[0], _kind(node), node, tuple(candidates[1:])))

    def packed_weights(self, node: Node) -> PackedWeights:
        """Returns the weights of a PackedMatMul or a PackedGather, in panels of `packed_panel` rows."""
        assert isinstance(node.op, PackedMatMul | PackedGather)
        if (key := tuple(node.inputs[1:])) not in self._panels:
            levels, *parameters = (value.data for value in key if value.data is not None)
            self._panels[key] = [interleaved(each, self.packed_panel) for each in (as_words(levels), *parameters)]
        return PackedWeights.of(node.op.packing, *self._panels[key])

    def packed_gather_kernel(self, node: Node) -> Kernel:
        table, entries, indices = self.packed_weights(node), node.inputs[1].shape[0], view_of(node.inputs[0])
        return self.parallelise(packed_gather_kernel(table, entries, indices, view_of(node.output), self.workers))

    def copy(self, source: View, target: View) -> None:
        op = Map(Formula.copy(source.dtype), target.shape)
        self.launches.append(
            Launch(self.parallelise(map_kernel(op, [source], target, self.workers)), "copy", self._node)
        )

    def padded_copy(self, source: View, dtype: np.dtype, shape: Shape, starts: Sequence[int] | None = None) -> View:
        """Schedules a copy of `source` into a new row-major buffer of `shape`, at `starts` and surrounded by zeros."""
        result = inner = View.dense(shape, dtype)
        zero = View.of(np.zeros((), dtype))
        borders = []
        for axis, (start, size) in enumerate(zip(starts or [0] * len(shape), source.shape, strict=True)):
            borders += [inner.narrow(axis, 0, start), inner.narrow(axis, start + size, shape[axis] - start - size)]
            inner = inner.narrow(axis, start, size)
        # Filling a narrow border on the last axis is slow.
        for border in borders if shape[-1] == source.shape[-1] else [result]:
            if border.size:
                self.copy(zero, border)
        self.copy(source, inner)
        return result

    def _sliding_window_kernels(self, node: Node, op: Pool | Conv) -> Sequence[Kernel]:
        return [self.parallelise(sliding_window_kernel(*self._sliding_window_arguments(node, op)))]

    def _sliding_window_arguments(self, node: Node, op: Pool | Conv) -> SlidingWindowArguments:
        image = view_of(node.inputs[0]).move_last(1)
        if not image.has_contiguous_rows:
            image = self.padded_copy(image, image.dtype, image.shape)
        operation, weights = (op.operation, None) if isinstance(op, Pool) else ("add", node.inputs[1].data)
        return op.window, operation, image, weights, *epilogue_of(node), self.workers


def schedule_for(target: Target) -> Schedule:
    return import_module(f"compiler.{target.name}.schedule").TargetSchedule(target)


def view_of(value: Value) -> View:
    """Returns the value's view. A constant gets a buffer only on this call, so one that is only packed has none."""
    if value.view is None:
        assert value.data is not None
        value.view = View.of(value.data)
    return value.view


def epilogue_of(node: Node) -> EpilogueParts:
    """Returns a node's epilogue formula, and its extras and output as same-shaped views with the columns last."""
    views = [view_of(value).expand(node.output.shape) for value in (*node.extras, node.output)]
    if isinstance(node.op, Conv | Pool):
        views = [view.move_last(1) for view in views]
    return node.epilogue or Formula.copy(node.output.dtype), views


def _kind(node: Node) -> str:
    if node.output.bounds_check:
        return "index check"
    if isinstance(node.op, Map):
        if node.op.axes:
            return "normalisation" if node.op.space == node.output.shape else "reduction"
        return "copy" if len(node.op.formula.instructions) == 1 else "elementwise operation"
    names = {"Conv": "depthwise convolution" if node.is_depthwise else "convolution", "MatMul": "matrix product"}
    names |= {"PackedMatMul": "packed matrix product", "PackedGather": "packed gather"}
    names |= {"CacheWrite": "cache write", "CachedAttention": "attention"}
    return names.get(type(node.op).__name__, type(node.op).__name__.lower())
