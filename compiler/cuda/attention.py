"""Fused attention in 16 bits, for sm_80 and later.

A block takes some queries of one head and streams the keys and values past them, 64 at a time. Each warp keeps its
scores in registers, with a running maximum and sum for each query, so the softmax needs one sweep. The layout in
which tensor cores leave the scores is the one in which they take a left operand, so the weights never move either.
Rows in shared memory are padded by 16 bytes against bank conflicts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.formulas import LOG2_E
from compiler.codegen.kernel import Size, Stage
from compiler.codegen.language import (
    Index,
    Val,
    Var,
    as_index,
    constant,
    loop,
    machine,
    minimum,
    select,
    unravel,
    vector,
    when,
)
from compiler.codegen.memory import Span
from compiler.codegen.operands import Operand
from compiler.cuda import ptx
from compiler.dtypes import FLOAT32, INT32
from compiler.executable import Grid

WARPS = 4
KEYS = 64
LOWEST = float(np.finfo(np.float32).min)  # a finite start for the maximum, so that masked keys give 0 and not NaN


def queries_per_block(depth: int) -> int:
    """Two blocks of 16 rows to a warp halve its reads of shared memory, where the registers suffice."""
    return WARPS * (32 if depth <= 64 else 16)


class Queries:
    """The running state of 16 queries. A thread has a part of two of them."""

    def __init__(self, fragments: list[list[Val]], scores: list[Epilogue], depth: int) -> None:
        self.fragments, self.scores = fragments, scores
        self.highest = [Var(constant(LOWEST, FLOAT32)) for _ in range(2)]
        self.total = [Var(constant(0, FLOAT32)) for _ in range(2)]
        self.mix = [[Var(constant(0, FLOAT32)) for _ in range(4)] for _ in range(depth // 8)]

    def weigh(self, half: int, scores: list[Val]) -> list[Val]:
        """One row's next weights, after rescaling what it has so far to the new maximum."""
        highest = _across_row(ptx.larger, reduce(ptx.larger, scores, self.highest[half].get()))
        fade, *weights = (machine().exp2((x - highest) * LOG2_E) for x in (self.highest[half].get(), *scores))
        self.highest[half].set(highest)
        self.total[half].set(self.total[half].get() * fade + reduce(Val.__add__, weights))
        for block in self.mix:
            for total in block[2 * half : 2 * half + 2]:
                total.set(total.get() * fade)
        return weights


def _across_row(combine: Callable[[Val, Val], Val], x: Val) -> Val:
    for distance in 1, 2:
        x = combine(x, machine().exchange(x, distance))
    return x


@dataclass(frozen=True)
class FusedAttention:
    depth: int
    heads: tuple[Index, ...]  # the leading axes
    q: Operand  # these three have those axes, then tokens, then a contiguous depth
    k: Operand
    v: Operand
    output: Operand
    queries: Index
    keys: Index
    ragged: bool  # whether the last step has fewer keys
    scores: Epilogue  # only its formula and extras are used
    score_lanes: int
    query_blocks: Size
    blocks: Size

    blocks_per_processor = 2

    @property
    def grid(self) -> Grid:
        rows = queries_per_block(self.depth) + 4 * KEYS
        return Grid(self.blocks.number, WARPS * ptx.WARP, rows * self._pitch)

    @property
    def _pitch(self) -> int:
        return 2 * self.depth + ptx.CHUNK

    def program(self, stage: Stage) -> Callable[..., None]:
        from compiler.cuda.numba_cuda import cuda

        attend, height = stage(FusedAttention._attend), queries_per_block(self.depth)

        def attention(p: Any) -> None:
            head, block = divmod(cuda.blockIdx.x, p.query_blocks)
            attend(p, head, block * height)

        return attention

    def _attend(self, head: Val, top: Val) -> None:
        q, k, v, output = (x.at(unravel(head, self.heads)) for x in (self.q, self.k, self.v, self.output))
        height, warp = queries_per_block(self.depth), ptx.thread_number() // ptx.WARP

        def stage(first_key: Val) -> Val:
            return ptx.shared_memory() + (first_key // KEYS % 2 * 2 * KEYS + height) * self._pitch

        def fetch(first_key: Val) -> None:
            self._copy(stage(first_key), k, first_key, KEYS, self.keys)
            self._copy(stage(first_key) + KEYS * self._pitch, v, first_key, KEYS, self.keys)
            ptx.commit_copies()

        self._copy(ptx.shared_memory(), q, top, height, self.queries)
        fetch(as_index(0))
        ptx.await_copies(0)
        tops = [warp * (height // WARPS) + i for i in range(0, height // WARPS, 16)]
        groups = [self._queries(head, top, row) for row in tops]
        for first_key in loop(0, self.keys, KEYS):
            with when(first_key + KEYS < self.keys):
                fetch(first_key + KEYS)
            products = self._products(groups, stage(first_key))
            weights = [self._weights(group, blocks, first_key) for group, blocks in zip(groups, products, strict=True)]
            self._mix(groups, weights, stage(first_key) + KEYS * self._pitch)
            ptx.await_copies(0)
        for group, row in zip(groups, tops, strict=True):
            self._store(group, output, top + row)

    def _copy(self, to: Val, source: Operand, first: Val, count: int, end: Index) -> None:
        """Rows past the end repeat the last one."""
        chunks = self.depth // 8
        for turn in range(0, count * chunks, WARPS * ptx.WARP):
            row, chunk = unravel(ptx.thread_number() + turn, (count, chunks))
            start = source.at([minimum(first + row, as_index(end) - 1)]).start
            ptx.copy_chunk(to + row * self._pitch + chunk * ptx.CHUNK, start + chunk * 8)

    def _queries(self, head: Val, top: Val, row: Val) -> Queries:
        lane = ptx.thread_number() % ptx.WARP
        start = ptx.shared_memory() + (row + lane % 16) * self._pitch + lane // 16 * ptx.CHUNK
        tokens = [minimum(top + row + lane // 4 + 8 * half, as_index(self.queries) - 1) for half in range(2)]
        scores = [self.scores.row(head * self.queries + token) for token in tokens]
        return Queries([ptx.load_matrices(start + 2 * d) for d in range(0, self.depth, 16)], scores, self.depth)

    def _products(self, groups: list[Queries], keys: Val) -> list[list[list[Val]]]:
        lane, dtype = ptx.thread_number() % ptx.WARP, self.q.start.dtype
        start = keys + (lane % 8 + lane // 16 * 8) * self._pitch + lane // 8 % 2 * ptx.CHUNK
        sums = [[[constant(0, FLOAT32)] * 4 for _ in range(KEYS // 8)] for _ in groups]
        for d in range(self.depth // 16):
            for j in range(0, KEYS // 8, 2):
                pair = ptx.load_matrices(start + j * 8 * self._pitch + d * 32)
                for group, blocks in zip(groups, sums, strict=True):
                    blocks[j] = ptx.multiply_add(dtype, group.fragments[d], pair[:2], blocks[j])
                    blocks[j + 1] = ptx.multiply_add(dtype, group.fragments[d], pair[2:], blocks[j + 1])
        return sums

    def _weights(self, group: Queries, blocks: list[list[Val]], first_key: Val) -> list[list[Val]]:
        """As left operands, one for every 16 keys."""
        lanes, pairs = self.score_lanes, []
        for half, formula in enumerate(group.scores):
            scores = []
            for j, block in enumerate(blocks):
                for first in range(0, 2, lanes):
                    key = first_key + ptx.thread_number() % 4 * 2 + (8 * j + first)
                    span = Span(minimum(key, as_index(self.keys) - lanes) if self.ragged else key, lanes)
                    score = formula.apply(vector(block[2 * half + first :][:lanes]), formula.fetch(span))
                    scores += (select(key < self.keys, score, -np.inf) if self.ragged else score).split()
            weights = group.weigh(half, scores)
            pairs.append(vector(weights).to(self.q.start.dtype).bits_as(INT32).split())
        return [[pairs[0][j], pairs[1][j], pairs[0][j + 1], pairs[1][j + 1]] for j in range(0, KEYS // 8, 2)]

    def _mix(self, groups: list[Queries], weights: list[list[list[Val]]], values: Val) -> None:
        lane = ptx.thread_number() % ptx.WARP
        start = values + lane % 16 * self._pitch + lane // 16 * ptx.CHUNK
        for step in range(KEYS // 16):
            for j in range(0, self.depth // 8, 2):
                pair = ptx.load_matrices(start + step * 16 * self._pitch + j * ptx.CHUNK, transposed=True)
                for group, fragments in zip(groups, weights, strict=True):
                    for block, right in zip(group.mix[j : j + 2], (pair[:2], pair[2:]), strict=True):
                        sums = ptx.multiply_add(self.q.start.dtype, fragments[step], right, [x.get() for x in block])
                        for total, value in zip(block, sums, strict=True):
                            total.set(value)

    def _store(self, group: Queries, output: Operand, top: Val) -> None:
        lane = ptx.thread_number() % ptx.WARP
        for half in range(2):
            token = top + lane // 4 + 8 * half
            scale = 1 / _across_row(Val.__add__, group.total[half].get())
            start = output.at([token]).start + lane % 4 * 2
            for j, block in enumerate(group.mix):
                pair = vector([total.get() * scale for total in block[2 * half : 2 * half + 2]])
                ptx.store_if(token < self.queries, start + 8 * j, pair)
