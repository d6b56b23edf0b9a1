"""Copies a tensor into a larger one with zeros around it, in one sweep that writes whole vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from compiler.codegen.kernel import Address, Size, sizes
from compiler.codegen.language import Index, Val, dot, unravel, vector
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import Workers
from compiler.graph.view import View


@dataclass(frozen=True)
class Pad:
    jobs: Size  # one for each vector of the output, which is row-major
    lanes: int
    shape: tuple[Index, ...]  # of the output
    source: Pointer
    starts: tuple[Index, ...]
    lengths: tuple[Index, ...]
    strides: tuple[Index, ...]
    zero: Pointer
    output: Pointer

    def run(self, job: Val) -> None:
        *outer, first = map(Val.__sub__, unravel(job * self.lanes, self.shape), self.starts)
        values = []
        for lane in range(self.lanes):
            at = [*outer, first + lane]
            inside = reduce(Val.__and__, map(Val.is_within, at, self.lengths))
            values.append((self.source + dot(at, self.strides)).or_else(inside, self.zero)[0])
        self.output.store(Span(job * self.lanes, self.lanes), vector(values))


def pad_kernel(source: View, output: View, starts: Sequence[int], workers: Workers) -> Pad:
    lanes = math.gcd(workers.lanes_for([output]), output.shape[-1])
    return Pad(
        jobs=Size(output.size // lanes),
        lanes=lanes,
        shape=sizes(output.shape),
        source=Address(source),
        starts=sizes(starts),
        lengths=sizes(source.shape),
        strides=sizes(source.strides),
        zero=Address(View.of(np.zeros((), source.dtype))),
        output=Address(output),
    )
