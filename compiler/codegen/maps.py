"""Generates the fused elementwise, reduction and normalisation kernels (the `Map` primitive) for every target.

`map_kernel` sorts the axes into memory order and merges them, so that vectors run along the innermost one. If that axis
is kept, the kernel is a `ColumnwiseMap`. If it is reduced, as in softmax and layer normalisation, it is a
`RowReduction`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from compiler.codegen.formulas import COMBINE, compute, reduce_lanes
from compiler.codegen.kernel import Size, sizes
from compiler.codegen.language import (
    Index,
    Val,
    Var,
    constant,
    lane_numbers,
    loop,
    machine,
    minimum,
    select,
    unravel,
    when,
)
from compiler.codegen.memory import Span
from compiler.codegen.operands import Loaded, Operand, Workers, spans
from compiler.dtypes import FLOAT32, FLOAT64, reduction_identity
from compiler.graph.formula import Formula
from compiler.graph.primitives import Map
from compiler.graph.view import View, coalesce_axes

Point = tuple[list[Val], Span]  # coordinates on the reduced outer axes, and a vector of the last axis
Sweep = Callable[[], Iterator[tuple[Point, Val | None]]]  # each point, and which of its lanes count if not all do
MAX_UNROLLED_SPANS = 8
MAX_EARLY_SPANS = 2
MAX_PRELOADED_SPANS = 4
MAX_FLOAT32_TERMS = 256  # per lane, in sequence. Each similar term adds an error of about 1e-8 of a float32 sum
MAX_FLOAT32_TEAM_TERMS = 64  # when GPU threads share a row. Such a sum is bound by memory, so float64 is affordable


def accumulator_type(operation: str, dtype: np.dtype, is_long: bool) -> np.dtype:
    """Widens long float32 sums and products to float64."""
    return FLOAT64 if is_long and dtype == FLOAT32 and operation in ("add", "mul") else dtype


@dataclass(frozen=True)
class VectorisedAxis:
    """A kernel's innermost axis, read in vectors and cut into pieces of one job each."""

    length: Index
    lanes: int
    ragged: bool
    piece: int
    pieces: Index

    @staticmethod
    def of(views: Sequence[View], workers: Workers, whole_vectors: bool = False) -> VectorisedAxis:
        length, lanes = views[-1].shape[-1], workers.lanes_for(views)
        piece = lanes if whole_vectors else max(workers.job_size, lanes)
        pieces = -(-length // piece)
        return VectorisedAxis(Size(length), lanes, length % lanes != 0, piece, Size(pieces) if pieces > 1 else 1)

    @property
    def piece_count(self) -> int:
        return self.pieces.number if isinstance(self.pieces, Size) else 1

    def spans(self, piece: Val) -> Iterator[Span]:
        start = piece * self.piece
        if self.piece == self.lanes and not self.ragged:
            yield Span(start, self.lanes)
        else:
            yield from spans(start, minimum(start + self.piece, self.length), self.lanes, self.ragged)


@dataclass(frozen=True)
class MapOperands:
    """A formula and its tensors, whose outer axes are the kept ones followed by the reduced ones."""

    formula: Formula
    inputs: tuple[Operand, ...]
    output: Operand
    kept: tuple[Index, ...]
    reduced: tuple[Index, ...]
    is_output_reduced: bool
    has_long_sums: bool  # whether to accumulate in float64

    def at(self, coordinates: Sequence[Val]) -> MapOperands:
        return replace(self, inputs=tuple(x.at(coordinates) for x in self.inputs), output=self.output.at(coordinates))

    def value(self, point: Point, known: dict[int, Val], position: int = -1) -> Val:
        coordinates, span = point
        return compute(self.formula, lambda i: self.inputs[i].at(coordinates).load(span), position, known)

    def write(self, point: Point, known: dict[int, Val]) -> None:
        self.output.at(point[0]).store(point[1], self.value(point, known))

    def reduce(self, sweep: Sweep, lanes: int, finish: Callable[[str, Val], Val]) -> dict[int, Val]:
        """Emits one sweep over the inputs for each reduction in the formula, and returns the totals by position.

        Intermediate values are recomputed in each sweep rather than stored, since the inputs are still in cache.
        """
        known: dict[int, Val] = {}
        for position, step in enumerate(self.formula.instructions):
            if not step.op.startswith("reduce_"):
                continue
            operation = step.op.removeprefix("reduce_")
            neutral = constant(reduction_identity(operation, step.dtype), step.dtype).broadcast(lanes)
            total = Var(neutral.to(accumulator_type(operation, step.dtype, self.has_long_sums)))
            for point, is_valid in sweep():
                value = self.value(point, known, step.args[0])
                if (count := point[1].count) is not None:
                    is_valid = lane_numbers(lanes) < count
                if is_valid is not None:
                    value = select(is_valid, value, neutral)
                total.set(COMBINE[operation](total.get(), value))
            known[position] = finish(operation, total.get().to(step.dtype))
        return known


def _loop_nest(lengths: Sequence[Index]) -> Iterator[list[Val]]:
    if not lengths:
        yield []
        return
    for first in loop(0, lengths[0]):
        for others in _loop_nest(lengths[1:]):
            yield [first, *others]


@dataclass(frozen=True)
class ColumnwiseMap:
    """Keeps the innermost axis, so each lane has its own results. With nothing to reduce, it is plain elementwise."""

    jobs: Size
    operands: MapOperands
    row: VectorisedAxis

    def run(self, job: Val) -> None:
        *coordinates, piece = unravel(job, (*self.operands.kept, self.row.pieces))
        here = self.operands.at(coordinates)
        for span in self.row.spans(piece):

            def sweep(span: Span = span) -> Iterator[tuple[Point, None]]:
                return (((inner, span), None) for inner in _loop_nest(here.reduced))

            known = here.reduce(sweep, span.lanes, lambda operation, total: total)
            for point, _ in [(([], span), None)] if here.is_output_reduced else sweep():
                here.write(point, known)


@dataclass(frozen=True)
class RowReduction:
    """Reduces the innermost axis. A team of threads (one, on a CPU) shares each row and combines its partial totals."""

    jobs: Size
    operands: MapOperands
    length: Index  # a compile-time constant for a team of several, so that its few steps unroll
    lanes: int
    ragged: bool
    team: int
    has_few_rows: bool  # whether latency bounds a GPU, so that every input should load before the first reduction
    weights: tuple[int, ...] = ()  # the constant inputs that a GPU loads while it waits for the others

    @property
    def starts_dependents(self) -> bool:
        """Lets a whole chain of small layers load its weights at once."""
        return bool(self.weights)

    def run(self, job: Val) -> None:
        self.preload(job)()

    def preload(self, job: Val) -> Callable[[], None]:
        """Starts loading the job's weights, and returns a function that emits the rest of the job."""
        member = job % self.team
        here = self.operands.at(unravel(job // self.team, self.operands.kept))
        if not self.weights:
            return partial(self._finish, here, member, partial(self._spans, member))
        own = [*self._spans(member)]
        vectors = [span for span, _ in own]
        inputs = tuple(Loaded.at_spans(x, vectors) if i in self.weights else x for i, x in enumerate(here.inputs))
        return partial(self._finish, replace(here, inputs=inputs), member, lambda: own)

    def _finish(self, here: MapOperands, member: Val, own: Callable[[], Iterable[tuple[Span, Val | None]]]) -> None:
        def sweep() -> Iterator[tuple[Point, Val | None]]:
            return (((inner, span), is_valid) for inner in _loop_nest(here.reduced) for span, is_valid in own())

        if (
            self.has_few_rows
            and isinstance(self.length, int)
            and self.length <= MAX_EARLY_SPANS * self.team * self.lanes
        ):
            for (inner, span), _ in sweep():
                for operand in here.inputs:
                    machine().pin(operand.at(inner).load(span))
        known = here.reduce(sweep, self.lanes, self._combine)
        if here.is_output_reduced:
            with when(member.equals(0)):
                here.write(([], Span()), known)
        else:
            for point, is_valid in sweep():
                with nullcontext() if is_valid is None else when(is_valid):
                    here.write(point, known)

    def _spans(self, member: Val) -> Iterator[tuple[Span, Val | None]]:
        """Yields this thread's vectors of the row, each with the condition under which it counts.

        Threads past the end of the row reload its last vector. That needs no branch, so all loads can issue at once.
        """
        if not isinstance(self.length, int):
            yield from ((span, None) for span in spans(0, self.length, self.lanes, self.ragged))
            return
        step = self.team * self.lanes
        whole = self.length // step * step
        for first in range(0, whole, step) if whole <= MAX_UNROLLED_SPANS * step else loop(0, whole, step):
            yield Span(member * self.lanes + first, self.lanes), None
        if self.ragged:
            column = member * self.lanes + whole
            yield Span(minimum(column, self.length - self.lanes), self.lanes), column < self.length

    def _combine(self, operation: str, total: Val) -> Val:
        warp = machine().warp
        total = butterfly_reduce(operation, reduce_lanes(operation, total), min(self.team, warp))
        if self.team > warp:
            total = butterfly_reduce(
                operation, machine().exchange_across_warps(total, self.team // warp), self.team // warp
            )
        return total


def butterfly_reduce(operation: str, total: Val, members: int) -> Val:
    for bit in range(members.bit_length() - 1):
        total = COMBINE[operation](total, machine().shuffle_xor(total, 1 << bit))
    return total


def _team_size(rows: int, vectors: int, workers: Workers) -> int:
    """Chooses the threads that share a row: at most a warp, unless the rows are too few to fill the GPU."""
    team = min(workers.team, workers.warp, 1 << (vectors - 1).bit_length())
    while team < workers.team and rows * team < workers.saturating_jobs and vectors > 2 * team:
        team *= 2
    return team


def _distinct_elements(view: View) -> int:
    return math.prod(size for size, stride in zip(view.shape, view.strides, strict=True) if stride)


def map_kernel(op: Map, inputs: Sequence[View], output: View, workers: Workers) -> ColumnwiseMap | RowReduction:
    views = [view.expand(op.space) for view in (*inputs, output)]
    is_output_reduced = output.shape != op.space
    largest = max(views, key=_distinct_elements) if is_output_reduced else views[-1]
    order = [axis for axis in largest.order if op.space[axis] > 1]
    along_rows = bool(order) and order[-1] in op.axes

    def merged(is_reduced: bool) -> list[tuple[int, tuple[int, ...]]]:
        axes = [axis for axis in order if (axis in op.axes) == is_reduced]
        return coalesce_axes(
            [op.space[axis] for axis in axes], [[view.strides[axis] for axis in axes] for view in views]
        )

    kept, reduced = merged(False), merged(True)
    last = reduced.pop() if along_rows else kept.pop() if kept else (1, (0,) * len(views))
    runs = [*kept, *reduced, last]
    shape = tuple(size for size, _ in runs)
    views = [replace(view, shape=shape, strides=tuple(run[1][i] for run in runs)) for i, view in enumerate(views)]
    sources, target = tuple(map(Operand.of, views[:-1])), Operand.of_output(views[-1])
    outer = shape[: len(kept)]
    inner = shape[len(kept) : -1]

    def operands(steps: int, max_terms: int = MAX_FLOAT32_TERMS) -> MapOperands:
        """`steps` is the number of vectors that one worker reads along the innermost axis."""
        is_long = steps * math.prod(inner) > max_terms
        return MapOperands(op.formula, sources, target, sizes(outer), sizes(inner), is_output_reduced, is_long)

    if not along_rows:
        row = VectorisedAxis.of(views, workers, whole_vectors=bool(reduced))
        return ColumnwiseMap(Size(math.prod(outer) * row.piece_count), operands(1), row)
    length, lanes = shape[-1], workers.lanes_for(views)
    team = _team_size(math.prod(outer), -(-length // lanes), workers)
    ragged = length % (lanes * team) != 0
    jobs, steps = Size(math.prod(outer) * team), -(-length // (lanes * team))
    reads = operands(steps, MAX_FLOAT32_TEAM_TERMS) if team > 1 else operands(steps)
    has_few_rows = team > 1 and not inner and jobs.number < workers.saturating_jobs
    is_brief = team > 1 and not inner and steps <= MAX_PRELOADED_SPANS and jobs.number <= 2 * workers.saturating_jobs
    weights = tuple(i for i, view in enumerate(inputs) if is_brief and view.buffer.data is not None)
    return RowReduction(jobs, reads, length if team > 1 else Size(length), lanes, ragged, team, has_few_rows, weights)
