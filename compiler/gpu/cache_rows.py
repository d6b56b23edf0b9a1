"""Attention over a KV cache with one warp for each query, for any head size, types and strides.

It needs no shared memory and multiplies in float32. The warp is cut into teams, each just wide enough to load one key
at once. Every team keeps an online softmax of its own keys, and the teams are merged at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from compiler.codegen.formulas import compute, reduce_lanes
from compiler.codegen.kernel import Size, sizes
from compiler.codegen.language import (
    Index,
    Val,
    Var,
    constant,
    loop,
    machine,
    maximum,
    minimum,
    select,
    unravel,
    vector,
    when,
)
from compiler.codegen.maps import butterfly_reduce
from compiler.codegen.memory import Span
from compiler.codegen.operands import Operand, Workers
from compiler.dtypes import FLOAT32
from compiler.gpu.attention_base import LOWEST
from compiler.gpu.cache_operands import CacheOperands, exponent_factor, score_formula
from compiler.gpu.cache_positions import CachePositions
from compiler.gpu.machine import gpu
from compiler.gpu.split_kv import normaliser
from compiler.graph.formula import Formula
from compiler.graph.primitives import CachedAttention

MAX_DEPTH = 2048  # a query and its output stay in registers
KEYS_IN_FLIGHT = 8  # of each team, so that their loads overlap. Half as many if a key takes several loads
MAX_ROW_PRODUCTS = 40_000  # for each multiprocessor. Up to here its many short warps beat the tiled kernels
TYPICAL_STEP = 16  # the keys that a warp takes at a time, for a usual head


@dataclass(frozen=True)
class RowCacheAttention:
    jobs: Size
    row_sizes: tuple[Index, ...]  # [batch, kv head, split, token, head of the group]
    q: Operand
    k: Operand
    v: Operand
    output: Operand
    statistics: Operand | None
    positions: CachePositions
    scores: Formula
    factor: float
    depth: int
    lanes: int

    starts_dependents = True  # the next layer loads its weights meanwhile

    @staticmethod
    def of(
        op: CachedAttention, operands: CacheOperands, positions: CachePositions, workers: Workers
    ) -> RowCacheAttention:
        *rows, depth = operands.q.shape
        views = operands.q, operands.k, operands.v, operands.output
        if depth > MAX_DEPTH or math.prod(rows) * workers.warp >= 1 << 31:
            raise NotImplementedError(
                f"a GPU attends to a KV cache with heads of at most {MAX_DEPTH} values and fewer than "
                f"{(1 << 31) // workers.warp} queries, but the model has {math.prod(rows)} queries of {depth} values"
            )
        return RowCacheAttention(
            Size(math.prod(rows) * workers.warp),
            sizes(rows),
            Operand.of(operands.q),
            Operand.of(operands.k),
            Operand.of(operands.v),
            Operand.of_output(operands.output),
            Operand.of_output(operands.statistics) if operands.statistics else None,
            positions,
            score_formula(op)[0],
            exponent_factor(op),
            depth,
            min(workers.lanes_for([view]) for view in views),
        )

    @property
    def _team(self) -> int:
        return min(gpu().warp, 1 << (self.depth // self.lanes - 1).bit_length())

    def run(self, job: Val) -> None:
        teams = gpu().warp // self._team
        *row, team, member = unravel(job, (*self.row_sizes, teams, self._team))
        sequence, _, split, token, _ = row
        in_flight = KEYS_IN_FLIGHT // (1 if self.depth <= self._team * self.lanes else 2)
        step = teams * in_flight
        first, visible = self.positions.read(sequence).split((token, token), split, self.row_sizes[2], step)
        columns = [member * self.lanes + start for start in range(0, self.depth, self._team * self.lanes)]
        query = self._load(self.q.at(row), columns)
        row_max, row_sum = Var(constant(LOWEST, FLOAT32)), Var(constant(0, FLOAT32))
        sums = [Var(constant(0, FLOAT32).broadcast(self.lanes)) for _ in columns]

        def rescale(new_max: Val) -> None:
            ratio = machine().exp2((row_max.get() - new_max) * self.factor)
            row_max.set(new_max)
            for total in row_sum, *sums:
                total.set(total.get() * ratio)

        for start in loop(0, visible.length, step):
            numbers = [start + team + i * teams for i in range(in_flight)]
            places = [[*row[:3], first + minimum(number, visible.length - 1)] for number in numbers]
            keys, values = ([self._load(x.at(place), columns) for place in places] for x in (self.k, self.v))
            scores = [
                select(number < visible.length, self._score(query, key, columns), -np.inf)
                for number, key in zip(numbers, keys, strict=True)
            ]
            rescale(reduce(maximum, scores, row_max.get()))
            for score, value in zip(scores, values, strict=True):
                weight = machine().exp2((score - row_max.get()) * self.factor)
                row_sum.set(row_sum.get() + weight)
                for total, part in zip(sums, value, strict=True):
                    total.set(total.get() + part * weight)
        rescale(self._across_teams(maximum, row_max.get()))
        weights, *parts = (self._across_teams(Val.__add__, total.get()) for total in (row_sum, *sums))
        if self.statistics:
            with when((team + member).equals(0)):
                self.statistics.at(row).store(Span(0, 2), vector([row_max.get(), weights]))
        for column, part in zip(columns, parts, strict=True):
            with when(team.equals(0) & (column < self.depth)):
                result = part if self.statistics else part * normaliser(weights)
                self.output.at(row).store(Span(column, self.lanes), result)

    def _load(self, row: Operand, columns: list[Val]) -> list[Val]:
        """Loads this thread's vectors of a row. One that would lie past the end repeats the last."""
        spans = [Span(minimum(column, self.depth - self.lanes), self.lanes) for column in columns]
        return [row.load(span).to(FLOAT32).broadcast(self.lanes) for span in spans]

    def _score(self, query: list[Val], key: list[Val], columns: list[Val]) -> Val:
        *products, last = (reduce_lanes("add", a * b) for a, b in zip(query, key, strict=True))
        product = butterfly_reduce("add", sum(products, select(columns[-1] < self.depth, last, 0)), self._team)
        return compute(self.scores, lambda _: product)

    def _across_teams(self, combine: Callable[[Val, Val], Val], x: Val) -> Val:
        distance = self._team
        while distance < gpu().warp:
            x, distance = combine(x, gpu().shuffle_xor(x, distance)), 2 * distance
        return x
