"""Generates the kernel for the `Gather` primitive, such as an embedding lookup, for every target."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from compiler.codegen.epilogue import as_matrices
from compiler.codegen.kernel import Size
from compiler.codegen.language import (
    Index,
    Val,
    as_index,
    machine,
    maximum,
    minimum,
    select,
    unravel,
)
from compiler.codegen.maps import VectorisedAxis
from compiler.codegen.operands import Operand, Workers
from compiler.dtypes import INT64
from compiler.graph.view import View


@dataclass(frozen=True)
class GatherKernel:
    """Copies slices of a table by index.

    An index out of range is clamped, so that it never reads outside the table. A separate index check reports it.
    """

    jobs: Size
    row_sizes: tuple[Index, ...]
    table: Operand
    indices: Operand
    output: Operand
    row: VectorisedAxis
    entries: Index
    entry_stride: Index

    def run(self, job: Val) -> None:
        *coordinates, piece = unravel(job, (*self.row_sizes, self.row.pieces))
        table, indices, output = (operand.at(coordinates) for operand in (self.table, self.indices, self.output))
        for span in self.row.spans(piece):
            offset = clamped_index(indices.load(span), self.entries) * self.entry_stride
            if offset.lanes == 1:
                output.store(span, replace(table, start=table.start + offset).load(span))
            else:
                output.store(span, table.start.gather(offset + table.offsets(span)))


def clamped_index(index: Val, entries: Index) -> Val:
    """Returns the entry that an index means, or the nearest one. A negative index counts from the end."""
    index = index.to(INT64)
    return minimum(maximum(select(index < 0, index + entries, index), 0), as_index(entries) - 1).to(machine().index)


def gather_kernel(axis: int, table: View, indices: View, output: View, workers: Workers) -> GatherKernel:
    before, after = table.strides[:axis], table.strides[axis + 1 :]
    shape = output.shape or (1,)
    strides = [
        (*before, *(0 for _ in indices.shape), *after),
        (*(0 for _ in before), *indices.strides, *(0 for _ in after)),
        output.strides,
    ]
    views = [replace(v, shape=shape, strides=s or (0,)) for v, s in zip((table, indices, output), strides, strict=True)]
    views = [view.transpose(views[-1].order) for view in views]  # so that vectors run along the output's memory
    shape = views[-1].shape
    entries = replace(
        views[0], shape=(table.shape[axis], shape[-1]), strides=(table.strides[axis], views[0].strides[-1])
    )
    row = VectorisedAxis.of([entries, *views], workers)
    row_sizes, (source, picks), target = as_matrices(views[:-1], views[-1])
    jobs = Size(math.prod(shape[:-1]) * row.piece_count)
    return GatherKernel(jobs, row_sizes, source, picks, target, row, Size(table.shape[axis]), Size(table.strides[axis]))
