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
    shape: tuple[Index, ...]  # of the output: the source's outer axes, those of `block`, and the last
    block: tuple[int, ...]  # so many neighbours along the innermost outer axes go side by side
    source: Pointer
    starts: tuple[Index, ...]
    lengths: tuple[Index, ...]
    strides: tuple[Index, ...]
    zero: Pointer
    output: Pointer

    def run(self, job: Val) -> None:
        *places, column = unravel(job * self.lanes, self.shape)
        phases = [places.pop() for _ in self.block]
        for axis, (size, phase) in enumerate(zip(reversed(self.block), phases, strict=True), start=1):
            places[-axis] = places[-axis] * size + phase
        *outer, first = map(Val.__sub__, [*places, column], self.starts)
        values = []
        for lane in range(self.lanes):
            at = [*outer, first + lane]
            inside = reduce(Val.__and__, map(Val.is_within, at, self.lengths))
            values.append((self.source + dot(at, self.strides)).or_else(inside, self.zero)[0])
        self.output.store(Span(job * self.lanes, self.lanes), vector(values))


def pad_kernel(source: View, output: View, starts: Sequence[int], workers: Workers) -> Pad:
    """If the output has more axes than the source, they come before its last, and are a block's."""
    lanes, outer = math.gcd(workers.lanes_for([output]), output.shape[-1]), len(source.shape) - 1
    block = output.shape[outer:-1]
    return Pad(
        jobs=Size(output.size // lanes),
        lanes=lanes,
        shape=(*sizes(output.shape[:outer]), *block, Size(output.shape[-1])),
        block=block,
        source=Address(source),
        starts=sizes(starts),
        lengths=sizes(source.shape),
        strides=sizes(source.strides),
        zero=Address(View.of(np.zeros((), source.dtype))),
        output=Address(output),
    )
