"""Attention over a KV cache on a CPU, with an online softmax, so that its work follows the positions present.

A job takes one block of rows through the keys that they see, a block of keys at a time. A row is one query, and the
query heads that share a key head (GQA) are neighbouring rows, so a step of decoding reads each key and value once.
Keys are transposed one panel at a time, and values are multiplied where they lie. Any depth will do: vectors may run
past the end of a row, into lanes that are never used.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler.codegen.formulas import OPERATIONS, reduce_lanes
from compiler.codegen.kernel import OutputAddress, Size, Stage
from compiler.codegen.language import Val, Var, constant, lane_numbers, loop, maximum, minimum, select, unravel
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import Operand, spans
from compiler.cpu.attention import row_tiles, transposed
from compiler.cpu.microkernel import MicroKernel
from compiler.dtypes import FLOAT32, INT32, INT64
from compiler.graph.primitives import CachedAttention
from compiler.graph.view import View
from compiler.target import Target

BLOCK_ROWS = 48  # whole tiles of either height, and enough of them to pay for transposing the keys
BLOCK_KEYS = 128  # so that a block's scores and values stay near the first-level cache
UNBOUNDED = 2**40  # further than any two int32 positions are apart
LOWEST = float(np.finfo(np.float32).min)  # a maximum starts here: from -inf, a row with no key yet would give NaN
LARGEST, TOTAL, DECAY = range(BLOCK_KEYS, BLOCK_KEYS + 3)  # the softmax's state follows a row's scores
SCORES_PITCH = BLOCK_KEYS + 16


@dataclass(frozen=True)
class OnlineAttention:
    qk_tile: MicroKernel
    pv_tile: MicroKernel
    scale: float
    softcap: float
    queries: Operand  # [batch, kv head, token, head of the group, depth], as is the output
    keys: Operand  # [batch, kv head, position, depth], as are the values
    values: Operand
    starts: Operand
    lengths: Operand
    output: Operand
    heads: Size  # of the keys
    group: Size
    rows: Size  # for one key head: tokens times group
    block_rows: Size
    blocks: Size
    jobs: Size
    capacity: Size
    depth: Size
    behind: Size  # how many keys before its own position a query may see,
    ahead: Size  # and how many after it
    pitch: Size  # the depth, rounded up to whole tiles
    scaled_queries: Pointer  # [thread, row, depth]
    sums: Pointer  # [thread, row, depth]
    panel: Pointer  # [thread, depth, key]
    scores: Pointer  # [thread, row, key]

    def program(self, stage: Stage) -> Callable[..., None]:
        first_key, key_limit, begin, multiply_keys, softmax, multiply_values, finish = map(
            stage,
            (
                OnlineAttention._first_key,
                OnlineAttention._key_limit,
                OnlineAttention._begin,
                OnlineAttention._multiply_keys,
                OnlineAttention._softmax,
                OnlineAttention._multiply_values,
                OnlineAttention._finish,
            ),
        )

        def attention(p: Any, part: int, parts: int) -> None:
            for job in range(part, p.jobs, parts):  # in turns, since later tokens and longer sequences take longer
                head, top = job // p.blocks, job % p.blocks * p.block_rows
                count = min(p.block_rows, p.rows - top)
                limit = key_limit(p, head, top + count - 1)
                begin(p, part, head, top, count)
                for left in range(first_key(p, head, top), limit, BLOCK_KEYS):
                    width = min(BLOCK_KEYS, limit - left)
                    multiply_keys(p, part, head, count, left, width)
                    softmax(p, part, head, top, count, left, width)
                    multiply_values(p, part, head, count, left, width)
                finish(p, part, head, top, count)

        return attention

    def _position(self, head: Val, row: Val) -> Val:
        return self.starts.load(Span(head // self.heads)).to(INT64) + row // self.group

    def _first_key(self, head: Val, row: Val) -> Val:
        return maximum(self._position(head, row) - self.behind, 0)

    def _key_limit(self, head: Val, row: Val) -> Val:
        length = minimum(self.lengths.load(Span(head // self.heads)).to(INT64), self.capacity)
        return minimum(self._position(head, row) + self.ahead + 1, length)

    def _of_head(self, operand: Operand, head: Val) -> Operand:
        return operand.at(unravel(head, (0, self.heads)))

    def _of_row(self, operand: Operand, head: Val, row: Val) -> Pointer:
        return self._of_head(operand, head).at(unravel(row, (0, self.group))).start

    def _depth_row(self, scratch: Pointer, part: Val, row: Val) -> Pointer:
        return scratch + (part * BLOCK_ROWS + row) * self.pitch

    def _scores_row(self, part: Val, row: Val) -> Pointer:
        return self.scores + (part * BLOCK_ROWS + row) * SCORES_PITCH

    def _begin(self, part: Val, head: Val, top: Val, count: Val) -> None:
        lanes = self.qk_tile.lanes
        for row in loop(0, count):
            query = self._of_row(self.queries, head, top + row)
            for column in loop(0, self.pitch, lanes):
                span = Span(column, lanes)
                self._depth_row(self.scaled_queries, part, row).store(span, query.load(span) * self.scale)
                self._depth_row(self.sums, part, row).store(span, constant(0, FLOAT32))
            self._scores_row(part, row).store(Span(LARGEST), constant(LOWEST, FLOAT32))
            self._scores_row(part, row).store(Span(TOTAL), constant(0, FLOAT32))

    def _multiply_keys(self, part: Val, head: Val, count: Val, left: Val, width: Val) -> None:
        tile, lanes = self.qk_tile, self.qk_tile.lanes
        keys, values = (self._of_head(operand, head).at([left]).start for operand in (self.keys, self.values))
        key_pitch, value_pitch = self.keys.strides[-1], self.values.strides[-1]
        panel = self.panel + part * self.pitch * tile.width
        for start in loop(0, width, tile.width):
            for first in loop(start, start + tile.width, lanes):
                rows = [keys + minimum(first + i, width - 1) * key_pitch for i in range(lanes)]
                for column in loop(0, self.depth, lanes):
                    for i in range(lanes):
                        (keys + (first + tile.width + i) * key_pitch + column).prefetch()
                        (values + (first + i) * value_pitch + column).prefetch()
                    for i, turned in enumerate(transposed([row.load(Span(column, lanes)) for row in rows])):
                        panel.store(Span((column + i) * tile.width + (first - start), lanes), turned)
            for top, numbers in row_tiles(tile, count):
                sums = tile.zeros(len(numbers))
                queries = [self._depth_row(self.scaled_queries, part, row) for row in numbers]
                tile.multiply(sums, queries, panel, self.depth)
                for total, cell in tile.cells(sums, SCORES_PITCH):
                    # Rows past `count` hold no query, and are within the block.
                    (self._scores_row(part, top) + start).store(cell, total.get())

    def _softmax(self, part: Val, head: Val, top: Val, count: Val, left: Val, width: Val) -> None:
        """Replaces the scores with their exponentials, and notes the factor by which earlier blocks' sums decay."""
        lanes, exp = self.qk_tile.width, OPERATIONS["exp"]
        for number in loop(0, count):
            row = self._scores_row(part, number)
            first, limit = (
                minimum(maximum(bound(head, top + number) - left, 0), width).to(INT32)
                for bound in (self._first_key, self._key_limit)
            )
            largest = Var(row[LARGEST].broadcast(lanes))
            for start in loop(0, width, lanes):
                scores, keys = row.load(Span(start, lanes)), lane_numbers(lanes) + start.to(INT32)
                if self.softcap:
                    scores = OPERATIONS["tanh"](scores * (1 / self.softcap)) * self.softcap
                scores = select((first <= keys) & (keys < limit), scores, -math.inf)
                row.store(Span(start, lanes), scores)
                largest.set(maximum(largest.get(), scores))
            shift, total = _largest_lane(largest.get()), Var(constant(0, FLOAT32).broadcast(lanes))
            for start in loop(0, width, lanes):
                weights = exp(row.load(Span(start, lanes)) - shift)
                row.store(Span(start, lanes), weights)
                total.set(total.get() + weights)
            decay = exp(row[LARGEST] - shift)
            row.store(Span(TOTAL), row[TOTAL] * decay + reduce_lanes("add", total.get()))
            row.store(Span(LARGEST), shift)
            row.store(Span(DECAY), decay)

    def _multiply_values(self, part: Val, head: Val, count: Val, left: Val, width: Val) -> None:
        tile, values = self.pv_tile, self._of_head(self.values, head).at([left]).start
        for column in loop(0, self.depth, tile.width):
            for _, numbers in row_tiles(tile, count):
                sums, weights = tile.zeros(len(numbers)), [self._scores_row(part, row) for row in numbers]
                tile.multiply(sums, weights, values + column, width, self.values.strides[-1])
                rows = [self._depth_row(self.sums, part, row) + column for row in numbers]
                cells = [Span(j * tile.lanes, tile.lanes) for j in range(tile.vectors)]
                results = [  # all are loaded before any is stored, since a tile may repeat its last row
                    (row, cell, row.load(cell) * state[DECAY] + total.get())
                    for row, state, totals in zip(rows, weights, sums, strict=True)
                    for cell, total in zip(cells, totals, strict=True)
                ]
                for row, cell, result in results:
                    row.store(cell, result)

    def _finish(self, part: Val, head: Val, top: Val, count: Val) -> None:
        for row in loop(0, count):
            total, sums = self._scores_row(part, row)[TOTAL], self._depth_row(self.sums, part, row)
            output, reciprocal = self._of_row(self.output, head, top + row), 1 / total
            for span in spans(0, self.depth, self.pv_tile.lanes, ragged=True):
                output.store(span, select(total.equals(0), 0, sums.load(span) * reciprocal))


def _largest_lane(x: Val) -> Val:
    """Reduces a vector that holds no NaN, which takes half the instructions of `reduce_lanes`."""
    while half := x.lanes // 2:
        x = maximum(x.part(0, half), x.part(half, half))
    return x


def cached_attention_kernel(
    op: CachedAttention, views: Sequence[View], output: View, target: Target
) -> OnlineAttention:
    """`views` are the primitive's inputs. The first three, and the output, need contiguous rows."""
    queries, keys, values, starts, lengths = views
    (batch, heads, capacity, depth), threads = keys.shape, target.processors
    group, tokens = queries.shape[1] // heads, queries.shape[2]
    rows = tokens * group
    block_rows = min(BLOCK_ROWS, -(-rows // -(-threads // (batch * heads))))  # smaller, if a thread would have no job
    blocks = -(-rows // block_rows)
    qk_tile, pv_tile = (MicroKernel.of(block_rows, columns, target) for columns in (BLOCK_KEYS, depth))
    pitch = depth + -depth % pv_tile.width

    def by_group(view: View) -> View:
        grouped = view.reshape((batch, heads, group, tokens, depth))
        assert grouped
        return grouped.transpose((0, 1, 3, 2, 4))

    def scratch(*shape: int) -> OutputAddress:
        return OutputAddress(View.dense((threads, *shape), FLOAT32))

    return OnlineAttention(
        qk_tile=qk_tile,
        pv_tile=pv_tile,
        scale=op.scale,
        softcap=op.softcap,
        queries=Operand.of(by_group(queries)),
        keys=Operand.of(keys),
        values=Operand.of(values),
        starts=Operand.of(starts),
        lengths=Operand.of(lengths),
        output=Operand.of_output(by_group(output)),
        heads=Size(heads),
        group=Size(group),
        rows=Size(rows),
        block_rows=Size(block_rows),
        blocks=Size(blocks),
        jobs=Size(batch * heads * blocks),
        capacity=Size(capacity),
        depth=Size(depth),
        behind=Size(min(op.window - 1, UNBOUNDED) if op.window else UNBOUNDED),
        ahead=Size(0 if op.is_causal else UNBOUNDED),
        pitch=Size(pitch),
        scaled_queries=scratch(BLOCK_ROWS, pitch),
        sums=scratch(BLOCK_ROWS, pitch),
        panel=scratch(pitch, qk_tile.width),
        scores=scratch(BLOCK_ROWS, SCORES_PITCH),
    )
