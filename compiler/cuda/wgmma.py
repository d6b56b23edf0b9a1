"""The persistent, warp-specialised WGMMA GEMM kernel for Hopper (sm_90a), for constant weights.

It is about twice as fast there as the kernel in mma.py. Each block loops over tiles of the output. Its producer fills a
ring of stages in shared memory, and runs ahead into the next tile during the epilogue. Each consumer warpgroup
multiplies 64 or 128 rows of a stage. The producers are in tma_producer.py and unpacking_producer.py.

If the tiles are too few to fill the GPU, the kernel uses split-K: a cluster of blocks shares each tile, and each block
takes a part of the depth.

The epilogue can take the sums of two products. If they have the same input, as in a gated linear unit (GLU), each has
half of the tile's columns. Otherwise the block computes one after the other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, product
from typing import Any, Protocol

import numpy as np

from compiler.codegen.kernel import Size, Stage
from compiler.codegen.language import Index, Val, Var, as_index, loop, select, unravel, when
from compiler.cuda import ptx, split_k, tma
from compiler.cuda.fragments import FragmentEpilogue, as_fragments
from compiler.cuda.stage_ring import SHARED_BYTES, WARPGROUP, WGMMA_ROWS, RingCursor, Slot, StageRing, WgmmaTile
from compiler.cuda.wgmma_instruction import STEP_BYTES, matrix_descriptor, wgmma_text
from compiler.dtypes import accumulator_dtype
from compiler.gpu.machine import gpu
from compiler.gpu.packed_plan import REGISTER_FILE
from compiler.gpu.serpentine import FORWARD, in_direction
from compiler.runtime.executable import Grid

OTHER_REGISTERS = 48  # that a consumer thread needs beside its sums


@dataclass(frozen=True)
class TileWork:
    top: Val
    left: Val
    first_step: Val
    end_step: Val
    iteration: Val  # the ring's count at the first step


class Producer(Protocol):
    @property
    def dtype(self) -> np.dtype: ...

    @property
    def matrices(self) -> int: ...

    @property
    def threads(self) -> int:
        """Those that take part."""

    @property
    def registers(self) -> int:
        """That each of them needs."""

    @property
    def arrivals(self) -> int:
        """At a stage's `full` barrier."""

    def prefetch(self, ring: StageRing, work: TileWork) -> None:
        """Starts whatever the block's first tile needs that is independent of earlier kernels."""

    def fill(self, ring: StageRing, work: TileWork) -> None: ...


@dataclass(frozen=True)
class WgmmaGemm:
    ring: StageRing
    producers: tuple[Producer, ...]  # one for each product
    steps: tuple[Index, ...]  # of depth, for each product
    splits: Index  # the split-K factor; 1 is a compile-time constant
    is_rows_first: Size  # the raster order: whether consecutive tiles share columns of `b`, not rows of `a`
    neighbours: Size  # how many consecutive tiles share them
    tiles: Size
    clusters: Size
    results: FragmentEpilogue
    direction: Size = FORWARD

    @property
    def blocks_per_processor(self) -> int:
        return self.tile.blocks_per_processor

    @property
    def is_exclusive(self) -> bool:
        """Whether no two of its blocks fit on one multiprocessor."""
        return 2 * self.ring.shared_bytes > SHARED_BYTES

    @property
    def grid(self) -> Grid:
        cluster = self.splits.number if isinstance(self.splits, Size) else 1
        threads = self._threads(WARPGROUP if self._moves_registers else ptx.WARP)
        return Grid(self.clusters.number * cluster, threads, self.ring.shared_bytes, cluster)

    def _threads(self, multiple: int) -> int:
        return self.tile.consumer_threads + self.producer.threads + -self.producer.threads % multiple

    @property
    def tile(self) -> WgmmaTile:
        return self.ring.tile

    @property
    def producer(self) -> Producer:
        return self.producers[0]

    @property
    def _even_registers(self) -> int:
        """A thread's registers at launch."""
        return REGISTER_FILE // self._threads(WARPGROUP) // 8 * 8

    @property
    def _moves_registers(self) -> bool:
        """Whether the producer must hand its spare registers to the consumers."""
        return self.tile.sums_per_thread + OTHER_REGISTERS > self._even_registers

    def program(self, stage: Stage) -> Callable[..., None]:
        start, produce, consume = map(stage, (WgmmaGemm._start, WgmmaGemm._produce, type(self)._consume))
        consumer_warps = self.tile.consumer_threads // ptx.WARP

        def wgmma_gemm(p: Any) -> None:
            warp = start(p)
            if warp >= consumer_warps:
                produce(p)
            else:
                consume(p, warp)

        return wgmma_gemm

    def _start(self) -> Val:
        """Initialises the barriers, and returns the warp's index."""
        thread, tile = gpu().thread_index(), self.tile
        with when(thread < self.ring.stages):
            slot = self.ring.slot(thread, as_index(0))
            tma.mbarrier_init(slot.full, self.producer.arrivals)
            tma.mbarrier_init(slot.empty, tile.team_threads // ptx.WARP)
            ptx.asm("fence.proxy.async.shared::cta;")
        if self.ring.is_split:
            with when(thread.equals(0)):
                split_k.expect_pieces(self.ring.split_k_barrier(), tile.rows, tile.columns, as_index(self.splits))
            split_k.announce()
        gpu().barrier()
        return ptx.uniform(thread // ptx.WARP)

    def _work(self, turn: Val) -> list[TileWork]:
        """Returns the work of each product, for the block's tile of this number."""
        tile, block, (row, column) = self.tile, gpu().block_index(), self._place(turn)
        top, left = row * tile.rows, column * (tile.columns // self.producer.matrices)
        ranges = [[(block % self.splits + i) * steps // self.splits for i in range(2)] for steps in self.steps]
        *starts, total = accumulate((end - first for first, end in ranges), initial=as_index(0))
        return [
            TileWork(top, left, first, end, turn * total + start)
            for (first, end), start in zip(ranges, starts, strict=True)
        ]

    def _place(self, turn: Val) -> tuple[Val, Val]:
        """Returns the row and the column of the block's tile, counted in tiles."""
        number = self._cluster() + turn * self.clusters
        slow, fast = unravel(in_direction(number, self.tiles, self.direction), (0, self.neighbours))
        return select(self.is_rows_first > 0, fast, slow), select(self.is_rows_first > 0, slow, fast)

    def _cluster(self) -> Val:
        return gpu().block_index() // self.splits

    def _turns(self) -> Val:
        return (self.tiles - 1 - self._cluster()) // self.clusters + 1

    def _produce(self) -> None:
        if self._moves_registers:
            ptx.asm(f"setmaxnreg.dec.sync.aligned.u32 {self.producer.registers};")
        with when(gpu().thread_index() < self.tile.consumer_threads + self.producer.threads):
            self.producer.prefetch(self.ring, self._work(as_index(0))[0])
            gpu().await_inputs()
            for turn in loop(0, self._turns(), may_unroll=False):
                self._fill(self._work(turn))

    def _fill(self, work: list[TileWork]) -> None:
        for producer, own in zip(self.producers, work, strict=True):
            producer.fill(self.ring, own)

    def _await_inputs(self) -> None:
        """Starts a consumer, which first takes the producer's spare registers."""
        if self._moves_registers:
            consumers = self.tile.consumer_threads
            spare = (self._even_registers - self.producer.registers) * (self._threads(WARPGROUP) - consumers)
            ptx.asm(f"setmaxnreg.inc.sync.aligned.u32 {self._even_registers + spare // consumers // 8 * 8};")
        gpu().await_inputs()

    def _consume(self, warp: Val) -> None:
        tile, turns = self.tile, self._turns()
        self._await_inputs()
        team, warp = unravel(warp, (0, tile.team_threads // ptx.WARP)) if tile.teams > 1 else (as_index(0), warp)
        bands = [warp // 4 * tile.warpgroup_rows + row for row in range(0, tile.warpgroup_rows, WGMMA_ROWS)]
        for turn in loop(team, turns, tile.teams, may_unroll=False):
            work = self._work(turn)
            tops, left = [work[0].top + band + warp % 4 * 16 for band in bands], work[0].left
            for top in tops:
                self.results.prefetch(top, left, tile.columns // self.producer.matrices)
            statistics = [*map(self.results.load_statistics, tops)]
            self._take_turn("sync", team, turn > 0)
            products = [self._finish(*self._multiply(each, bands)) for each in work[:-1]]
            under_way = self._multiply(work[-1], bands)
            self._take_turn("arrive", team ^ 1, turn + 1 < turns)
            products.append(self._finish(*under_way))
            for top, own, *sums in zip(tops, statistics, *products, strict=True):
                if top is not tops[0] and self.results.has_many_column_operands:
                    left = ptx.uniform(left)  # or else the assembler keeps them from the first band, and spills
                self._store(as_fragments([*chain(*sums)]), own, top, left, warp)

    def _multiply(self, work: TileWork, bands: Sequence[Val]) -> tuple[list[list[Val]], Val | None]:
        """Returns the sums of each band of 64 rows, and the `empty` barrier of the last step if it is under way.

        The first step overwrites the sums. Zeroing them would keep the tensor cores waiting.
        """
        cursor = RingCursor(self.ring, work.iteration)
        first = cursor.take()
        sums, in_use = [[*map(Var, band)] for band in self._step(first, bands, [[] for _ in bands])], Var(first.empty)
        for _ in loop(work.first_step + 1, work.end_step, may_unroll=False):
            slot = cursor.take()
            totals = self._step(slot, bands, [[total.get() for total in band] for band in sums])
            ptx.asm("wgmma.wait_group.sync.aligned 1;")  # for the previous step
            for total, value in zip(chain(*sums), chain(*totals), strict=True):
                total.set(value)
            self._release(in_use.get())
            in_use.set(slot.empty)
        return [[total.get() for total in band] for band in sums], in_use.get()

    def _step(self, slot: Slot, bands: Sequence[Val], totals: list[list[Val]]) -> list[list[Val]]:
        ring = self.ring
        tma.mbarrier_wait(slot.full, slot.parity)
        ptx.asm("wgmma.fence.sync.aligned;")
        for tap, offset in product(range(ring.taps), range(0, ring.row_bytes, STEP_BYTES)):
            b = matrix_descriptor(slot.stage, ring.row_bytes, ring.columns_start(tap) + offset)
            for i, band in enumerate(bands):
                a = matrix_descriptor(slot.stage + band * ring.row_bytes, ring.row_bytes, tap * ring.row_bytes + offset)
                totals[i] = self._wgmma(a, b, totals[i])
        ptx.asm("wgmma.commit_group.sync.aligned;")
        return totals

    def _finish(self, sums: list[list[Val]], in_use: Val | None) -> list[list[Val]]:
        if in_use is None:
            return sums
        done, count = ptx.asm("wgmma.wait_group.sync.aligned 0;", updates=[*chain(*sums)]), len(sums[0])
        self._release(in_use)
        return [done[first : first + count] for first in range(0, len(done), count)]

    def _take_turn(self, action: str, team: Val, condition: Val) -> None:
        """Waits for a team's turn at the tensor cores, or starts it. Barrier 0 is the whole block's."""
        if self.tile.teams > 1:
            with when(condition):
                ptx.asm(f"bar.{action} $0, {self.tile.consumer_threads};", team + 1)

    def _wgmma(self, a: Val, b: Val, totals: list[Val]) -> list[Val]:
        """Adds a product to the totals, or starts them if there are none."""
        dtype, count = self.producer.dtype, self.tile.columns // 2
        text = wgmma_text(dtype, count, f"${count}", f"${count + 1}", adds=bool(totals))
        return ptx.asm(text, a, b, results=[] if totals else [accumulator_dtype(dtype)] * count, updates=totals)

    def _release(self, empty: Val) -> None:
        with when((gpu().thread_index() % ptx.WARP).equals(0)):
            tma.mbarrier_arrive(empty)

    def _store(self, fragments: list[list[Val]], statistics: list[list[Val]], top: Val, left: Val, warp: Val) -> None:
        if self.ring.is_split:
            shared = self.ring.split_k_scratch(), self.ring.split_k_barrier()
            for column, group in split_k.reduce_across_cluster(fragments, warp, as_index(self.splits), *shared):
                self.results.store(group, top, left + column, statistics=statistics)
        else:
            own = self.tile.columns // self.producer.matrices // 8
            self.results.store(fragments[:own], top, left, seconds=fragments[own:], statistics=statistics)
