"""Addresses strided tensors inside a kernel: the outer axes by coordinates, and the innermost axis in vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from compiler.codegen.kernel import Address, OutputAddress, Size, stride
from compiler.codegen.language import Index, Val, as_index, dot, lane_numbers, loop, machine, select, when
from compiler.codegen.memory import Pointer, Span
from compiler.graph.view import View


@dataclass(frozen=True)
class Workers:
    """Describes a target's parallelism to the shared kernels. A worker is a CPU or GPU thread."""

    lanes: int  # elements in the widest vector
    has_masked_access: bool  # whether vectors may be partly filled; without that, they must also be aligned
    team: int  # the most workers that can reduce one row together
    job_size: int  # elements of a row that one worker takes at a time, if that is more than one vector
    saturating_jobs: int = 1  # the number of jobs that keeps the hardware busy
    warp: int = 1  # the same as `Machine.warp`

    def lanes_for(self, views: Sequence[View]) -> int:
        """Chooses the vector width for the last axis of same-shaped views, of which the last is the output."""
        size = views[-1].shape[-1]
        if views[-1].strides[-1] not in (0, 1):
            return 1
        if self.has_masked_access:
            return min(self.lanes, 1 << (size - 1).bit_length())
        vectors = [view for view in views if view.strides[-1] == 1]
        widest = min(self.lanes, 16 // min((view.dtype.itemsize for view in vectors), default=4))
        return math.gcd(widest, size, *(step for view in vectors for step in (view.offset, *view.strides[:-1])))


@dataclass(frozen=True)
class Operand:
    """A strided tensor as a kernel's argument."""

    start: Pointer
    strides: tuple[Index, ...]  # of the outer axes
    step: Index  # the stride of the last axis; 0 and 1 are compile-time constants

    @staticmethod
    def of(view: View) -> Operand:
        *outer, last = view.strides
        return Operand(Address(view), tuple(map(stride, outer)), last if last in (0, 1) else Size(last))

    @staticmethod
    def of_output(view: View) -> Operand:
        return replace(Operand.of(view), start=OutputAddress(view))

    def at(self, coordinates: Sequence[Index]) -> Operand:
        """Fixes the leading outer axes at these coordinates."""
        fixed = len(coordinates)
        return replace(self, start=self.start + dot(coordinates, self.strides[:fixed]), strides=self.strides[fixed:])

    def offsets(self, span: Span) -> Val:
        """Returns each lane's offset. Masked lanes repeat the first lane's, so that all are safe to read."""
        lanes = lane_numbers(span.lanes).to(machine().index)
        if span.count is not None:
            lanes = select(lanes < span.count, lanes, 0)
        return (lanes + span.start) * self.step

    def load(self, span: Span) -> Val:
        """Loads a vector, or a scalar if the operand is broadcast along its last axis."""
        if isinstance(self.step, int):
            return self.start.load(span if self.step else Span())
        return self.start.gather(self.offsets(span))

    def store(self, span: Span, value: Val) -> None:
        self.start.store(replace(span, start=as_index(span.start) * self.step), value)


@dataclass(frozen=True)
class Loaded(Operand):
    """A row of which some vectors were loaded ahead of their use. Only those can be read."""

    vectors: dict[Span, Val]

    @staticmethod
    def at_spans(row: Operand, spans: Sequence[Span]) -> Loaded:
        return Loaded(row.start, row.strides, row.step, {span: machine().pin(row.load(span)) for span in spans})

    def load(self, span: Span) -> Val:
        return self.vectors[span] if self.step != 0 else next(iter(self.vectors.values()))


def spans(start: Index, stop: Index, lanes: int, ragged: bool) -> Iterator[Span]:
    """Emits a loop over whole vectors, and a masked tail if the length is `ragged` (not a multiple of `lanes`)."""
    rest = (as_index(stop) - start) % lanes if ragged else as_index(0)
    for column in loop(start, stop - rest, lanes):
        yield Span(column, lanes)
    if ragged:
        with when(rest > 0):
            yield Span(stop - rest, lanes, rest)
