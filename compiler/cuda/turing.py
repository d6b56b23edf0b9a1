"""Adapts the `mma.sync` kernels to Turing (sm_75, as in the T4).

Its tensor cores take only float16 and bytes, in smaller instructions. It has no `cp.async`, so a thread loads the next
step's chunks into registers while the tensor cores work, and then stores them in shared memory. A multiprocessor has
64 KiB of that for all of its blocks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from compiler.codegen.language import Val, Var, as_index, loop, when
from compiler.codegen.operands import Operand
from compiler.cuda import ptx
from compiler.cuda.attention import WARP_QUERIES, WARPS, FlashAttention
from compiler.cuda.mma import Copies, MmaGemm, MmaTile
from compiler.cuda.mma_multiplier import DiagonalMultiplier, MmaMultiplier
from compiler.dtypes import FLOAT16, UINT8
from compiler.gpu.machine import gpu

ARCH = "sm_75"
OPERAND_TYPES = (FLOAT16, UINT8)
# The registers hold one block of the largest tile, so it has two stages. The others have one, to let several blocks in.
TILES = [MmaTile(128, 128, 64, 32, 2), MmaTile(128, 64, 64, 32, 1), MmaTile(64, 64, 32, 32, 1)]
MAX_DEPTH = 128  # of a head. A deeper one leaves no registers for the prefetched keys


class TuringMma(ptx.WarpMma):
    """A mixin that computes `ptx.mma_sync`'s product, from the same fragments, 16 bytes of depth at a time."""

    def _mma(self, dtype: np.dtype, a: Sequence[Val], b: Sequence[Val], sums: Sequence[Val]) -> list[Val]:
        totals = [*sums]
        for upper, lower, right in zip(a[::2], a[1::2], b, strict=True):
            if dtype == UINT8:
                totals = [
                    *ptx.mma("m8n8k16", dtype, [upper], [right], totals[:2]),
                    *ptx.mma("m8n8k16", dtype, [lower], [right], totals[2:]),
                ]
            else:
                totals = ptx.mma("m16n8k8", dtype, [upper, lower], [right], totals)
        return totals


@dataclass(frozen=True)
class TuringMultiplier(TuringMma, MmaMultiplier):
    pass


@dataclass(frozen=True)
class TuringDiagonalMultiplier(TuringMma, DiagonalMultiplier):
    pass


@dataclass(frozen=True)
class TuringGemm(TuringMma, MmaGemm):
    def _pipeline(self, copies: Copies, steps: Val) -> Iterator[Val]:
        chunks = [Var(ptx.load_chunk(source, exists)) for _, source, exists in copies(as_index(0))]
        for step in loop(0, steps):
            for chunk, (to, _, _) in zip(chunks, copies(step), strict=True):
                ptx.store_chunk(to, chunk.get())
            gpu().barrier()
            with when(step + 1 < steps):
                for chunk, (_, source, exists) in zip(chunks, copies(step + 1), strict=True):
                    chunk.set(ptx.load_chunk(source, exists))
            yield self._stage(step)
            if self.tile.stages == 1:
                gpu().barrier()


def keys_per_step(depth: int, warps: int) -> int:
    """Gives each warp 16 keys to prefetch, unless two blocks would then not fit in shared memory."""
    return min(16 * warps, 32 if depth == MAX_DEPTH else 64)


@dataclass(frozen=True)
class TuringAttention(TuringMma, FlashAttention):
    """Holds one tile of K and one of V, where Q lay at first. Each is loaded while the other is multiplied."""

    @property
    def _warps(self) -> int:
        return min(WARPS, self.height // WARP_QUERIES)

    @property
    def _step(self) -> int:
        return keys_per_step(self.depth, self._warps)

    @property
    def _shared_rows(self) -> int:
        return max(self.height, 2 * self._step)

    def _attend(self) -> None:
        head, top, (q, k, v, output) = self._block_work()
        keys, values = ptx.shared_memory(), ptx.shared_memory() + self._step * self._pitch

        def load(to: Val, source: Operand, first_key: Val) -> list[tuple[Val, Val]]:
            copies = self._copies(to, source, first_key, self._step, self.keys)
            return [(place, ptx.load_chunk(start)) for place, start in copies]

        gpu().await_inputs()
        queries = self._copies(ptx.shared_memory(), q, top, self.height, self.queries)
        for place, chunk in [(place, ptx.load_chunk(start)) for place, start in queries]:
            ptx.store_chunk(place, chunk)
        next_keys = [(place, Var(chunk)) for place, chunk in load(keys, k, as_index(0))]
        gpu().barrier()
        tops = self._group_tops(gpu().thread_index() // ptx.WARP)
        groups = [self._queries(head, top, row) for row in tops]
        gpu().barrier()
        for first_key in loop(0, self._keys_of_block(top), self._step):
            for place, held in next_keys:
                ptx.store_chunk(place, held.get())
            next_values = load(values, v, first_key)
            gpu().barrier()
            weights = self._softmax_of_keys(groups, keys, first_key)
            for place, chunk in next_values:
                ptx.store_chunk(place, chunk)
            for (_, held), (_, chunk) in zip(next_keys, load(keys, k, first_key + self._step), strict=True):
                held.set(chunk)
            gpu().barrier()
            self._multiply_values(groups, weights, values)
        for group, row in zip(groups, tops, strict=True):
            self._store(group, output, top + row)
