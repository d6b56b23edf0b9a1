"""FlashAttention with `mma.sync`, in 16 bits or TF32, for sm_80 and later.

A block has four warps, each with 16 or 32 queries. K and V stream through double-buffered shared memory by `cp.async`,
64 keys at a time (32 in TF32), with rows padded by 16 bytes against bank conflicts. Each warp keeps its scores in
registers, with the online softmax's running maximum and sum for each query. The tensor cores' accumulator layout
matches their left-operand layout, so the softmax weights feed the second product without leaving registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Stage, calling
from compiler.codegen.language import (
    LOG2_E,
    Index,
    Val,
    Var,
    as_index,
    constant,
    loop,
    machine,
    minimum,
    unravel,
    vector,
    when,
)
from compiler.codegen.memory import Pointer
from compiler.codegen.operands import Operand
from compiler.cuda import ptx
from compiler.dtypes import FLOAT32, INT32
from compiler.gpu.attention_base import LOWEST, AttentionKernel, KeyRange
from compiler.gpu.machine import CHUNK, gpu
from compiler.runtime.executable import Grid

WARPS = 4
WARP_QUERIES = 16  # the rows of one `mma`


def attention_heights(depth: int, rows: int, processors: int) -> list[int]:
    """Returns the candidate numbers of queries for a block, with the likely fastest first.

    With 32 queries instead of 16, a warp reads shared memory half as often. That pays if the registers suffice and the
    blocks still fill the GPU.
    """
    low, high = 16 * WARPS, 32 * WARPS
    return [low] if depth > 64 else [high, low] if rows >= 2 * high * processors else [low, high]


class QueryGroup:
    """The online softmax's state for 16 queries, the rows of one `mma`. Each thread holds parts of two of them."""

    def __init__(self, fragments: list[list[Val]], scores: list[Epilogue], visible: list[KeyRange], depth: int) -> None:
        self.fragments, self.scores, self.visible = fragments, scores, visible
        self.row_max = [Var(constant(LOWEST, FLOAT32)) for _ in range(2)]
        self.row_sum = [Var(constant(0, FLOAT32)) for _ in range(2)]
        self.output_sums = [[Var(constant(0, FLOAT32)) for _ in range(4)] for _ in range(depth // 8)]

    def online_softmax(self, half: int, scores: list[Val], scale: float | None) -> list[Val]:
        """Rescales one row's running sum and output to the new maximum, and returns this step's weights.

        With a `scale`, the scores are still unscaled and hold no huge mask value, so one FMA gives each exponent.
        """
        row_max = ptx.across_quad(ptx.fmax, reduce(ptx.fmax, scores, self.row_max[half].get()))
        factor = LOG2_E * (scale or 1)
        rescale, offset = machine().exp2((self.row_max[half].get() - row_max) * factor), row_max * -factor
        weights = [machine().exp2(x * factor + offset if scale else (x - row_max) * factor) for x in scores]
        self.row_max[half].set(row_max)
        self.row_sum[half].set(self.row_sum[half].get() * rescale + reduce(Val.__add__, weights))
        for block in self.output_sums:
            for total in block[2 * half : 2 * half + 2]:
                total.set(total.get() * rescale)
        return weights


@dataclass(frozen=True)
class FlashAttention(AttentionKernel, ptx.WarpMma):
    most_score_lanes = 2

    @property
    def blocks_per_processor(self) -> int:
        return 2

    @property
    def _warps(self) -> int:
        return WARPS

    @staticmethod
    def keys_per_step(dtype: np.dtype) -> int:
        return 128 // dtype.itemsize

    @property
    def grid(self) -> Grid:
        return Grid(self.blocks.number, self._warps * ptx.WARP, self._shared_rows * self._pitch)

    @property
    def _shared_rows(self) -> int:
        return self.height + 4 * self._step

    @property
    def _pitch(self) -> int:
        return self._dtype.itemsize * self.depth + CHUNK

    def program(self, stage: Stage) -> Callable[..., None]:
        return calling(stage(type(self)._attend))

    def _attend(self) -> None:
        head, top, (q, k, v, output) = self._block_work()
        height, warp = self.height, gpu().thread_index() // ptx.WARP

        def stage(first_key: Val) -> Val:
            return ptx.shared_memory() + (first_key // self._step % 2 * 2 * self._step + height) * self._pitch

        def fetch(first_key: Val) -> None:
            self._copy(stage(first_key), k, first_key, self._step, self.keys)
            self._copy(stage(first_key) + self._step * self._pitch, v, first_key, self._step, self.keys)
            ptx.cp_async_commit()

        end = self._keys_of_block(top)
        gpu().await_inputs()
        self._copy(ptx.shared_memory(), q, top, height, self.queries)
        fetch(as_index(0))
        self._await_copies()
        tops = self._group_tops(warp)
        groups = [self._queries(head, top, row) for row in tops]
        for first_key in loop(0, end, self._step):
            with when(first_key + self._step < end):
                fetch(first_key + self._step)
            weights = self._softmax_of_keys(groups, stage(first_key), first_key)
            self._multiply_values(groups, weights, stage(first_key) + self._step * self._pitch)
            self._await_copies()
        for group, row in zip(groups, tops, strict=True):
            self._store(group, output, top + row)

    def _group_tops(self, warp: Val) -> list[Val]:
        """Returns the first row in the block of each of the warp's query groups."""
        rows = self.height // self._warps
        return [warp * rows + i for i in range(0, rows, WARP_QUERIES)]

    def _softmax_of_keys(self, groups: list[QueryGroup], keys: Val, first_key: Val) -> list[list[list[Val]]]:
        products = self._multiply_keys(groups, keys)
        return [self._weights(group, blocks, first_key) for group, blocks in zip(groups, products, strict=True)]

    def _chunk(self, start: Val, row: Val, chunk: Index) -> Val:
        return start + row * self._pitch + as_index(chunk) * CHUNK

    def _await_copies(self) -> None:
        ptx.cp_async_wait(0)

    def _copy(self, to: Val, source: Operand, first: Val, count: int, end: Index) -> None:
        for copy in self._copies(to, source, first, count, end):
            ptx.cp_async(*copy)

    def _copies(self, to: Val, source: Operand, first: Val, count: int, end: Index) -> Iterator[tuple[Val, Pointer]]:
        """Yields the place and source of this thread's chunks of `count` tokens. Rows past `end` repeat the last."""
        chunk_size = CHUNK // self._dtype.itemsize
        chunks = self.depth // chunk_size
        for turn in range(0, count * chunks, self._warps * ptx.WARP):
            own_row, chunk = unravel(gpu().thread_index() + turn % chunks, (0, chunks))  # mostly the same in each turn
            # Pinned, or else the compiler would add the chunk to each row's offset again, in 64 bits.
            start = Pointer.at(gpu().pin((source.start + chunk * chunk_size).address), self._dtype, is_writable=False)
            row, column = own_row + turn // chunks, replace(source, start=start)
            yield self._chunk(to, row, chunk), column.at([minimum(first + row, as_index(end) - 1)]).start

    def _queries(self, head: Val, top: Val, row: Val) -> QueryGroup:
        lane = gpu().thread_index() % ptx.WARP
        tokens = [minimum(top + row + lane // 4 + 8 * half, as_index(self.queries) - 1) for half in range(2)]
        scores = [self.scores.row(head * self.queries + token) for token in tokens]
        visible = [*map(self._keys_of_query, tokens)]
        chunks = range(0, self.depth * self._dtype.itemsize // CHUNK, 2)
        fragments = [self._load(self._chunk(ptx.shared_memory(), row + lane % 16, lane // 16 + i)) for i in chunks]
        return QueryGroup(fragments, scores, visible, self.depth)

    def _load(self, address: Val) -> list[Val]:
        bits = ptx.ldmatrix(address)
        return [*map(ptx.round_to_tf32, bits)] if self._dtype == FLOAT32 else bits

    def _multiply_keys(self, groups: list[QueryGroup], keys: Val) -> list[list[list[Val]]]:
        lane, dtype = gpu().thread_index() % ptx.WARP, self._dtype
        start = keys + (lane % 8 + lane // 16 * 8) * self._pitch + lane // 8 % 2 * CHUNK
        sums = [[[constant(0, FLOAT32)] * 4 for _ in range(self._step // 8)] for _ in groups]
        for d in range(len(groups[0].fragments)):
            for j in range(0, self._step // 8, 2):
                pair = self._load(start + j * 8 * self._pitch + d * 32)
                for group, blocks in zip(groups, sums, strict=True):
                    blocks[j] = self._mma(dtype, group.fragments[d], pair[:2], blocks[j])
                    blocks[j + 1] = self._mma(dtype, group.fragments[d], pair[2:], blocks[j + 1])
        return sums

    def _weights(self, group: QueryGroup, blocks: list[list[Val]], first_key: Val) -> list[list[Val]]:
        """Computes the softmax weights as left-operand fragments, one for every 32 bytes of keys."""
        lanes, pairs = self.score_lanes, []
        for half, formula in enumerate(group.scores):
            scores = []
            for j, block in enumerate(blocks):
                for first in range(0, 2, lanes):
                    key = first_key + gpu().thread_index() % 4 * 2 + (8 * j + first)
                    products = vector(block[2 * half + first :][:lanes])
                    scores += self._masked_scores(formula, products, key, group.visible[half])
            weights = group.online_softmax(half, scores, self.scale)
            words = vector(weights).to(self._dtype).bitcast_to(INT32).split()
            pairs.append([*map(ptx.round_to_tf32, words)] if self._dtype == FLOAT32 else words)
        return [[pairs[0][j], pairs[1][j], pairs[0][j + 1], pairs[1][j + 1]] for j in range(0, len(pairs[0]), 2)]

    def _multiply_values(self, groups: list[QueryGroup], weights: list[list[list[Val]]], values: Val) -> None:
        for step in range(len(weights[0])):
            for j in range(0, self.depth // 8, 2):
                pair = self._values(values, step, j)
                for group, fragments in zip(groups, weights, strict=True):
                    for block, right in zip(group.output_sums[j : j + 2], (pair[:2], pair[2:]), strict=True):
                        sums = self._mma(self._dtype, fragments[step], right, [x.get() for x in block])
                        for total, value in zip(block, sums, strict=True):
                            total.set(value)

    def _values(self, start: Val, step: int, block: int) -> list[Val]:
        """Loads two right-operand fragments of V, which cover 16 of its columns.

        TF32 has no transposing `ldmatrix`. Its `mma` expects a thread to hold keys t and t + 4, but the weights arrive
        as keys 2t and 2t + 1, so V is loaded in that order instead. The two fragments then take alternate columns.
        """
        lane = gpu().thread_index() % ptx.WARP
        if self._dtype != FLOAT32:
            row = start + (lane % 16 + step * 16) * self._pitch
            return ptx.ldmatrix(row + (lane // 16 + block) * CHUNK, transposed=True)
        row = start + (lane % 4 * 2 + step * 8) * self._pitch + (lane // 4 * 8 + block * 32)
        even, odd = (ptx.load_shared(row + offset, INT32, 2) for offset in (0, self._pitch))
        return [*map(ptx.round_to_tf32, (even[0], odd[0], even[1], odd[1]))]

    def _store(self, group: QueryGroup, output: Operand, top: Val) -> None:
        lane = gpu().thread_index() % ptx.WARP
        for half in range(2):
            token = top + lane // 4 + 8 * half
            row_sum = ptx.across_quad(Val.__add__, group.row_sum[half].get())
            scale = self._output_scale(token, group.row_max[half], row_sum)
            blocks = [[total.get() * scale for total in block[2 * half : 2 * half + 2]] for block in group.output_sums]
            if self._dtype == FLOAT32:
                runs = [[a[0], b[0], a[1], b[1]] for a, b in zip(blocks[::2], blocks[1::2], strict=True)]
            else:
                runs = blocks
            start = output.at([token]).start + lane % 4 * len(runs[0])
            for j, run in enumerate(runs):
                ptx.store_if(token < self.queries, start + 4 * j * len(run), vector(run))
